package project

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
)

func statusCommand(s *session.Session) *cobra.Command {
	var (
		flags                     session.ProjectFlags
		all, asJSON, watch, check bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what a project runs, and what is wrong",
		Long: `Show a project's release, its services, routes and certificates, what it waits
for, why any replica is failing, and where its data is. With no file here and
no -p, show every project.

--watch goes on until it is interrupted. A terminal is redrawn; other output gets
the whole status at each change, or with --json one line.

--check shows only what is wrong, and exits with 1 if anything is. It needs no
receiver of alerts.`,
		Example: `  tugctl status
  tugctl status -p shop --json
  tugctl status --all --watch
  tugctl status --all --check`,
		Args:       cli.NoArgs,
		SuggestFor: []string{"ls"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if check && watch {
				return cli.Usagef("--check ends with a verdict, so it cannot go with --watch")
			}
			name, err := flags.NameOrAll(cmd.Context(), all)
			if err != nil {
				return err
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				if check {
					return checkStatus(cmd.Context(), s, c, name, asJSON)
				}
				if watch {
					return watchStatus(cmd.Context(), s, c, name, asJSON)
				}
				return showStatus(cmd.Context(), s, c, name, asJSON)
			})
		},
	}
	flags.Register(cmd)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "show every project")
	session.JSONFlag(cmd, &asJSON)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show each change, until interrupted")
	cmd.Flags().BoolVar(&check, "check", false, "show only what is wrong, and exit with 1 if anything is")
	return cmd
}

// showStatus shows every project if name is empty.
func showStatus(ctx context.Context, s *session.Session, c *client.Client, name string, asJSON bool) error {
	if name != "" {
		project, err := c.Project(ctx, name)
		if err != nil {
			return err
		}
		if asJSON {
			return s.Out.JSON(project)
		}
		view.Status(s.Out, project)
		return showAlerts(ctx, s, c, name)
	}

	list, err := client.Call(ctx, c, c.ListProjects, &tugv1.ListProjectsRequest{})
	if err != nil {
		return err
	}
	if asJSON {
		return s.Out.JSON(list)
	}
	if len(list.GetProjects()) == 0 {
		s.Log.Linef("No projects yet. Run `tugctl deploy` in a folder with a Compose file.")
	}
	view.Statuses(s.Out, list.GetProjects(), list.GetHeld())
	return showAlerts(ctx, s, c, "")
}
