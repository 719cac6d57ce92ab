package image

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	control "github.com/moby/buildkit/api/services/control"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"
)

// fail returns what is shown of a step that writes these chunks and fails.
func fail(chunks ...string) (lines []string, err error) {
	o, now := newOutput(func(line string) { lines = append(lines, line) }), timestamppb.Now()
	o.add(&control.StatusResponse{Vertexes: []*control.Vertex{{Digest: "a", Name: "RUN make", Started: now}}})
	for _, chunk := range chunks {
		o.add(&control.StatusResponse{Logs: []*control.VertexLog{{Vertex: "a", Msg: []byte(chunk)}}})
	}
	o.add(&control.StatusResponse{Vertexes: []*control.Vertex{{Digest: "a", Name: "RUN make", Started: now, Completed: now, Error: "exit 2"}}})
	return lines, o.failure("exit 2", native)
}

func TestAFailureShowsTheLastLines(t *testing.T) {
	var chunks []string
	for i := range 100 {
		chunks = append(chunks, fmt.Sprintf("\x1b[31mline %d\x1b[0m\r\n", i))
	}
	lines, err := fail(append(chunks, "unended")...)
	wantError(t, err, "exit 2\nRUN make\n  line 81\n", "line 99\n  unended")
	if len(lines) != 102 || lines[0] != "#1 RUN make" || lines[1] != "#1 line 0" {
		t.Errorf("progress: %q", lines)
	}
}

func TestOutputIsPlainHoweverItArrives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		piece := rapid.SampledFrom([]string{"\n", "\r", "é", "\x1b[2J", "\x1b]0;title\a", "\xff", strings.Repeat("x", maxLine-1)})
		text := strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), "")
		cut := rapid.IntRange(0, len(text)).Draw(t, "cut")
		whole, _ := fail(text)
		split, _ := fail(text[:cut], text[cut:])
		if fmt.Sprint(whole) != fmt.Sprint(split) || strings.ContainsFunc(strings.Join(whole, ""), unicode.IsControl) {
			t.Fatalf("whole: %q\nsplit: %q", whole, split)
		}
	})
}
