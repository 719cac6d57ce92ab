package placement

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/internal/hostports"
	"github.com/tugctl/tug/placement/internal/ipam"
	"github.com/tugctl/tug/placement/internal/ownership"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/storage"
)

// draft is a layout that has yet to be checked.
type draft struct {
	*tugv1.Layout
	bindings *hostports.Bindings
	// crowded are the networks, by name, that lack room for service addresses or resolvers.
	crowded []string
	// problems refuse a deploy.
	problems []error
	// retry means that some node has been excluded, so that another round is needed.
	retry bool
}

// completeLayout gives the chosen nodes' replicas their slots, reservations, ports, addresses and pins.
// Where that fails for a replica, its node is excluded for its service.
func completeLayout(in *input, a *assignment, home string) *draft {
	d := &draft{Layout: &tugv1.Layout{Home: home, Hosts: ownership.HostsOf(in.project)}}
	set := a.services
	ports := make(map[string]*hostports.Service, len(set.all))
	for _, s := range set.all {
		replicas := s.replicas(storage.SlotNodes(set.slotPins(s)))
		if err := checkSlots(a, s, replicas); err != nil {
			d.problems = append(d.problems, err)
		}
		d.Replicas = append(d.Replicas, replicas...)
		ports[s.GetName()] = &s.ports
	}
	for _, hook := range set.hooks {
		d.Replicas = append(d.Replicas, hookReplicas(hook, d.Replicas)...)
		ports[hook.GetName()] = &hook.ports
	}
	slices.SortStableFunc(d.Replicas, targets.Compare)

	unreserved := reserve(a, d.Replicas, in.following)
	bindings, unbound := a.ports.Bind(&hostports.Request{
		Replicas:  d.Replicas,
		Services:  ports,
		Previous:  set.previous,
		Held:      in.state.AllReplicas(),
		Following: in.following,
	})
	for _, r := range d.Replicas {
		if in.following && set.byName[r.GetService()].GetRollout().GetRolling() {
			a.capacity.OverlapIfPossible(r, set.previous[replica.SlotOf(r)], a.nodes.Get(r.GetNode()))
		}
	}
	addressed := in.cluster.ipam.Assign(a.nodes, &ipam.Request{
		Project:   in.project,
		Replicas:  d.Replicas,
		Home:      home,
		State:     in.state,
		Subnets:   in.base.Subnets,
		Previous:  set.previous,
		Following: in.following,
		Others:    in.others,
		Joined:    a.company.joined,
		// A release may fail, and leave older containers to live on in its layout.
		MixedReleases: !in.following || len(in.state.ReleasesOf(in.base)) > 1,
	})
	d.bindings, d.Subnets, d.problems = bindings, addressed.Subnets, append(d.problems, addressed.Problems...)
	d.crowded = addressed.Crowded
	d.Pins = storage.UpdatePins(in.project.GetName(), in.base.Pins, d.Replicas, func(name string) storage.Mounts {
		return set.byName[name].mounts
	})

	before := len(a.excluded)
	for _, rejected := range slices.Concat(unreserved, unbound, addressed.Rejected) {
		// Only its service can take a hook to another node.
		owner := model.SlotOwner(set.byName[rejected.Replica.GetService()].Service)
		a.excluded[replica.ServiceOnNode{Service: owner, Node: rejected.Replica.GetNode()}] = rejected.Reason
	}
	d.retry = len(a.excluded) > before
	return d
}

// reserve hands out the booked capacity. When following, a replica that stays keeps what it has reserved.
func reserve(a *assignment, replicas []*tugv1.Replica, following bool) (rejected []replica.Rejection) {
	for _, r := range replicas {
		if old := a.services.previous[replica.SlotOf(r)]; following && old.GetNode() == r.GetNode() {
			r.Reserved, r.Overlaps = old.GetReserved(), old.GetOverlaps()
		} else if !a.capacity.Reserve(&a.services.byName[r.GetService()].request, r) {
			const why = "lacks the capacity until the service's old containers there have gone"
			rejected = append(rejected, replica.Rejection{Replica: r, Reason: why})
		}
	}
	return rejected
}
