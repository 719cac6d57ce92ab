package logindex

import (
	"fmt"
	"slices"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const day = 24 * time.Hour

var start = time.Unix(1e9, 0)

func running(id string, nodes ...string) *tugv1.ProjectState {
	s := &tugv1.ProjectState{Name: "shop", Id: id}
	for _, node := range nodes {
		s.Containers = append(s.Containers, &tugv1.Container{Replica: &tugv1.Replica{Node: node, Service: "web"}})
	}
	return s
}

func removed(id string, withVolumes bool) *tugv1.ProjectState {
	return &tugv1.ProjectState{Name: "shop", Id: id, Removed: true, DeleteLogs: withVolumes}
}

func TestOnlyLeavingANodeIsWritten(t *testing.T) {
	x := Index{}
	if changed := x.Follow(running("1", "a"), running("1", "a", "a", "b"), start); changed != nil {
		t.Errorf("a release wrote %v", changed)
	}
	x.Follow(running("1", "a", "b"), running("1", "b"), start)
	x.Follow(running("1", "b"), running("1", "c"), start.Add(5*day))
	changed := x.Follow(running("1", "c"), running("1", "d"), start.Add(8*day))
	if sites := changed[0].Sites; len(sites) != 2 || sites[0].Node != "b" || sites[1].Node != "c" {
		t.Errorf("the sites are %v", sites)
	}
}

func TestRemovingVolumesDeletesTheLogsOfEveryProjectOfTheName(t *testing.T) {
	x := Index{}
	x.Follow(running("", "a"), removed("", false), start)
	if x.LastRemoved("shop", start.Add(6*day)) == nil || x.LastRemoved("shop", start.Add(8*day)) != nil || x.Deleted() != nil {
		t.Fatalf("after a plain removal: %v", x)
	}
	x = New(x.Follow(running("2", "a"), removed("2", true), start.Add(day)))
	var ids []string
	for _, owner := range x.Deleted() {
		ids = append(ids, owner.ProjectId)
	}
	if slices.Sort(ids); !slices.Equal(ids, []string{"", "2"}) || x.LastRemoved("shop", start.Add(day)) != nil {
		t.Errorf("the logs of %q are deleted", ids)
	}
}

func TestAProjectThatRunsIsNeverDeleted(t *testing.T) {
	x := Index{}
	x.Follow(running("", "a"), removed("", true), start)
	if x.Follow(running("", "a"), running("", "a"), start); x.Deleted() != nil {
		t.Errorf("the logs of %v are deleted", x.Deleted())
	}
}

func TestAYearOfPreviewsLeavesAWeekOfRecords(t *testing.T) {
	x := Index{}
	x.Follow(running("stuck", "down"), removed("stuck", true), start)
	stillRuns := func(owner *tugv1.LogOwner) bool { return owner.ProjectId == "stuck" }
	for i := range 365 {
		now, id := start.Add(time.Duration(i)*day), fmt.Sprint(i)
		before, after := running(id, "a"), removed(id, true)
		before.Name, after.Name = "pr-"+id, "pr-"+id
		x.Follow(before, after, now)
		x.Expire(now, stillRuns)
	}
	if len(x) != 10 || x["shop"]["stuck"] == nil || x["pr-356"] == nil {
		t.Errorf("the index has %v", x)
	}
}
