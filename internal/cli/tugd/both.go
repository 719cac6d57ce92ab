package tugd

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/controller"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/cli"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/nodeagent"
)

const (
	ownTokenTTL      = 2 * time.Minute
	ownTokenPatience = 30 * time.Second
)

// runBoth runs a controller and an agent until ctx ends or either fails. The
// agent does not wait for the controller, so that it restores its saved plans
// even while the store is down.
func (d *daemon) runBoth(ctx context.Context, config controller.Config, agent nodeagent.Config) error {
	var admin string
	ready := make(chan struct{})
	config.Logger = d.log.With("part", "controller")
	config.Ready = func(path string) {
		d.announce(path)
		admin = path
		close(ready)
	}
	agent.Logger = d.log.With("part", "agent")
	agent.DataDir = filepath.Join(config.DataDir, cli.AgentFolder)
	agent.Token = func(ctx context.Context) (string, error) {
		select {
		case <-ready:
			return ownToken(ctx, admin)
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return d.runController(ctx, config) })
	group.Go(func() error { return d.runAgent(ctx, agent) })
	return group.Wait()
}

// ownToken asks the controller in this process for a join token, as an operator would.
func ownToken(ctx context.Context, admin string) (string, error) {
	credential, err := pki.LoadCredential(admin)
	if err != nil {
		return "", err
	}
	conn, err := link.Dial(credential)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	var response *tugv1.CreateNodeTokenResponse
	err = cli.Retry(ctx, ownTokenPatience, func() (err error) {
		response, err = tugv1.NewOperatorServiceClient(conn).CreateNodeToken(ctx, &tugv1.CreateNodeTokenRequest{Ttl: durationpb.New(ownTokenTTL)})
		return err
	})
	if err != nil {
		return "", fmt.Errorf("the controller gave its own agent no join token: %s", status.Convert(err).Message())
	}
	return response.GetToken(), nil
}
