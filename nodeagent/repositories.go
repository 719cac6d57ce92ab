package nodeagent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/nodestore"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/repoaccess"
	"github.com/tugctl/tug/nodeagent/internal/reposerver"
)

func (a *agent) newOpener(node string, controller *controllerClient) *repoaccess.Opener {
	return &repoaccess.Opener{
		Node: node, Ask: controller.openRepository, Credentials: a.dataPort.Credentials(), CacheDir: a.dir.ResticFolder(),
	}
}

// newRepositoryServer returns a function that starts to serve the repositories of a `node:` destination.
// A node that has some serves them at once, so that a backup under way can outlast a restart of this agent.
func (a *agent) newRepositoryServer(controller *controllerClient) (serve func()) {
	serve = sync.OnceFunc(func() {
		a.dataPort.Mount(nodestore.Prefix, reposerver.New(a.dir.RepositoriesFolder(), controller.checkRepositoryAccess))
	})
	if _, err := os.Stat(a.dir.RepositoriesFolder()); err == nil {
		serve()
	}
	return serve
}

func (c *controllerClient) openRepository(
	ctx context.Context, project string,
) (access *tugv1.OpenRepositoryResponse, err error) {
	err = c.callRepositories(ctx, func(client tugv1.RepositoryServiceClient) error {
		access, err = client.OpenRepository(ctx, &tugv1.OpenRepositoryRequest{Project: project})
		return err
	})
	return access, err
}

func (c *controllerClient) checkRepositoryAccess(ctx context.Context, caller datalink.Caller, project string) error {
	return c.callRepositories(ctx, func(client tugv1.RepositoryServiceClient) error {
		_, err := client.CheckRepositoryAccess(ctx, &tugv1.CheckRepositoryAccessRequest{
			Project: project, Caller: &tugv1.DataPeer{Node: caller.Name, KeyFingerprint: caller.Fingerprint},
		})
		return err
	})
}

// callRepositories waits for a controller until ctx ends, so that a change of leader fails no backup.
func (c *controllerClient) callRepositories(ctx context.Context, call func(tugv1.RepositoryServiceClient) error) error {
	for {
		if client := c.repositories.Load(); client != nil {
			switch err := call(*client); status.Code(err) {
			case codes.OK:
				return nil
			case codes.Unavailable, codes.Canceled:
			default:
				return errors.New(status.Convert(err).Message())
			}
		}
		if !wait.Sleep(ctx, firstRedial) {
			return fmt.Errorf("waiting for a controller: %w", context.Cause(ctx))
		}
	}
}
