package leader

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestWhatAReportTells(t *testing.T) {
	report := func(text string) *tugv1.Report {
		r := &tugv1.Report{}
		if err := prototext.Unmarshal([]byte(`containers {key {service: "web" slot: 1} state: CONTAINER_STATE_`+text+"}"), r); err != nil {
			t.Fatal(err)
		}
		return r
	}
	for _, c := range []struct {
		before, after string
		stored        bool
		want          string
	}{
		{"STARTING", "READY", false, ""},
		{"READY", `RESTARTING crashes: 1 diagnosis {exit_code: 3 message: "hunter2" log_lines: "hunter2"}`, false, "crashed: exit code 3"},
		{"RESTARTING crashes: 1", "STARTING crashes: 1", false, ""},
		{"STARTING crashes: 1", "STARTING crashes: 2 diagnosis {exit_code: 137 oom_killed: true}", false, "crashed 2 times in a row: out of memory"},
		{"STARTING crashes: 2", "READY crashes: 2", false, "is ready again"},
		{"UNREADY", "UNHEALTHY", false, "is unhealthy"},
		{"UNHEALTHY", "UNHEALTHY", false, ""},
		{"STARTING", "FAILED crashes: 1 diagnosis {exit_code: 1}", false, "failed: exit code 1"},
		// A new leader does not take old crashes for new ones.
		{"READY", "READY crashes: 2", true, ""},
		{"READY", "RESTARTING crashes: 1", true, "crashed"},
	} {
		var got string
		for _, e := range replicaEvents("a", report(c.before), report(c.after), c.stored) {
			got += strings.TrimPrefix(e.Message, "web-1 on a ")
		}
		if got != c.want {
			t.Errorf("%s, then %s: %q, want %q", c.before, c.after, got, c.want)
		}
	}
}
