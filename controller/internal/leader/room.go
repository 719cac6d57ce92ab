package leader

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// waitsForRoom reports whether room on some node could change the project's layout: it has
// stranded replicas, or a global service that may have skipped a full node.
func (p *project) waitsForRoom() bool {
	reserves := func(rule *tugv1.Placement) bool { return rule.Reservation != nil }
	return len(p.State.Settled.GetStranded())+len(p.State.Wanted.GetStranded()) > 0 || slices.ContainsFunc(p.globalRules(), reserves)
}

// offerRoom has the other projects with stranded replicas try again, since a change to this one may have made room.
func (l *Leader) offerRoom(changed *project) {
	for p := range l.stranded {
		if p != changed {
			l.outdate(p)
		}
	}
}
