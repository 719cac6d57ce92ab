package keeper

import (
	"context"
	"time"

	"github.com/tugctl/tug/internal/wait"
)

const (
	// settle lets the changes that belong together share a backup.
	settle = 10 * time.Second
	// shortestGap is the least time between backups that nobody asked for.
	shortestGap = 2 * time.Minute
	// restFactor keeps a large state from being backed up most of the time.
	restFactor   = 10
	longestRetry = time.Hour
	day          = 24 * time.Hour
)

// pace calls backUp at once on request, soon after a change, again after a failure, and at least daily, until ctx ends.
// last is when the newest good backup was taken.
func pace(
	ctx context.Context, last time.Time, changed <-chan struct{}, requests <-chan chan<- error,
	backUp func(context.Context) error,
) {
	retries := wait.Backoff{First: shortestGap, Max: longestRetry}
	if last.After(time.Now()) {
		last = time.Now()
	}
	due, rested := later(last.Add(day), time.Now().Add(settle)), last.Add(shortestGap)
	for {
		var asked []chan<- error
		select {
		case <-ctx.Done():
			return
		case <-changed:
			if soon := later(time.Now().Add(settle), rested); soon.Before(due) {
				due = soon
			}
			continue
		case result := <-requests:
			asked = append(asked, result)
		case <-time.After(time.Until(due)):
		}
		// This backup covers all that has been asked for or has changed so far.
		for waiting := true; waiting; {
			select {
			case result := <-requests:
				asked = append(asked, result)
			case <-changed:
			default:
				waiting = false
			}
		}
		began := time.Now()
		err := backUp(ctx)
		for _, result := range asked {
			result <- err
		}
		if err != nil {
			due = time.Now().Add(retries.Next())
			rested = due
		} else {
			retries.Reset()
			due, rested = began.Add(day), time.Now().Add(max(shortestGap, restFactor*time.Since(began)))
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
