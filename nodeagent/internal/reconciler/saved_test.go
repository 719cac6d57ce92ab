package reconciler

import (
	"encoding/json"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

func TestASavedPlanStaysInTheFoldersFormat(t *testing.T) {
	dir, err := datadir.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	plan := &tugv1.NodePlan{Project: "shop", Paths: []*tugv1.PathPlan{{Name: "site", Tracking: []*tugv1.Tracking{{Tree: "a"}}}}}
	if err := save(dir.PlanFile("shop"), plan, nil); err != nil {
		t.Fatal(err)
	}
	if got, _, err := load(dir.PlanFile("shop")); !proto.Equal(got, plan) {
		t.Errorf("it loads as %v, %v", got, err)
	}

	// The first release reads this key alone, and refuses a plan with a field that it does not know.
	var file struct {
		Plan json.RawMessage `json:"plan"`
	}
	if err := datadir.ReadJSON(dir.PlanFile("shop"), &file); err != nil {
		t.Fatal(err)
	}
	got := &tugv1.NodePlan{}
	if err := protojson.Unmarshal(file.Plan, got); err != nil || !proto.Equal(got, compat.AtLevel(plan, 1)) {
		t.Errorf("the first release finds %s, %v", file.Plan, err)
	}
}

func TestAnOlderAgentFindsNoRouteBesideAGuard(t *testing.T) {
	open := &tugv1.RoutePlan{Route: &tugv1.Route{Path: "/", Compress: true}}
	guarded := &tugv1.RoutePlan{Route: &tugv1.Route{Path: "/admin", Allow: []string{"10.0.0.0/8"}}}
	if got := forOlderAgents(&tugv1.NodePlan{Routes: []*tugv1.RoutePlan{open}}); len(got.Routes) != 1 {
		t.Errorf("without a guard it finds %v", got)
	}
	plan := &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{open, guarded}}
	if got := forOlderAgents(plan); len(got.Routes) != 0 || len(plan.Routes) != 2 {
		t.Errorf("it finds %v, and the plan is now %v", got, plan)
	}
}
