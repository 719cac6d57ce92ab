package alerts

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	ready      = tugv1.ContainerState_CONTAINER_STATE_READY
	starting   = tugv1.ContainerState_CONTAINER_STATE_STARTING
	restarting = tugv1.ContainerState_CONTAINER_STATE_RESTARTING
	unhealthy  = tugv1.ContainerState_CONTAINER_STATE_UNHEALTHY
	secret     = "hunter2"
)

// world has the nodes a, b and c, and a tracker that looks every five seconds.
type world struct {
	*Cluster
	t       *testing.T
	tracker *Tracker
	terms   int
	sent    []*tugv1.AlertMessage
}

func run(t *testing.T, script func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, Cluster: &Cluster{Grace: 6 * time.Second}, tracker: NewTracker(nil, "0", time.Now())}
		for i, name := range []string{"a", "b", "c"} {
			w.Nodes = append(w.Nodes, Node{&tugv1.Node{Name: name, Online: true, Address: fmt.Sprint("10.0.0.", i+1)}, true})
		}
		script(w)
	})
}

// add gives a project, which may be new, a service with ready replicas on a node.
func (w *world) add(project, service, node string, count int, needs ...string) []*tugv1.ReplicaStatus {
	p := w.project(project)
	if p == nil {
		p = &Project{ProjectStatus: &tugv1.ProjectStatus{Name: project}, Definition: &tugv1.Project{}}
		p.release(tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED)
		w.Projects = append(w.Projects, p)
		slices.SortFunc(w.Projects, func(a, b *Project) int { return cmp.Compare(a.Name, b.Name) })
	}
	definition := &tugv1.Service{Name: service}
	for _, name := range needs {
		definition.DependsOn = append(definition.DependsOn, &tugv1.Dependency{Service: name})
	}
	p.Definition.Services = append(p.Definition.Services, definition)
	var added []*tugv1.ReplicaStatus
	for slot := range count {
		added = append(added, &tugv1.ReplicaStatus{
			Service: service, Slot: uint32(slot + 1), Node: node, Release: 1, Phase: tugv1.Phase_PHASE_RUNNING,
		})
	}
	set(added, ready, 0)
	p.Replicas = append(p.Replicas, added...)
	return added
}

func (p *Project) release(state tugv1.ReleaseState, changed ...string) {
	p.Release, p.Failed = &tugv1.Release{Number: p.Release.GetNumber() + 1, State: state, Changed: changed}, nil
}

func (p *Project) fail(service, node string) {
	p.Release.State, p.Release.FinishedAt = tugv1.ReleaseState_RELEASE_STATE_FAILED, timestamppb.Now()
	p.Release.Failure = &tugv1.Failure{Service: service, Node: node, Diagnosis: &tugv1.Diagnosis{Message: secret}}
	p.Failed = p.Release
}

func (p *Project) failJob(id, node string, state tugv1.JobRunState) {
	run := &tugv1.JobRun{Id: id, State: state, Reason: "it exited with code 3", Detail: secret}
	p.Jobs = []*tugv1.JobStatus{{Name: "nightly", Node: node, Failure: run}}
}

// set starts replicas anew.
func set(replicas []*tugv1.ReplicaStatus, state tugv1.ContainerState, crashes uint32) {
	for _, r := range replicas {
		r.Status = &tugv1.ContainerStatus{State: state, Crashes: crashes, StartedAt: timestamppb.Now()}
		if state == restarting {
			r.Status.Diagnosis = &tugv1.Diagnosis{Message: secret, LogLines: []string{secret}, ExitCode: new(int32(7))}
		}
	}
}

func (w *world) setOnline(name string, online bool) {
	w.node(name).Online, w.node(name).Lost = online, false
	for _, p := range w.Projects {
		for _, r := range p.Replicas {
			r.NodeOffline = !w.node(r.Node).Online
		}
	}
}

func (w *world) changeLeader() {
	w.terms++
	w.tracker = NewTracker(w.tracker.Open(), fmt.Sprint(w.terms), time.Now())
}

func (w *world) wait(d time.Duration) {
	for range d / (5 * time.Second) {
		time.Sleep(5 * time.Second)
		w.Now = time.Now()
		w.sent = append(w.sent, w.tracker.Update(w.Cluster)...)
	}
}

// expect lets time pass, and takes all messages since the last call. Each must begin as wanted.
func (w *world) expect(d time.Duration, want ...string) (sent []*tugv1.AlertMessage) {
	w.t.Helper()
	w.wait(d)
	var got []string
	for _, m := range w.sent {
		if strings.Contains(m.String(), secret) {
			w.t.Errorf("a message quotes another program: %v", m)
		}
		if m.Outcome != "" {
			got = append(got, "over: "+m.Outcome)
		} else {
			got = append(got, m.Alert.Summary)
		}
	}
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		w.t.Fatalf("got the messages %q, want %q", got, want)
	}
	sent, w.sent = w.sent, nil
	return sent
}

func (w *world) expectListed(list []*tugv1.Alert, want ...kind) {
	w.t.Helper()
	if !slices.EqualFunc(list, want, func(a *tugv1.Alert, k kind) bool { return a.Kind == string(k) }) {
		w.t.Fatalf("got the alerts %v, want the kinds %v", list, want)
	}
}
