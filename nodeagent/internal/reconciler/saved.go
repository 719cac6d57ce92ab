package reconciler

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// planLevel is the protocol level that every reader of the folder's format knows. An agent cannot read a plan with a
// newer field, and after a downgrade would neither bring back that project's containers nor tell a controller of them.
const planLevel = 1

// planFile is a project as it is saved.
type planFile struct {
	// Plan is a NodePlan in protobuf's JSON, with only the fields of planLevel.
	Plan json.RawMessage `json:"plan"`
	// FullPlan is the same with every field, if it has others.
	FullPlan json.RawMessage `json:"fullPlan,omitempty"`
	// Histories are those of the plan's containers, in its order.
	Histories []container.History `json:"histories"`
}

// save writes the plan and its containers' histories, or deletes them if there is no plan.
func save(path string, plan *tugv1.NodePlan, cs containers) error {
	if plan == nil {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	// A preparation is of use only to a controller, which sends it again.
	plan = proto.CloneOf(plan)
	plan.Preparation = nil
	var file planFile
	var err error
	if file.Plan, err = protojson.Marshal(forOlderAgents(plan)); err != nil {
		return err
	}
	if compat.Exceeds(plan, planLevel) {
		if file.FullPlan, err = protojson.Marshal(plan); err != nil {
			return err
		}
	}
	for _, c := range plan.GetContainers() {
		file.Histories = append(file.Histories, cs[model.KeyOf(c.GetKey())].History)
	}
	if err := datadir.WriteJSON(path, file); err != nil || plan.GetData() == nil {
		return err
	}
	// After a power cut, the plan before this one could start a writer that a seal has shut out.
	return datadir.SyncFolder(filepath.Dir(path))
}

// forOlderAgents returns a plan at planLevel. If a route has a guard, it has no routes: an older agent would serve
// that route to everyone, and without that route, a shorter path would take its requests. A job's run is done,
// since an older agent would start it again.
func forOlderAgents(plan *tugv1.NodePlan) *tugv1.NodePlan {
	older := compat.AtLevel(plan, planLevel)
	if slices.ContainsFunc(plan.GetRoutes(), func(r *tugv1.RoutePlan) bool { return model.Guarded(r.GetRoute()) }) {
		older.Routes = nil
	}
	for i, c := range plan.GetContainers() {
		older.Containers[i].Done = c.GetDone() || c.GetRun() != nil
	}
	return older
}

// held returns the plan to follow when a controller says hold. The node's own may be nil.
func held(own, hold *tugv1.NodePlan) *tugv1.NodePlan {
	plan := &tugv1.NodePlan{Project: hold.GetProject(), Hold: true}
	proto.Merge(plan, own)
	plan.Preparation, plan.Logins, plan.Serial = hold.GetPreparation(), hold.GetLogins(), hold.GetSerial()
	return plan
}

// load reads what save wrote.
func load(path string) (*tugv1.NodePlan, containers, error) {
	var file planFile
	if err := datadir.ReadJSON(path, &file); err != nil {
		return nil, nil, err
	}
	if file.FullPlan != nil {
		file.Plan = file.FullPlan
	}
	plan := &tugv1.NodePlan{}
	// The parser's error is left out because it can quote a password.
	err := protojson.Unmarshal(file.Plan, plan)
	if err != nil || plan.GetProject() == "" || len(plan.GetContainers()) != len(file.Histories) {
		return nil, nil, fmt.Errorf("%s is damaged, or from a newer tugd", path)
	}
	cs := containers{}
	for i, c := range plan.GetContainers() {
		key := model.KeyOf(c.GetKey())
		cs[key] = &container.Container{Key: key, Plan: c, History: file.Histories[i]}
	}
	return plan, cs, nil
}
