package logs

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Release 1 was removed and its container is still stopping, when release 2 takes the name.
func TestAnEarlierProjectsContainerIsNotReadByKey(t *testing.T) {
	p, now, report := state.New("shop"), time.Unix(2e9, 0), &tugv1.Report{}
	p.Reports["a"] = report
	for i, id := range []string{"old", "new"} {
		number := uint64(i + 1)
		now = now.Add(time.Second)
		p.Releases[number] = &tugv1.Release{CreatedAt: timestamppb.New(now)}
		p.State.Containers = append(p.State.Containers, &tugv1.Container{
			Release: number, Replica: &tugv1.Replica{Node: "a", Service: "web", Slot: 1, ConfigHash: id},
		})
		report.Containers = append(report.Containers, &tugv1.ContainerStatus{
			Id: id, Key: &tugv1.ContainerKey{Service: "web", Slot: 1, ConfigHash: id},
		})
	}
	for id, want := range map[string]string{state.NewID(now): "new ", "": "old new "} {
		p.State.Id = id
		node := func(name string) *tugv1.Node { return &tugv1.Node{Name: name} }
		got := ""
		for _, c := range ViewOf(state.NewDraft(p, state.World{Now: now}), &tugv1.LogRecord{}, node).Nodes["a"].Containers {
			got += c.Log.Id + " "
		}
		if got != want {
			t.Errorf("with the ID %q, it would read %q, want %q", id, got, want)
		}
	}
}
