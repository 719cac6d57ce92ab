// Package release has the commands that change what a project runs: deploy, rollback, scale, restart, stop and start.
package release

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/manifest/compose"
	"github.com/tugctl/tug/internal/model"
)

const overwriteUsage = "replace shipped files that a container has changed, and keep a copy of each on its node"

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{deployCommand(s), rollbackCommand(s), scaleCommand(s), restartCommand(s), stopCommand(s), startCommand(s)}
}

func deployCommand(s *session.Session) *cobra.Command {
	var d deployFlags
	cmd := &cobra.Command{
		Use:   "deploy [SERVICE...]",
		Short: "Release a Compose, SDL or ICL file and wait until it serves",
		Long: `Release a Compose, SDL or ICL file. Only the services that changed are replaced.

It exits with 0 only when the release is serving, and its hosts have their
certificates. The controller owns the release, which goes on if tugctl is
interrupted or loses its connection. If the release fails, tugctl waits until
the old containers serve again, says whether they do, and exits with 1.

With names, only those services are taken from the file, with the jobs that they
wait for and the dependencies that do not exist yet. The rest stays as it runs.`,
		Example: `  tugctl deploy
  tugctl deploy --dry-run
  tugctl deploy -m "Fix the checkout"
  tugctl deploy web worker
  tugctl deploy -p shop-pr-42 --ttl 3d
  tugctl deploy -f compose.yaml -f production.yaml -p shop
  tugctl deploy --env-file production.env --timeout 15m
  tugctl deploy --move-data    # the file places a database on another node
  tugctl deploy -f deploy.yaml --endpoint edge=203.0.113.7`,
		SuggestFor: []string{"up", "apply"},
		RunE: func(cmd *cobra.Command, services []string) error {
			d.request.Services = services
			if err := d.check(); err != nil {
				return err
			}
			return runDeploy(cmd.Context(), s, &d)
		},
	}
	d.project.RegisterForLoad(cmd)
	d.release.Register(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&d.asJSON, "json", false, "with --dry-run, print protobuf JSON")
	d.request.Revision = &tugv1.Revision{}
	flags.StringVarP(&d.request.Revision.Message, "message", "m", "", "a `text` for tugctl history to show beside the commit")
	flags.Lookup("message").Annotations = map[string][]string{session.MayBeEmpty: {}}
	flags.BoolVar(&d.request.Pull, "pull", false,
		"pull images, and the bases of builds, though their references are unchanged")
	flags.BoolVar(&d.request.Overwrite, "overwrite", false, overwriteUsage)
	flags.StringVar(&d.registry, "registry", "",
		"push built images under this `HOST/PREFIX`, instead of sending them through the controller")
	flags.StringSliceVar(&d.request.AllowUnset, "allow-unset", nil,
		"let the variables with these `NAMES`, separated by commas, lose the value that they have in the running release")
	flags.StringSliceVar(&d.request.LeaveData, "leave-data", nil,
		"let the services with these `NAMES`, separated by commas, start without data that they have now; "+
			"nothing is deleted")
	flags.BoolVar(&d.request.MoveData, "move-data", false,
		"move data to the nodes on which the file now places its services; the old copies are kept")
	flags.BoolVar(&d.request.RemoveOrphans, "remove-orphans", false,
		"remove the running services that the file lacks, though other files deployed them")
	session.TTLFlag(cmd, &d.request.Ttl,
		"make the project a preview, which removes itself with its volumes and secrets after this long")
	flags.BoolVar(&d.request.Adopt, "adopt", false,
		"at a first deploy, stop Docker Compose's project of this name on a node and use its data")
	flags.BoolVar(&d.request.Fresh, "fresh", false,
		"at a first deploy, leave Docker Compose's project of this name and its data alone")
	return cmd
}

type deployFlags struct {
	project  session.ProjectFlags
	release  session.ReleaseFlags
	asJSON   bool
	registry string
	request  tugv1.DeployRequest
}

func (d *deployFlags) check() error {
	d.registry = strings.TrimSuffix(d.registry, "/")
	switch {
	case d.asJSON && !d.release.DryRun:
		return cli.Usagef("--json prints the plan of a --dry-run; after a deploy, use `tugctl status --json`")
	case d.request.Adopt && d.request.Fresh:
		return cli.Usagef("choose one of --adopt and --fresh")
	case d.registry != "" && model.Registry(d.registry+"/image") == "":
		return cli.Usagef("--registry %q is not a registry's host with an optional path, such as ghcr.io/team", d.registry)
	}
	return nil
}

func runDeploy(ctx context.Context, s *session.Session, flags *deployFlags) error {
	go compose.Warm()
	// A missing file is reported before a missing cluster.
	name, err := flags.project.Name(ctx)
	if err != nil {
		return err
	}
	return s.WithClient(ctx, func(c *client.Client) error {
		plan, err := s.Deployer(c, flags.release).Deploy(ctx, &flags.project.Files, &flags.request, flags.registry)
		switch {
		case err != nil || !flags.release.DryRun:
			return err
		case flags.asJSON:
			return s.Out.JSON(plan)
		}
		view.DryRun(s.Out, s.Log, name, "a deploy", plan)
		return nil
	})
}
