package placement

import (
	"fmt"
	"hash/crc32"
	"net/netip"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Lasting host ports lie between the spare ones and those from which Linux picks.
const (
	firstLastingPort = 30000
	lastLastingPort  = 32767
	lastingPorts     = lastLastingPort - firstLastingPort + 1
)

// lastingEntry is a lasting port of a service, across its replicas.
type lastingEntry struct {
	// start is where the search for a number begins. It depends on names alone, so a port
	// that a release drops and a rollback restores is likely to get its number back.
	start uint32
	// searched counts the numbers from start that are not free on all the service's nodes.
	searched uint32
	numbers  []uint32 // that its replicas have
	known    map[uint32]bool
	tried    map[string]int // how many of numbers are taken, by node
}

// lastingPort is a lasting port of one replica.
type lastingPort struct {
	*lastingEntry
	replica *tugv1.Replica
	port    *tugv1.Port
	claim   claim // but for the port
}

// bindLasting numbers the lasting ports of the replicas that have not failed, and adds to failed.
func (b *binder) bindLasting(replicas []*tugv1.Replica, failed map[*tugv1.Replica]string) {
	ports := b.lastingPortsOf(replicas, failed)
	// Those that stay come before those that move, and both before new ones.
	for _, stays := range []bool{true, false} {
		for _, p := range ports {
			if old := b.previous[slotOf(p.replica)]; stays == (old.GetNode() == p.replica.GetNode()) {
				b.keepLasting(p, old, stays)
			}
		}
	}
	full := map[site]bool{}
	for _, p := range ports {
		at := site{p.replica.GetService(), p.replica.GetNode()}
		if p.port.GetPublished() == 0 && (full[at] || !b.addLasting(p)) {
			full[at], failed[p.replica] = true, fmt.Sprintf("has no host port left in %d-%d", firstLastingPort, lastLastingPort)
		}
	}
}

func (b *binder) lastingPortsOf(replicas []*tugv1.Replica, failed map[*tugv1.Replica]string) (ports []lastingPort) {
	entries := map[*tugv1.Port]*lastingEntry{}
	for _, r := range replicas {
		for i, e := range b.ports[r] {
			if !e.GetLasting() || failed[r] != "" {
				continue
			}
			if entries[e.Port] == nil {
				start := crc32.ChecksumIEEE(fmt.Appendf(nil, "%s/%s/%d", b.project.GetName(), r.GetService(), e.GetTarget())) % lastingPorts
				entries[e.Port] = &lastingEntry{start: start, known: map[uint32]bool{}, tried: map[string]int{}}
			}
			port := r.GetBindings()[i].GetPort()
			c := newClaim(b.project.GetName(), r.GetService(), r.GetNode(), parseAddress(port.GetHostIp()), port)
			ports = append(ports, lastingPort{entries[e.Port], r, port, c})
		}
	}
	return ports
}

func (b *binder) keepLasting(p lastingPort, old *tugv1.Replica, stays bool) {
	for _, binding := range old.GetBindings() {
		was := binding.GetPort()
		if !was.GetLasting() || was.GetTarget() != p.port.GetTarget() || was.GetProtocol() != p.port.GetProtocol() {
			continue
		}
		c := p.claim.at(was.GetPublished())
		if b.unclaimed(c) && (stays || b.held.free(c, otherService)) {
			b.giveLasting(p, was.GetPublished())
			return
		}
	}
}

// addLasting prefers the number of another replica, then one that all the
// service's nodes have free. It reports whether the replica's node had any.
func (b *binder) addLasting(p lastingPort) bool {
	node := p.replica.GetNode()
	freeOn := func(node string, number uint32) bool {
		c := p.claim.at(number)
		c.node, c.address = node, netip.Addr{}
		return b.unclaimed(c) && b.held.free(c, anyone)
	}
	freeOnAll := func(number uint32) bool {
		for other := range b.byName[p.replica.GetService()].on {
			if !freeOn(other, number) {
				return false
			}
		}
		return true
	}
	nth := func(n uint32) uint32 { return firstLastingPort + (p.start+n)%lastingPorts }

	for ; p.tried[node] < len(p.numbers); p.tried[node]++ {
		if number := p.numbers[p.tried[node]]; freeOn(node, number) {
			b.giveLasting(p, number)
			return true
		}
	}
	for ; p.searched < lastingPorts; p.searched++ {
		if freeOnAll(nth(p.searched)) {
			b.giveLasting(p, nth(p.searched))
			return true
		}
	}
	for n := range uint32(lastingPorts) {
		if freeOn(node, nth(n)) {
			b.giveLasting(p, nth(n))
			return true
		}
	}
	return false
}

func (b *binder) giveLasting(p lastingPort, number uint32) {
	p.port.Published = number
	b.bound.add(p.claim.at(number))
	if !p.known[number] {
		p.known[number], p.numbers = true, append(p.numbers, number)
	}
}
