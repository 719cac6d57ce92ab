package nodeagent

import (
	"context"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/dockerconfig"
)

// ownLogin returns the node's own login for a registry, or nil. It is read anew for each pull, since a helper's expires.
func (c Config) ownLogin(ctx context.Context, registry string) (*tugv1.Login, error) {
	config, err := dockerconfig.Read(c.DockerConfig)
	if err != nil {
		return nil, err
	}
	return dockerconfig.Login(ctx, config, registry)
}
