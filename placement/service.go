package placement

import (
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/internal/capacity"
	"github.com/tugctl/tug/placement/internal/constraints"
	"github.com/tugctl/tug/placement/internal/hostports"
	"github.com/tugctl/tug/placement/internal/inventory"
	"github.com/tugctl/tug/placement/internal/phrase"
	"github.com/tugctl/tug/placement/internal/sorted"
	"github.com/tugctl/tug/placement/internal/storage"
)

// service is a service with what one round of planning knows and decides about it.
type service struct {
	*tugv1.Service
	allowed   constraints.Set
	mounts    storage.Mounts
	ports     hostports.Service
	request   capacity.Request
	resources []resource
	data      []data
	// moving means that some of its data is not where the pins say yet, but is to be moved there.
	moving bool
	// perNode is the most replicas that one node may have, and whyNoMore the reason.
	perNode   int
	whyNoMore string

	previous []*tugv1.Replica // in slot order
	ran      map[string]int   // previous replicas, by node

	chosen []string       // a node for each replica, in order of choice
	on     map[string]int // chosen replicas, by node
}

func newService(nodes *inventory.Nodes, p *tugv1.Project, def *tugv1.Service, previous []*tugv1.Replica) *service {
	s := &service{
		Service:  def,
		mounts:   storage.MountsOf(p, def),
		ports:    hostports.ServiceOf(p, def),
		request:  capacity.RequestOf(def),
		previous: previous,
		ran:      map[string]int{},
		on:       map[string]int{},
	}
	s.allowed = constraints.New(nodes, p, def, previous, s.mounts.Volumes)
	s.limitPerNode()
	for _, r := range previous {
		s.ran[r.GetNode()]++
	}
	return s
}

// hasRule reports whether the file says where the service runs.
func (s *service) hasRule() bool { return constraints.Selects(s.Service) }

// demand is the capacity that so many of the service's replicas need on one node.
func (s *service) demand(replicas int) capacity.Demand {
	return capacity.Demand{Request: &s.request, Replicas: replicas}
}

// limitPerNode finds the tightest limit on the service's replicas on one node.
func (s *service) limitPerNode() {
	s.perNode = s.ports.MaxPerNode()
	s.whyNoMore = "has host ports for only " + english.Plural(s.perNode, "replica")
	if most := int(s.GetPlacement().GetMaxPerNode()); most > 0 && most < s.perNode {
		s.perNode, s.whyNoMore = most, "may run only "+english.Plural(most, "replica")+" (max_replicas_per_node)"
	}
	if name := s.GetContainer().GetContainerName(); name != "" && s.perNode > 1 {
		s.perNode, s.whyNoMore = 1, fmt.Sprintf("can have only one container named %q", name)
	}
}

// everywhere reports whether the matching nodes decide the number of replicas.
func (s *service) everywhere() bool {
	p := s.GetPlacement()
	byLabels := len(p.GetLabels()) > 0 && len(s.allowed.Named()) == 0
	return p.GetGlobal() || byLabels && p.Replicas == nil && !model.HasData(s.Service)
}

// count is the number of replicas of a service that does not run everywhere.
func (s *service) count() int {
	if p := s.GetPlacement(); p != nil && p.Replicas != nil {
		return int(p.GetReplicas())
	}
	return max(1, len(s.allowed.Named()))
}

// onOneNode reports whether all replicas belong on the same node. Those that
// share something do, unless the file asks for several nodes.
func (s *service) onOneNode() bool {
	most := int(s.GetPlacement().GetMaxPerNode())
	several := s.hasRule() || 0 < most && most < s.count()
	return !s.everywhere() && (s.count() == 1 || len(s.allowed.Named()) == 1 || !several && len(s.resources) > 0)
}

// replicas gives each chosen node a slot. A replica that stays keeps its slot,
// as does a replica that moves, unless the slot is pinned to its node.
func (s *service) replicas(pinned map[uint32]string) []*tugv1.Replica {
	var replicas []*tugv1.Replica
	used := map[uint32]bool{}
	filled := map[string]int{}
	fill := func(number uint32, node string) {
		if !used[number] && filled[node] < s.on[node] {
			used[number] = true
			filled[node]++
			replicas = append(replicas, &tugv1.Replica{Service: s.GetName(), Slot: number, Node: node})
		}
	}
	for _, r := range s.previous {
		if at, ok := pinned[r.GetSlot()]; !ok || at == r.GetNode() {
			fill(r.GetSlot(), r.GetNode())
		}
	}
	for _, number := range sorted.Keys(pinned) {
		fill(number, pinned[number])
	}

	free := func(number uint32) bool { return !used[number] && pinned[number] == "" }
	left, next := s.previous, uint32(1)
	seen := map[string]int{}
	for _, node := range s.chosen {
		if seen[node]++; seen[node] <= filled[node] {
			continue
		}
		for len(left) > 0 && !free(left[0].GetSlot()) {
			left = left[1:]
		}
		for !free(next) {
			next++
		}
		if len(left) > 0 {
			fill(left[0].GetSlot(), node)
		} else {
			fill(next, node)
		}
	}
	slices.SortFunc(replicas, targets.Compare)
	return replicas
}

// predecessorOn returns the replica that a new one on n most likely follows, before slots are given out:
// the first that ran there, else the first of all, or nil.
func (s *service) predecessorOn(n *inventory.Node) *tugv1.Replica {
	if len(s.previous) == 0 || !s.ports.Any() {
		return nil
	}
	if s.ran[n.GetName()] == 0 {
		return s.previous[0]
	}
	return s.previous[slices.IndexFunc(s.previous, func(r *tugv1.Replica) bool { return r.GetNode() == n.GetName() })]
}

// dataOn returns the first of the service's data that a node holds, or nil.
func (s *service) dataOn(n *inventory.Node) *data {
	if i := slices.IndexFunc(s.data, func(d data) bool { return d.isOn(n.GetName()) }); i >= 0 {
		return &s.data[i]
	}
	return nil
}

// lacksData returns what the service would miss on n, or "".
func (s *service) lacksData(n *inventory.Node) string {
	for _, d := range s.data {
		if !d.isOn(n.GetName()) {
			return fmt.Sprintf("lacks %s, which is on %s", d.what, phrase.List(d.nodes))
		}
	}
	return ""
}

// nodesWithout returns the nodes that run s and not the other service.
func (s *service) nodesWithout(other *service) []string {
	return slices.DeleteFunc(sorted.Keys(s.on), func(name string) bool { return other.on[name] > 0 })
}

func (s *service) joins(network string) bool {
	return slices.ContainsFunc(s.GetContainer().GetNetworks(), func(a *tugv1.Attachment) bool { return a.GetNetwork() == network })
}
