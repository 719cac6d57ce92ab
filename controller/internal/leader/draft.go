package leader

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/confighash"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/step"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/controller/internal/transfer"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// drafter makes drafts: copies of a project that can be changed, and then applied or thrown away.
type drafter struct {
	etcd       *store.Term
	now        func() time.Time
	cluster    *placement.Cluster
	nodes      *nodes.Registry
	holds      *restore.Holds
	publisher  *publisher
	neighbours *neighbourhood
}

func (d *drafter) of(p *project) *state.Draft {
	return state.NewDraft(&p.Project, state.World{
		Now:   d.now(),
		Node:  d.nodes.Node,
		Heard: func(name string) bool { return p.heard(name, d.nodes) },
		Reach: p.reach,
		Plans: func(draft *state.Project) map[string]*tugv1.NodePlan {
			if !p.needsPlans && proto.Equal(draft.State, p.State) {
				return p.plans
			}
			return d.publisher.plansOf(draft, p.plans)
		},
		InForce: func(name string, plan *tugv1.NodePlan) bool {
			return p.acknowledged(name) && proto.Equal(plan, p.plans[name])
		},
		Hash: func(spec *tugv1.ContainerSpec, r *tugv1.Replica) string {
			return confighash.Of(d.etcd.Key, spec, r)
		},
		StoresAddresses: d.etcd.Schema() > 1,
		Neighbourhood:   neighboursOf{d.neighbours, p},
	})
}

// mergeSaved tells a held project's draft which data and containers its nodes have.
func (d *drafter) mergeSaved(draft *state.Draft) {
	name := draft.State.Name
	step.AfterRestore(draft, d.history(name), func(c *tugv1.Container) bool { return d.holds.Missing(name, c) })
}

func (d *drafter) history(project string) transfer.History {
	return transfer.History{
		Nodes: d.holds.Histories(project), Mounted: d.holds.Pins(project), Since: d.holds.TakenAt(), Generation: d.etcd.Generation,
	}
}
