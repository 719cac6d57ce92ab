package tugctl

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/cli"
)

func (a *app) deployCommand() *cobra.Command {
	var (
		flags  projectFlags
		how    releaseFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "deploy",
		Short: "Release a Compose file and wait until it serves",
		Long: `Release a Compose file. Only the services that changed are replaced.

It exits with 0 only when the release is serving, and its hosts have their
certificates. The controller owns the release, which goes on if tugctl is
interrupted or loses its connection.`,
		Example: `  tugctl deploy
  tugctl deploy --dry-run
  tugctl deploy -f compose.yaml -f production.yaml -p shop
  tugctl deploy --env-file production.env --timeout 15m`,
		Args:       cli.NoArgs,
		SuggestFor: []string{"up", "apply"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := how.check(); err != nil {
				return err
			}
			if asJSON && !how.dryRun {
				return cli.Usagef("--json prints the plan of a --dry-run; after a deploy, use `tugctl status --json`")
			}
			project, err := flags.load(cmd.Context(), a.log)
			if err != nil {
				return err
			}
			request := &tugv1.DeployRequest{Project: project, Timeout: durationpb.New(how.timeout), DryRun: how.dryRun}
			return a.deploy(cmd.Context(), request, how.detach, asJSON)
		},
	}
	flags.registerForLoad(cmd)
	how.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "with --dry-run, print protobuf JSON")
	return cmd
}

func (a *app) deploy(ctx context.Context, request *tugv1.DeployRequest, detach, asJSON bool) error {
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	name := request.GetProject().GetName()
	response, err := call(ctx, c, c.Deploy, request)
	switch {
	case err != nil && request.GetDryRun():
		return err
	case err != nil:
		return unanswered(name, err)
	case asJSON:
		return a.out.json(response)
	case request.GetDryRun():
		a.printDryRun(name, "a deploy", response)
		return nil
	}
	return a.release(ctx, c, response, detach)
}
