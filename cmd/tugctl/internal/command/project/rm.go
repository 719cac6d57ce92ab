package project

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/volume"
)

func rmCommand(s *session.Session) *cobra.Command {
	var (
		flags        session.ProjectFlags
		volumes, yes bool
		timeout      time.Duration
	)
	cmd := &cobra.Command{
		Use:   "rm",
		Short: "Remove a project, and keep its data",
		Long: `Remove a project's containers and networks. Its volumes stay for the next deploy, and its logs for
7 days, unless --volumes is given. External volumes and host paths always stay.
So do its backups.`,
		Example: `  tugctl rm
  tugctl rm -p shop --volumes --yes`,
		Args:       cli.NoArgs,
		SuggestFor: []string{"down", "remove", "delete"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, ask := cmd.Context(), volumes && !yes
			if ask && (!terminal.Is(os.Stdin) || !s.Log.IsTerminal()) {
				return cli.Usagef("--volumes deletes data for good, and there is no terminal to ask on; add --yes")
			}
			return s.WithProject(ctx, &flags, func(c *client.Client, name string) error {
				// This also tells a name that never was from a removal that has finished.
				project, err := c.Project(ctx, name)
				if err != nil && volumes && c.HasLogs(ctx, name) {
					project = &tugv1.ProjectStatus{Name: name}
				} else if err != nil {
					return err
				}
				if ask && !confirmDeletion(ctx, s, project) {
					return errors.New("nothing was removed")
				}
				err = remove(ctx, s, c, &tugv1.RemoveProjectRequest{Project: name, Volumes: volumes}, timeout)
				if err == nil && len(project.GetKept()) > 0 {
					err = listOldCopies(ctx, s, c, name)
				}
				return err
			})
		},
	}
	flags.Register(cmd)
	cmd.Flags().BoolVarP(&volumes, "volumes", "v", false, "delete the project's volumes and logs too")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before deleting volumes")
	cli.DurationVar(cmd.Flags(), &timeout, "timeout", session.DefaultTimeout,
		"stop waiting after this long; the removal goes on")
	return cmd
}

func confirmDeletion(ctx context.Context, s *session.Session, project *tugv1.ProjectStatus) bool {
	for _, pin := range project.GetPins() {
		if volume.Deletable(pin) {
			s.Log.Linef("To be deleted: %s", describe.Pin(pin))
		}
	}
	for _, kept := range project.GetKept() {
		s.Log.Linef("To be deleted: old copy %s", describe.Kept(kept))
	}
	return terminal.Confirm(ctx, s.Log, "Remove "+project.GetName()+" and delete its volumes for good?")
}

func remove(
	ctx context.Context, s *session.Session, c *client.Client, request *tugv1.RemoveProjectRequest, timeout time.Duration,
) error {
	name := request.GetProject()
	s.Log.Linef("Removing %s", name)
	last, err := view.FollowWaits(ctx, s.Log, timeout, c.RemoveProject, request)
	kept, code := last.GetKept(), status.Code(err)
	switch {
	case code == codes.OK:
	case code == codes.NotFound:
		// It finished while the connection was down. A project with data would still be known.
		kept = nil
	case last == nil && code == codes.FailedPrecondition:
		return c.Explain(ctx, err)
	case last == nil:
		return fmt.Errorf("%w\nSee `tugctl status -p %s` for whether the removal began", c.Explain(ctx, err), name)
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted; the removal of %s goes on: see `tugctl status -p %[1]s`", name)
	case code == codes.DeadlineExceeded:
		return fmt.Errorf("%s is not gone after %s; its removal goes on, and waits for:\n  %s",
			name, timeout, strings.Join(last.GetWaitingFor(), "\n  "))
	default:
		return fmt.Errorf("%w\nThe removal of %s goes on: see `tugctl status -p %[2]s`", c.Explain(ctx, err), name)
	}
	s.Out.Linef("%s: removed", name)
	for _, pin := range kept {
		s.Out.Linef("  Kept: %s", describe.Pin(pin))
	}
	if slices.ContainsFunc(kept, volume.Deletable) {
		s.Log.Linef("The next deploy uses this data again. To delete the volumes: tugctl rm -p %s --volumes", name)
	}
	return nil
}

// listOldCopies prints the kept copies that a removed project still has.
func listOldCopies(ctx context.Context, s *session.Session, c *client.Client, project string) error {
	// A project that has left nothing is unknown, so asking for its name would fail.
	list, err := client.Call(ctx, c, c.ListVolumes, &tugv1.ListVolumesRequest{})
	stay := slices.DeleteFunc(list.GetKept(), func(k *tugv1.KeptStatus) bool { return k.GetProject() != project })
	for _, k := range stay {
		s.Out.Linef("  Kept: old copy %s", describe.Kept(k.GetCopy()))
	}
	if len(stay) > 0 {
		s.Log.Linef("To delete an old copy: tugctl volume rm -p %s NAME@ID", project)
	}
	return err
}
