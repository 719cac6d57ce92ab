package release

import (
	"cmp"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// origin is what a release knows of the file that its project comes from.
type origin struct {
	source               string
	revision             *tugv1.Revision
	portsClosedByDefault bool
	// openPorts is what becomes of a port that is open today, and for which the project names no IP.
	openPorts placement.OpenPorts
}

// originOf looks through a rollback, a scale, a restart or a change of secrets, none of which
// has a file at hand in which to choose, to the deploy that its project comes from.
func originOf(p *state.Project, request Request) origin {
	if request.RollbackTo == 0 && !request.KeepImages {
		return origin{cmp.Or(request.Source, p.Base().GetSource()), request.Revision, true, placement.RefuseOpenPorts}
	}
	from := cmp.Or(p.Releases[request.RollbackTo], p.Base())
	o := origin{from.GetSource(), commitOf(from), from.GetPortsClosedByDefault(), placement.KeepOpenPorts}
	if request.RollbackTo != 0 && o.portsClosedByDefault {
		o.openPorts = placement.CloseOpenPorts
	}
	return o
}
