package client

import (
	"context"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// statsInterval is how often WatchStats asks, and so over how long the nodes measure their rates.
const statsInterval = 2 * time.Second

// WatchStats hands over what is in use, again and again, until ctx ends, handle fails or the controller refuses. While
// no controller answers, it hands over nil. Its error is not yet explained.
func (c *Client) WatchStats(ctx context.Context, request *tugv1.GetStatsRequest, handle func(*tugv1.GetStatsResponse) error) error {
	watch := func(ctx context.Context) error {
		for {
			next := time.Now().Add(statsInterval)
			call, cancel := context.WithTimeout(ctx, CallTimeout)
			stats, err := c.Stats.GetStats(call, request)
			if cancel(); err != nil {
				return err
			}
			if err := handle(stats); err != nil {
				return err
			}
			if !wait.Sleep(ctx, time.Until(next)) {
				return ctx.Err()
			}
		}
	}
	// If handle fails here, it does so again at the next answer.
	return Reconnect(ctx, Forever, watch, func() bool { return false }, func() { _ = handle(nil) })
}
