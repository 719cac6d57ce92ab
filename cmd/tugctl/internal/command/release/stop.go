package release

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	"github.com/tugctl/tug/internal/client"
)

func stopCommand(s *session.Session) *cobra.Command {
	return withStopAction(s, (*client.Client).Stop, "stopped", &cobra.Command{
		Use:   "stop [SERVICE...]",
		Short: "Stop services, and keep their data and routes",
		Long: `Drain and remove the containers of the named services, or of all, dependents
first. Volumes, nodes, addresses and routes stay, and the routes answer 503.
A stopped job follows no schedule.

A service stays stopped until "tugctl start", or a deploy that includes it.`,
		Example: `  tugctl stop worker
  tugctl stop -p shop`,
		SuggestFor: []string{"pause"},
	})
}

func startCommand(s *session.Session) *cobra.Command {
	return withStopAction(s, (*client.Client).Start, "in service:", &cobra.Command{
		Use:   "start [SERVICE...]",
		Short: "Start stopped services, and wait until they serve",
		Long: `Start the named services and what they depend on, or all, with the counts, nodes
and images that they had. The file is not deployed, and no job runs.`,
		Example: `  tugctl start worker
  tugctl start -p shop`,
		SuggestFor: []string{"unpause"},
	})
}

// stopAction is the client's Stop or Start.
type stopAction func(c *client.Client, ctx context.Context, project string, services []string, w client.Waiter) ([]string, error)

func withStopAction(s *session.Session, act stopAction, did string, cmd *cobra.Command) *cobra.Command {
	var (
		flags  session.ProjectFlags
		waiter client.Waiter
	)
	cmd.RunE = func(cmd *cobra.Command, services []string) error {
		return s.WithProject(cmd.Context(), &flags, func(c *client.Client, name string) error {
			display := terminal.NewProgress(s.Log)
			waiter.Waiting = func(lines []string) { display.Show(nil, lines) }
			waiter.Lost = func() { display.Show(nil, []string{view.ControllerLost}) }
			covered, err := act(c, cmd.Context(), name, services, waiter)
			display.Stop()
			if err == nil {
				s.Out.Linef("%s: %s %s", name, did, strings.Join(covered, ", "))
			}
			return err
		})
	}
	flags.Register(cmd)
	cli.DurationVar(cmd.Flags(), &waiter.Timeout, "timeout", session.DefaultTimeout, "stop waiting after this long; the work goes on")
	return cmd
}
