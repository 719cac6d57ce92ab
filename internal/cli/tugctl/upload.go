package tugctl

import (
	"context"
	"time"

	"github.com/docker/go-units"

	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/cli"
)

// uploadNews is the time between lines of progress.
const uploadNews = 2 * time.Second

// upload sends the blobs that the controller lacks. A repeat goes on from the last whole one.
func (a *app) upload(ctx context.Context, c *client, blobs blob.Set) error {
	if len(blobs) == 0 {
		return nil
	}
	var uploaded int64
	said := time.Now()
	err := cli.Retry(ctx, patience, func() error {
		return blob.Upload(ctx, c, blobs, func(sent, total int64) {
			if uploaded = sent; time.Since(said) >= uploadNews {
				said = time.Now()
				a.log.linef("Uploading: %s of %s", units.HumanSize(float64(sent)), units.HumanSize(float64(total)))
			}
		})
	})
	if err == nil && uploaded > 0 {
		a.log.linef("Uploaded %s", units.HumanSize(float64(uploaded)))
	}
	return c.explain(ctx, err)
}
