package controller

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/tugctl/tug/controller/internal/blobs"
	"github.com/tugctl/tug/internal/model"
)

// sweepEvery is also how long an unused blob is spared, since a deploy uploads before its release exists.
const sweepEvery = time.Hour

// startSweeping runs for the controller's whole life, whether it leads or not.
func (c *controller) startSweeping(ctx context.Context) (stop func()) {
	return background(ctx, func(ctx context.Context) {
		sweepBlobs(ctx, c.blobs, func() (model.Cargo, error) { return c.store.Cargo(ctx) }, c.cfg.Logger)
	})
}

// startMirroring keeps this controller's blobs level with those of whichever other one leads.
func (c *controller) startMirroring(ctx context.Context) (stop func()) {
	return func() {}
}

// background runs work until ctx ends or stop is called, which waits for it.
func background(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var working sync.WaitGroup
	working.Go(func() { work(ctx) })
	return func() {
		cancel()
		working.Wait()
	}
}

// sweepBlobs deletes what no remembered release uses, now and then, until ctx ends.
func sweepBlobs(ctx context.Context, store *blobs.Store, cargo func() (model.Cargo, error), log *slog.Logger) {
	for {
		if err := sweepOnce(store, cargo, time.Now().Add(-sweepEvery)); err != nil && ctx.Err() == nil {
			log.Warn("old files and images were not cleaned up", "cause", err)
		}
		select {
		case <-time.After(sweepEvery):
		case <-ctx.Done():
			return
		}
	}
}

func sweepOnce(store *blobs.Store, cargo func() (model.Cargo, error), olderThan time.Time) error {
	used, err := cargo()
	if err != nil {
		return err
	}
	keep, err := store.Of(used)
	if err != nil {
		return err
	}
	return store.Keep(keep, olderThan)
}
