package volumes

import (
	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
)

func volumeMoveCommand(s *session.Session) *cobra.Command {
	var (
		request tugv1.MoveVolumeRequest
		how     session.ReleaseFlags
	)
	cmd := &cobra.Command{
		Use:     "move NAME NODE",
		Aliases: []string{"mv"},
		Short:   "Move data to another node, with the services that mount it",
		Long: `Copy data to another node while its services run. They then stop, the rest is
copied and checked, and they start on the new node. Their other data goes along.
The old copy is kept until you delete it.

NAME is as "tugctl volume ls" shows it, or a volume's key in the file. The first
copy takes as long as it needs, and does not count against --timeout.`,
		Example: `  tugctl volume move tug_shop_db app2 --dry-run
  tugctl volume move -p shop db app2
  tugctl volume move -p shop ./uploads app3 --from app1`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 || args[0] == "" || args[1] == "" {
				return cli.Usagef("name the data and its new node; `tugctl volume ls` and `tugctl node ls` list them")
			}
			request.Name, request.To = args[0], args[1]
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				plan, err := s.Deployer(c, how).MoveVolume(cmd.Context(), &request)
				if err == nil && how.DryRun {
					view.DryRun(s.Out, s.Log, plan.GetRelease().GetProject(), "a move", plan)
				}
				return err
			})
		},
	}
	cmd.Flags().StringVarP(&request.Project, "project-name", "p", "", "the `project`, if several have data of that name")
	cmd.Flags().StringVar(&request.From, "from", "", "the `node` that has it, if several have data of that name")
	how.Register(cmd)
	return cmd
}
