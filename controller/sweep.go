package controller

import (
	"context"
	"log/slog"
	"time"

	"github.com/tugctl/tug/controller/internal/blobs"
	"github.com/tugctl/tug/internal/model"
)

// sweepEvery is also how long an unused blob is spared, since a deploy uploads before its release exists.
const sweepEvery = time.Hour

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
