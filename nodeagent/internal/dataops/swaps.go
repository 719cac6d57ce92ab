package dataops

import (
	"context"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

var swapBackoff = wait.Backoff{First: 50 * time.Millisecond, Max: 2 * time.Second}

// updateSwaps has a project's pending swaps done, even if no container waits for them. The caller holds r.mu.
func (r *Runner) updateSwaps(p *project) {
	if p.swaps == nil && r.hasPendingSwap(p) {
		ctx, wake := r.session.ctx, make(chan struct{}, 1)
		p.swaps = wake
		r.session.running.Go(func() { r.runSwaps(ctx, p, wake) })
	}
}

func (r *Runner) hasPendingSwap(p *project) bool {
	return slices.ContainsFunc(r.copies.SwapStatuses(p.name), func(status *tugv1.SwapStatus) bool {
		return status.GetState() == tugv1.SwapState_SWAP_STATE_UNSPECIFIED
	})
}

func (r *Runner) runSwaps(ctx context.Context, p *project, wake <-chan struct{}) {
	for backoff := swapBackoff; ctx.Err() == nil; {
		if r.copies.Swap(ctx, p.name) {
			select {
			case <-ctx.Done():
			case <-wake:
			case <-time.After(backoff.Next()):
			}
		}
		r.mu.Lock()
		ended := !r.hasPendingSwap(p)
		if ended {
			p.swaps = nil
		}
		r.mu.Unlock()
		if ended {
			return
		}
	}
}
