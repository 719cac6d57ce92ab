package placement

import (
	"fmt"
	"net/netip"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Spare host ports lie below the range from which Linux, and so Docker, picks.
const (
	firstSparePort = 20000
	lastSparePort  = 29999
)

// binder binds the ports of replicas that have their nodes.
type binder struct {
	*planner
	bound portTable         // by the new layout
	held  portTable         // by what runs now
	next  map[string]uint32 // no lower spare port is free, by node
}

// bind fills in the replicas' bindings, and bars the sites where it cannot.
// When following, a replica that runs keeps its old bindings instead.
func (pl *planner) bind(replicas []*tugv1.Replica) {
	b := &binder{pl, portTable{}, portTable{}, map[string]uint32{}}
	for _, r := range everyReplica(pl.state) {
		b.held.add(claimsOf(pl.project.GetName(), r)...)
	}
	used := map[string]bool{}
	for _, r := range replicas {
		used[r.GetNode()] = true
	}

	failed := map[*tugv1.Replica]string{}
	for _, r := range replicas {
		s, n := pl.byName[r.GetService()], pl.cluster.node(r.GetNode())
		// A node that was removed, or that has yet to say hello, is not known to lack an address.
		if pl.following && !n.GetOnline() && n.GetAddress() == "" && pl.previous[slotOf(r)].GetNode() == n.GetName() {
			failed[r] = "is offline"
			continue
		}
		// The service is on every node that the project uses, so no caller is elsewhere.
		private := pl.cluster.isOnlyIngress(n) && len(s.on) == len(used)
		pl.ports[r] = pl.hostPorts(s, n, pl.previous[slotOf(r)], private)
		for _, port := range pl.ports[r] {
			r.Bindings = append(r.Bindings, port.binding())
		}
		claims := claimsOf(pl.project.GetName(), r)
		why := pl.portClash(claims, b.bound)
		if why == "" && pl.following {
			// No release is under way to stop another service's container first.
			why = pl.portClash(claims, b.held)
		}
		if why != "" {
			failed[r] = why
			continue
		}
		b.bound.add(claims...)
	}
	// Written ports win over lasting and spare ones, and old ones of those over new.
	b.bindLasting(replicas, failed)
	for _, r := range replicas {
		if failed[r] == "" {
			b.keepSpares(r)
		}
	}
	for _, r := range replicas {
		if failed[r] == "" && !b.addSpares(r) {
			failed[r] = fmt.Sprintf("has no spare host port left in %d-%d", firstSparePort, lastSparePort)
		}
	}

	for _, r := range replicas {
		switch old := pl.previous[slotOf(r)]; {
		case failed[r] == "":
		case pl.following && old.GetNode() == r.GetNode():
			r.Bindings = proto.CloneOf(old).GetBindings()
		default:
			pl.barred[site{r.GetService(), r.GetNode()}] = failed[r]
		}
	}
}

// unclaimed reports whether neither another project nor the new layout has any of the ports.
func (b *binder) unclaimed(c claim) bool {
	return b.cluster.ports.free(c, otherProject) && b.bound.free(c, anyone)
}

// spare is a host port of a binding that placement chooses.
type spare struct {
	binding   *tugv1.Binding
	port      *uint32
	alternate bool
	claim     claim // but for the port
}

func (b *binder) sparesOf(r *tugv1.Replica) []spare {
	s := b.byName[r.GetService()]
	var spares []spare
	for i, e := range b.ports[r] {
		if !e.spare {
			continue
		}
		binding := r.GetBindings()[i]
		c := newClaim(b.project.GetName(), r.GetService(), r.GetNode(), parseAddress(binding.GetPort().GetHostIp()), binding.GetPort())
		spares = append(spares, spare{binding, &binding.Port.Published, false, c})
		if s.GetRollout().GetRolling() {
			spares = append(spares, spare{binding, &binding.AlternatePublished, true, c})
		}
	}
	return spares
}

// keepSpares gives a replica that stays on its node the spare ports that it had.
func (b *binder) keepSpares(r *tugv1.Replica) {
	old := b.previous[slotOf(r)]
	if old.GetNode() != r.GetNode() {
		return
	}
	for _, sp := range b.sparesOf(r) {
		for _, was := range old.GetBindings() {
			p := was.GetPort()
			port := p.GetPublished()
			if sp.alternate {
				port = was.GetAlternatePublished()
			}
			same := p.GetTarget() == sp.binding.GetPort().GetTarget() && p.GetProtocol() == sp.claim.protocol && p.GetPublishedEnd() == 0
			c := sp.claim.at(port)
			if same && firstSparePort <= port && port <= lastSparePort && b.unclaimed(c) {
				*sp.port = port
				b.bound.add(c)
				break
			}
		}
	}
}

// addSpares fills in the replica's remaining spare ports, and reports whether
// there were enough. Each is free on every address, so that it can be rebound.
func (b *binder) addSpares(r *tugv1.Replica) bool {
	for _, sp := range b.sparesOf(r) {
		anywhere := sp.claim
		anywhere.address = netip.Addr{}
		for *sp.port == 0 {
			port := max(b.next[r.GetNode()], firstSparePort)
			if port > lastSparePort {
				return false
			}
			b.next[r.GetNode()] = port + 1
			if c := anywhere.at(port); b.unclaimed(c) && b.held.free(c, anyone) {
				*sp.port = port
			}
		}
	}
	return true
}
