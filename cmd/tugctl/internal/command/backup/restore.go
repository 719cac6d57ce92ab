package backup

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
)

func restoreCommand(s *session.Session) *cobra.Command {
	var (
		flags   session.ProjectFlags
		how     session.ReleaseFlags
		request tugv1.RestoreDataRequest
		yes     bool
	)
	cmd := &cobra.Command{
		Use:   "restore [NAME...]",
		Short: "Replace a project's data with a backup",
		Long: `Replace data with its newest good backup, and wait until the project is serving.
It shows what it will replace, and asks first. A NAME is a volume, a data folder,
or a service for all its data. With none, all data that has a backup is restored.

The services run on while a new copy is filled, and stop only for the switch. The
data that is replaced is kept until you delete it, and --from returns to it.
Filling the copy does not count against --timeout.`,
		Example: `  tugctl restore --dry-run
  tugctl restore db
  tugctl restore -p shop --from myi0x3k2    # an ID from "tugctl backup ls"
  tugctl restore db --node app2 --yes       # its own node is lost`,
		Args: dataNames,
		RunE: func(cmd *cobra.Command, names []string) error {
			ctx := cmd.Context()
			if !yes && !how.DryRun && (!terminal.Is(os.Stdin) || !s.Log.IsTerminal()) {
				return cli.Usagef("a restore replaces data, and there is no terminal to ask on; " +
					"see what it would do with --dry-run, and then add --yes")
			}
			// Old copies are listed as NAME@ID, and an ID has no "@".
			if at := strings.LastIndex(request.From, "@"); at >= 0 {
				if at == 0 || at == len(request.From)-1 || len(names) > 0 {
					return cli.Usagef("give --from an ID, or NAME@ID with no other name")
				}
				names, request.From = []string{request.From[:at]}, request.From[at+1:]
			}
			return s.WithProject(ctx, &flags, func(c *client.Client, project string) error {
				request.Project, request.Names = project, names
				confirm := func() bool { return yes || terminal.Confirm(ctx, s.Log, "Replace this data of "+project+"?") }
				plan, err := s.Deployer(c, how).Restore(ctx, &request, confirm)
				if err == nil && how.DryRun {
					view.DryRun(s.Out, s.Log, project, "a restore", plan)
				}
				return err
			})
		},
	}
	flags.Register(cmd)
	how.Register(cmd)
	cmd.Flags().StringVar(&request.From, "from", "", "the `ID` of a backup or an old copy (default: the newest good backup)")
	cmd.Flags().StringVar(&request.Node, "node", "", "restore on this `node` (default: where the data is)")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before replacing data")
	return cmd
}

// dataNames refuses an empty name, which a script's unset variable leaves.
func dataNames(_ *cobra.Command, names []string) error {
	if slices.Contains(names, "") {
		return cli.Usagef("a name is empty; name a volume, a data folder or a service, or give no name for all data")
	}
	return nil
}
