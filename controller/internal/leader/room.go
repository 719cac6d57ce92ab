package leader

import (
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

// offerRoom has the other projects with stranded replicas try again, since a change to this one may have made room.
func (l *Leader) offerRoom(changed *project) {
	for p := range l.stranded {
		if p != changed {
			p.outdated = true
			l.mark(p)
		}
	}
}
