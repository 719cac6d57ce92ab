package leader

import (
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// waitsForRoom reports whether room on some node could change the project's layout: it has
// stranded replicas, or a global service that may have skipped a full node.
func (p *project) waitsForRoom() bool {
	for name, release := range p.State.Settled.GetReleases() {
		if rule := model.Service(p.Definitions[release], name).GetPlacement(); rule.GetGlobal() && rule.GetReservation() != nil {
			return true
		}
	}
	return len(p.State.Settled.GetStranded())+len(p.State.Wanted.GetStranded()) > 0
}

// Nodes returns every node, in name order, and what is reserved of it.
func (l *Leader) Nodes() (*tugv1.ListNodesResponse, error) {
	list := &tugv1.ListNodesResponse{Reserved: map[string]*tugv1.Capacity{}}
	return list, l.locked(func() error {
		for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
			list.Nodes, list.Reserved[name] = append(list.Nodes, l.nodes[name].record.Node), l.cluster.Reserved(name)
		}
		return nil
	})
}
