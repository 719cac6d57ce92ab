package nodes

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// TickInterval is how often Registry.Tick is to be called. Silence is counted
	// in ticks, not by the clock, so a leader that was stalled blames no node for it.
	TickInterval = 250 * time.Millisecond
	// offlineAfter is the silence from which a node is offline.
	offlineAfter = 3 * time.Second
	// missedHeartbeat is the silence from which a node counts towards an outage, and is no witness for another.
	missedHeartbeat = 1500 * time.Millisecond
	defaultGrace    = 6 * time.Second
	// overdueAfter is how long past the grace period replicas stay on a node that others reach, with no agent to look after them.
	overdueAfter = 5 * time.Minute
	// reconnectTime is the extra time that agents get to find a new leader, or a leader that was cut off.
	reconnectTime = 9 * time.Second
)

// Tick counts each node's silence. It returns, in name order, new records for the nodes whose state has changed.
// reached says whether another node reaches a node. It is asked only about those that are not heard.
func (r *Registry) Tick(reached func(node string) bool) (changed []*tugv1.NodeRecord) {
	counted, silent := 0, 0
	for _, n := range r.nodes {
		n.silence += TickInterval
		n.unreached += TickInterval
		n.heard = n.session != nil && n.session.heard.Swap(false)
		if n.heard {
			n.silence, n.heardAt = 0, time.Now()
		}
		// What became of these was decided while most nodes were heard.
		if n.record.Node.Lost || n.spared() {
			continue
		}
		counted++
		// A node that has yet to find this leader has extra time, but is no proof that the leader can be reached.
		if n.silence >= missedHeartbeat || !n.seen || n.stillOffline() {
			silent++
		}
	}
	// When most nodes fall silent at once, the fault is more likely here, and the rest could not carry their load.
	outage := 2*silent > counted
	outageEnded := r.outage && !outage
	r.outage = outage

	for name, n := range r.nodes {
		if outageEnded && n.stillOffline() {
			n.silence, n.unreached = -reconnectTime, -reconnectTime
		}
		was := n.record.Node
		now := liveness{online: true}
		if !n.heard && (!was.Online || n.silence >= offlineAfter) {
			now = r.whileOffline(n, !was.Lost && !was.DockerDead && reached(name))
		}
		if now != (liveness{was.Online, was.Lost, was.Silence}) {
			changed = append(changed, n.recordWith(now))
		}
	}
	slices.SortFunc(changed, func(a, b *tugv1.NodeRecord) int { return byName(a.Node, b.Node) })
	return changed
}

// liveness is the part of a node's record that Tick decides.
type liveness struct {
	online, lost bool
	silence      tugv1.Silence
}

// whileOffline decides about a node that is not heard. One that no other node reaches at the end of the grace period is
// lost at once. One that was spared then is lost only after another grace period with no witness, as a witness may restart.
func (r *Registry) whileOffline(n *node, reached bool) liveness {
	was := n.record.Node
	if reached {
		n.unreached = 0
	}
	pastGrace := n.silence >= r.grace && !r.outage
	switch {
	case was.Lost, pastGrace && !reached && (!n.spared() || n.unreached >= r.grace):
		return liveness{lost: true}
	case pastGrace && n.silence >= r.grace+overdueAfter:
		return liveness{silence: tugv1.Silence_SILENCE_OVERDUE}
	case n.spared():
		return liveness{silence: was.Silence}
	case pastGrace:
		return liveness{silence: tugv1.Silence_SILENCE_PAST_GRACE}
	// A new leader gives the witnesses time to find it.
	case reached, was.Silence == tugv1.Silence_SILENCE_BRIEF && n.unreached < 0:
		return liveness{silence: tugv1.Silence_SILENCE_BRIEF}
	}
	return liveness{}
}

func (n *node) recordWith(l liveness) *tugv1.NodeRecord {
	record := proto.CloneOf(n.record)
	node := record.Node
	if l.online {
		node.SilentSince = nil
	} else if node.SilentSince == nil {
		node.SilentSince = timestamppb.New(n.heardAt)
	}
	node.Online, node.Lost, node.Silence = l.online, l.lost, l.silence
	return record
}

// spared reports whether the node would have been lost, had no other node reached it.
func (n *node) spared() bool { return n.record.Node.Silence >= tugv1.Silence_SILENCE_PAST_GRACE }

func (n *node) stillOffline() bool { return !n.record.Node.Online && !n.heard }

// Outage reports whether most nodes are silent, in which case none is declared lost.
func (r *Registry) Outage() bool { return r.outage }

// Grace is how long a node may be silent before it is lost.
func (r *Registry) Grace() time.Duration { return r.grace }

// Prompt reports whether a node has missed no heartbeat, so that what it last reported is still its view.
func (r *Registry) Prompt(name string) bool {
	n := r.nodes[name]
	return n != nil && n.seen && n.silence < missedHeartbeat && !n.stillOffline()
}

// Hello takes a hello as a sign of life, and returns the member's record with what the hello says.
func (r *Registry) Hello(name string, hello *tugv1.Node) *tugv1.NodeRecord {
	n := r.nodes[name]
	n.silence, n.heardAt = 0, time.Now()
	record := withHello(n.record, hello)
	r.settleEncryption(record.Node, n.record.Node)
	return record
}
