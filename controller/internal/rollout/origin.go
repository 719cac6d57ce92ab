package rollout

import (
	"cmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// Base returns the release that a change builds on: the last good one, else the newest, or nil.
func (p *Project) Base() *tugv1.Release { return cmp.Or(p.Releases[p.State.LastGood], p.Newest()) }

// ancestry is what a release knows of the file that its project comes from.
type ancestry struct {
	source               string
	portsClosedByDefault bool
	// openPorts is what becomes of a port that is open today, and for which the project names no IP.
	openPorts placement.OpenPorts
}

// ancestryOf looks through a rollback, a scale, a restart or a change of secrets, none of which
// has a file at hand in which to choose, to the deploy that its project comes from.
func (p *Project) ancestryOf(request Request) ancestry {
	if request.RollbackTo == 0 && !request.KeepImages {
		return ancestry{cmp.Or(request.Source, p.Base().GetSource()), true, placement.RefuseOpenPorts}
	}
	from := cmp.Or(p.Releases[request.RollbackTo], p.Base())
	a := ancestry{from.GetSource(), from.GetPortsClosedByDefault(), placement.KeepOpenPorts}
	if request.RollbackTo != 0 && a.portsClosedByDefault {
		a.openPorts = placement.CloseOpenPorts
	}
	return a
}
