package leader

import (
	"cmp"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/loss"
	"github.com/tugctl/tug/controller/internal/rollout"
)

// checkLoss refuses a deploy that would, unasked, remove another file's services or leave a service's data behind.
func checkLoss(p *project, request rollout.Request, options Options) error {
	if request.Adoption != nil {
		return nil
	}
	pins := slices.Concat(p.State.Settled.GetPins(), p.State.Wanted.GetPins())
	change := loss.Change{Was: p.current(), Now: request.Project, Pins: pins, Filled: options.Filled}
	if !options.RemoveOrphans {
		if err := change.CheckRemovals(p.Base().GetSource(), request.Source); err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
	}
	// A project that has been removed runs nothing, and still has its data.
	change.Was = cmp.Or(change.Was, p.Definitions[p.State.LastGood])
	if err := change.CheckData(options.LeaveData); err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return nil
}
