package placement

import (
	"fmt"
	"slices"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// address fills in the replicas' addresses and returns the subnets. What does
// not fit is a problem or, when following, bars the new replica.
func (pl *planner) address(replicas []*tugv1.Replica, home string) (subnets []*tugv1.Subnet) {
	networks := pl.networks(replicas)
	finder := sync.OnceValue(func() *subnetFinder { return pl.newSubnetFinder(networks) })
	vnis := sync.OnceValue(pl.newVNIFinder)
	// A release may fail, and leave older containers to live on in its layout.
	mixed := !pl.following || hasSeveralReleases(pl.state)

	for _, n := range networks {
		if n.def == nil {
			for _, m := range n.members {
				m.Addresses = append(m.Addresses, &tugv1.SlotAddress{Network: n.name, NetworkRevision: n.revision})
			}
			if n.old != nil && len(n.containers) > 0 {
				subnets = append(subnets, pl.remainder(n, mixed))
			}
			continue
		}
		var problems []error
		if n.own != nil {
			n.prefix = n.own.prefix
			problems = pl.checkOwnSubnet(n, networks)
		} else if err := n.takeSubnet(finder); err != nil {
			problems = append(problems, err)
		}
		if pl.following {
			pl.admit(n)
		} else {
			problems = slices.Concat(problems, pl.checkStatics(n))
			if err := pl.checkSpan(n); err != nil {
				problems = append(problems, err)
			}
		}

		unserved := n.members
		if n.prefix.IsValid() && (pl.following || len(problems) == 0) {
			subnet := pl.remainder(n, mixed)
			if onOverlay(pl.project) {
				if subnet.Vni = n.old.GetVni(); subnet.Vni == 0 {
					subnet.Vni = vnis().take()
				}
			}
			var err error
			if unserved, err = pl.divide(n, subnet, home); err != nil {
				problems = append(problems, err)
			}
			subnets = append(subnets, subnet)
		}
		for _, err := range problems {
			pl.problems = append(pl.problems, fmt.Errorf("network %s: %w", n.def.GetKey(), err))
		}
		for _, m := range unserved {
			if pl.following {
				pl.barNew(m.Replica)
			}
		}
	}
	return subnets
}

// barNew keeps a replica that Follow has added, and a network cannot take, out of the next round.
func (pl *planner) barNew(r *tugv1.Replica) {
	if pl.previous[slotOf(r)].GetNode() != r.GetNode() {
		pl.barred[site{r.GetService(), r.GetNode()}] = "cannot join its network"
	}
}

// takeSubnet keeps the network's subnet while it is in use or still right, and else takes one from a pool.
func (n *network) takeSubnet(finder func() *subnetFinder) (err error) {
	if !n.prefix.IsValid() || n.fresh() && (!finder().stillFree(n.prefix) || n.prefix.Bits() > bitsFor(n.needs())) {
		n.prefix, err = finder().find(n.needs())
	}
	return err
}

// remainder returns what the containers that exist still need of a network's
// old subnet. If they are mixed, some may be on the overlay whatever the file says.
func (pl *planner) remainder(n *network, mixed bool) *tugv1.Subnet {
	subnet := &tugv1.Subnet{Network: n.name, Prefix: n.prefix.String(), Blocks: map[string]string{}}
	if mixed && len(n.containers) > 0 {
		subnet.Vni = n.old.GetVni()
	}
	if subnet.Prefix != n.old.GetPrefix() {
		return subnet
	}
	used := map[string]bool{}
	for _, container := range n.containers {
		used[container.GetReplica().GetNode()] = true
	}
	for node, block := range n.old.GetBlocks() {
		if used[node] || subnet.Vni != 0 && pl.cluster.ingress[node] {
			subnet.Blocks[node] = block
		}
	}
	if node := n.old.GetGatewayNode(); subnet.Blocks[node] != "" {
		subnet.GatewayNode = node
	}
	return subnet
}

func hasSeveralReleases(state *tugv1.ProjectState) bool {
	numbers := map[uint64]bool{}
	for _, number := range state.GetSettled().GetReleases() {
		numbers[number] = true
	}
	for _, container := range state.GetContainers() {
		numbers[container.GetRelease()] = true
	}
	return len(numbers) > 1
}
