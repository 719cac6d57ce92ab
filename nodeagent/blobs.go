package nodeagent

import (
	"context"
	"errors"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/wait"
)

// controllerClient reaches whichever controller the node has a session with.
type controllerClient struct {
	cache *blob.Cache
	// current is nil unless a controller has welcomed the node.
	current atomic.Pointer[tugv1.AgentServiceClient]
	// repositories is set and cleared with current.
	repositories atomic.Pointer[tugv1.RepositoryServiceClient]
}

func (c *controllerClient) connected() bool { return c.current.Load() != nil }

// fetchBlobs downloads from the current controller. It waits for one until ctx
// ends, so that a change of leader fails no release.
func (c *controllerClient) fetchBlobs(ctx context.Context, project string, digests []string) error {
	for {
		if client := c.current.Load(); client != nil {
			err := c.cache.Fetch(ctx, *client, project, digests)
			switch status.Code(err) {
			case codes.Unavailable, codes.Canceled:
			case codes.OK, codes.Unknown:
				return err
			default:
				return errors.New(status.Convert(err).Message())
			}
		}
		if !wait.Sleep(ctx, firstRedial) {
			return ctx.Err()
		}
	}
}
