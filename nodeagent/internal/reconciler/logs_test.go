package reconciler

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// readLog returns a container's lines, each after "!" if it went to standard error. during runs after the first.
// It leaves out the app's count of bytes, whose place among the other stream's lines is open.
func (r *rig) readLog(log *tugv1.ContainerLog, during func()) (lines []string, cut bool) {
	r.Helper()
	order := &tugv1.LogsOrder{Project: r.plan.Project, ProjectId: r.plan.ProjectId, Container: log.Key, ContainerId: log.Id}
	r.must(r.set.node.Engine.Containers.ReadLog(r.Context(), order, func(*timestamppb.Timestamp) { cut = true }, func(l *tugv1.LogLine) error {
		if l.Stderr && strings.HasPrefix(string(l.Text), "copied ") {
			return nil
		}
		if lines = append(lines, map[bool]string{true: "!"}[l.Stderr]+string(l.Text)); len(lines) == 1 {
			during()
		}
		return nil
	}))
	return lines, cut
}

func (r *rig) listLogs(id string) map[string]*tugv1.ContainerLog {
	r.Helper()
	order := &tugv1.ListLogsOrder{Owner: &tugv1.LogOwner{Project: r.plan.Project, ProjectId: id}}
	logs, _, err := r.set.node.Engine.Containers.ListLogs(r.Context(), order)
	r.must(err)
	byService := map[string]*tugv1.ContainerLog{}
	for _, log := range logs {
		byService[log.Key.Service] = log
	}
	return byService
}

func logsOutliveContainers(r *rig) {
	const many = 60_000
	long := strings.Repeat("x", 16<<10)
	var numbers strings.Builder
	for i := range many {
		fmt.Fprintf(&numbers, "%d %0100d\n", i, 0)
	}
	image := r.derive(map[string]string{"odd": "\x00\x01\r\n\n" + long + "end\n", "many": numbers.String()})
	r.plan.ProjectId = "one"
	put := func(service, logging, file string) *tugv1.ContainerPlan {
		return r.put(service, "a", fmt.Sprintf(
			`release: 3 run_once: true spec {image: %q logging {%s} command {values: ["cat", %q]}}`, image, logging, file))
	}
	done := []*tugv1.ContainerPlan{
		put("json", `driver: "json-file"`, "/odd"), put("local", `driver: "local"`, "/odd"), put("none", `driver: "none"`, "/odd"),
		put("elsewhere", `driver: "syslog" options {key: "syslog-address" value: "udp://127.0.0.1:514"}`, "/odd"),
		put("many", `driver: "json-file" options {key: "max-size" value: "2m"} options {key: "max-file" value: "9"}`, "/many"),
	}
	crashed := put("crashed", `driver: "local"`, "/missing")
	r.apply()
	for _, c := range done {
		r.await(c, "DONE")
	}
	r.await(crashed, "FAILED")

	// Docker removes the container while most of its log is unread.
	lines, _ := r.readLog(r.listLogs("one")["many"], func() {
		r.set.Drop(r.plan.Project)
		r.awaitReport("the project to be gone", (*tugv1.Report).GetGone)
	})
	if len(lines) != many {
		r.Errorf("a reader got %d of %d lines", len(lines), many)
	}

	logs := r.listLogs("one")
	if len(logs) != 4 || logs["json"].GetRelease() != 3 || logs["json"].GetFailed() || !logs["crashed"].GetFailed() {
		r.Fatalf("the node has kept %v", logs)
	}
	for _, service := range []string{"json", "local"} {
		if got, cut := r.readLog(logs[service], func() {}); strings.Join(got, "|") != "\x00\x01\r||"+long+"|end" || cut {
			r.Errorf("%s has kept %q", service, strings.ReplaceAll(strings.Join(got, "|"), long, "LONG"))
		}
	}
	if got, _ := r.readLog(logs["crashed"], func() {}); len(got) != 1 || !strings.HasPrefix(got[0], "!app: ") {
		r.Errorf("the crash has left %q", got)
	}
	kept, cut := r.readLog(logs["many"], func() {})
	r.Logf("%d lines of %d were kept", len(kept), many)
	if len(kept) == 0 || len(kept) < many && !cut || strings.Join(kept, "|") != strings.Join(lines[many-len(kept):], "|") {
		r.Errorf("the %d lines that were kept are not the last, or the lack of others is not told", len(kept))
	}
	if others := r.listLogs("two"); len(others) > 0 {
		r.Errorf("a new project of the name sees %v", others)
	}
}
