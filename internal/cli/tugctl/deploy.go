package tugctl

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/cli"
	"github.com/tugctl/tug/internal/manifest/compose"
)

func (a *app) deployCommand() *cobra.Command {
	var (
		flags   projectFlags
		how     releaseFlags
		asJSON  bool
		request = &tugv1.DeployRequest{}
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
			if request.Adopt && request.Fresh {
				return cli.Usagef("choose one of --adopt and --fresh")
			}
			request.Timeout, request.DryRun = durationpb.New(how.timeout), how.dryRun
			return a.deploy(cmd.Context(), &flags, request, how.detach, asJSON)
		},
	}
	flags.registerForLoad(cmd)
	how.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "with --dry-run, print protobuf JSON")
	cmd.Flags().BoolVar(&request.Adopt, "adopt", false, "at a first deploy, stop Docker Compose's project of this name on a node and use its data")
	cmd.Flags().BoolVar(&request.Fresh, "fresh", false, "at a first deploy, leave Docker Compose's project of this name and its data alone")
	return cmd
}

// deploy fills in the request's project, and sends it.
func (a *app) deploy(ctx context.Context, flags *projectFlags, request *tugv1.DeployRequest, detach, asJSON bool) error {
	options, err := flags.options()
	if err != nil {
		return err
	}
	name, err := compose.ProjectName(ctx, options)
	if err != nil {
		return err
	}
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	known, err := call(ctx, c, c.GetInputs, &tugv1.GetInputsRequest{Project: name, Adopt: request.Adopt})
	if err != nil {
		return err
	}
	loaded, err := flags.load(ctx, a.log, known.GetPaths())
	if err != nil {
		return err
	}
	if len(loaded.Unbuilt) > 0 {
		return errors.New(strings.Join(loaded.Unbuilt, "\n"))
	}
	request.Project = loaded.Project
	if !request.DryRun {
		if err := a.upload(ctx, c, loaded.Blobs); err != nil {
			return err
		}
	}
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
