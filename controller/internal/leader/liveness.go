package leader

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/store"
)

const (
	// lookEvery is how often the leader looks at its nodes. Silence is counted in
	// looks, not by the clock, so a leader that was stalled blames no one for it.
	lookEvery = 250 * time.Millisecond
	// offlineAfter is the silence that takes a node out of routes and hosts entries.
	offlineAfter = 3 * time.Second
	// missedBeat is the silence that makes a node one of those that have vanished together.
	missedBeat   = 1500 * time.Millisecond
	defaultGrace = 6 * time.Second
	// settling is the extra time that agents get to find a new leader, or one that was cut off.
	settling = 9 * time.Second
)

// look counts each node's silence, and stores the changes of state that follow.
func (l *Leader) look() error {
	counted, vanished := 0, 0
	for _, n := range l.nodes {
		n.silence += lookEvery
		if n.spoke = n.session != nil && n.session.heard.Swap(false); n.spoke {
			n.silence = 0
		}
		if facts := n.record.Node; !facts.Lost {
			// One that has yet to find this leader has extra time, but is no proof that the leader can be reached.
			if counted++; n.silence >= missedBeat || !n.seen || (!facts.Online && !n.spoke) {
				vanished++
			}
		}
	}
	// When most nodes vanish at once, the fault is more likely here, and the rest could not carry their load.
	if outage := 2*vanished > counted; outage != l.outage {
		l.outage = outage
		for _, n := range l.nodes {
			if !outage && !n.record.Node.Online && !n.spoke {
				n.silence = -settling
			}
		}
	}

	batch := l.term.NewBatch()
	for _, n := range l.nodes {
		l.judge(batch, n)
	}
	l.age += lookEvery
	if err := l.commit(batch); err != nil {
		return err
	}
	return l.releaseMatching()
}

func (l *Leader) judge(batch *store.Batch, n *node) {
	was := n.record.Node
	online, lost := was.Online && n.silence < offlineAfter, was.Lost || (n.silence >= l.grace && !l.outage)
	if n.spoke {
		online, lost = true, false
	}
	if online == was.Online && lost == was.Lost {
		return
	}
	record := proto.CloneOf(n.record)
	record.Node.Online, record.Node.Lost = online, lost
	l.log.Warn("node changed state", "node", was.Name, "online", online, "lost", lost)
	l.setNode(batch, record)
}
