package engine

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/logstore"
	"github.com/tugctl/tug/nodeagent/internal/redact"
)

const (
	// maxLine is where a line is split. Docker's own drivers split there too.
	maxLine = 16 << 10

	// findLogTimeout is short, since a reader's merge of all nodes waits for a Docker that hangs.
	findLogTimeout = 10 * time.Second

	lastLines        = 20
	lastLinesTimeout = 5 * time.Second
	maxExcerpt       = 1000
)

// Logs passes a container's lines to emit, which may keep them, and may block.
// It stops at emit's first error.
func (cs *Containers) Logs(
	ctx context.Context, project string, key model.Key, options *tugv1.LogsOptions, emit func(*tugv1.LogLine) error,
) error {
	soon, cancel := context.WithTimeout(ctx, findLogTimeout)
	defer cancel()
	containers, err := cs.List(soon, project)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(containers, func(c Listed) bool { return c.Key == key })
	if i < 0 {
		return errors.New("the container does not exist on the node")
	}
	return cs.logs(ctx, containers[i].ID, options, emit)
}

// LastLines returns the end of a container's output, as excerpts. Not every log
// driver can be read, so it may return nothing.
func (cs *Containers) LastLines(ctx context.Context, id string) []string {
	ctx, cancel := context.WithTimeout(ctx, lastLinesTimeout)
	defer cancel()
	var lines []string
	_ = cs.logs(ctx, id, &tugv1.LogsOptions{Tail: new(uint32(lastLines))}, func(line *tugv1.LogLine) error {
		lines = append(lines[max(0, len(lines)+1-lastLines):], Excerpt(string(line.GetText())))
		return nil
	})
	return lines
}

// Excerpt makes text fit for a report: short, and valid UTF-8.
func Excerpt(text string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= maxExcerpt {
		return text
	}
	return strings.ToValidUTF8(text[:maxExcerpt], "") + redact.Cut
}

func (cs *Containers) logs(ctx context.Context, id string, options *tugv1.LogsOptions, emit func(*tugv1.LogLine) error) error {
	found, err := cs.findLog(ctx, id)
	if err != nil {
		return explain(err)
	}
	return cs.selectLines(ctx, found, options, emit)
}

func (cs *Containers) findLog(ctx context.Context, id string) (container.InspectResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, findLogTimeout)
	defer cancel()
	return cs.conn.client().ContainerInspect(ctx, id)
}

// selectLines leaves the choice to Docker where it can, since Docker finds a tail without reading the whole log.
func (cs *Containers) selectLines(
	ctx context.Context, c container.InspectResponse, options *tugv1.LogsOptions, emit func(*tugv1.LogLine) error,
) error {
	if options.GetUntil() == nil && options.GetSearch() == "" {
		return cs.source(c)(ctx, options, emit)
	}
	return logstore.Select(ctx, cs.source(c), options, emit)
}

// source reads a container's log from Docker, which cannot search, and which takes the tail before it applies until.
func (cs *Containers) source(c container.InspectResponse) logstore.Source {
	return func(ctx context.Context, options *tugv1.LogsOptions, emit func(*tugv1.LogLine) error) error {
		request := container.LogsOptions{
			ShowStdout: true, ShowStderr: true, Timestamps: true, Follow: options.GetFollow(),
			Since: dockerTime(options.GetSince()), Until: dockerTime(options.GetUntil()),
		}
		if options != nil && options.Tail != nil {
			request.Tail = strconv.FormatUint(uint64(options.GetTail()), 10)
		}
		stream, err := cs.conn.client().ContainerLogs(ctx, c.ID, request)
		if err != nil {
			return explain(err)
		}
		defer stream.Close()
		if c.Config.Tty {
			return explain(copyTerminal(messageWriter{emit, false}, stream))
		}
		_, err = stdcopy.StdCopy(messageWriter{emit, false}, messageWriter{emit, true}, stream)
		return explain(err)
	}
}

func dockerTime(t *timestamppb.Timestamp) string {
	if t.GetSeconds() <= 0 {
		return ""
	}
	return fmt.Sprintf("%d.%09d", t.GetSeconds(), t.GetNanos())
}

// copyTerminal finds the messages in a terminal's log, which has no frames. Each
// ends with its line, or where Docker has split a long one.
func copyTerminal(w messageWriter, stream io.Reader) error {
	messages := bufio.NewReaderSize(stream, len("2006-01-02T15:04:05.000000000Z ")+maxLine)
	for {
		message, err := messages.ReadSlice('\n')
		if len(message) > 0 {
			if _, err := w.Write(bytes.TrimSuffix(message, []byte("\r\n"))); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// messageWriter takes one of Docker's log messages at each Write: a time, a space and the text.
type messageWriter struct {
	emit   func(*tugv1.LogLine) error
	stderr bool
}

func (w messageWriter) Write(message []byte) (int, error) {
	stamp, text, _ := bytes.Cut(message, []byte(" "))
	text = bytes.TrimSuffix(text, []byte("\n"))
	at := timestamppb.New(parseTime(string(stamp)))
	for {
		n := min(len(text), maxLine)
		if err := w.emit(&tugv1.LogLine{Time: at, Text: bytes.Clone(text[:n]), Stderr: w.stderr}); err != nil {
			return 0, err
		}
		if text = text[n:]; len(text) == 0 {
			return len(message), nil
		}
	}
}
