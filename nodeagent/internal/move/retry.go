package move

import (
	"context"
	"errors"
	"time"

	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/rsync"
)

// Patience is how long a fill goes on failing, with no progress, before it gives up.
type Patience struct {
	// Early applies while the service runs, and Last once it has been told to stop.
	Early, Last time.Duration
}

// DefaultPatience outlasts the restart of an agent.
var DefaultPatience = Patience{Early: time.Minute, Last: 15 * time.Second}

// permanent is a failure that another try would not cure.
type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

func isPermanent(err error) bool {
	_, marked := errors.AsType[permanent](err)
	return marked || errors.Is(err, copies.ErrNotSwappable) || errors.Is(err, rsync.ErrChanged)
}

// retry repeats a step until it succeeds, or has failed for the length of patience while the copies did not grow.
func (f *fill) retry(ctx context.Context, patience time.Duration, step func(context.Context) error) error {
	backoff := wait.Backoff{First: 100 * time.Millisecond, Max: time.Second}
	var since time.Time
	var largest uint64
	for {
		err := step(ctx)
		switch {
		case err == nil:
			f.meter.recovered()
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case isPermanent(err):
			return err
		}
		if held := f.held(ctx); since.IsZero() || held > largest {
			since, largest = time.Now(), held
			backoff.Reset()
		}
		if time.Since(since) >= patience {
			return err
		}
		f.meter.failed(err)
		if !wait.Sleep(ctx, backoff.Next()) {
			return context.Cause(ctx)
		}
	}
}

// held returns the size of those copies that can be measured.
func (f *fill) held(ctx context.Context) (bytes uint64) {
	for _, p := range f.parts {
		bytes += p.held(ctx).Bytes
	}
	return bytes
}
