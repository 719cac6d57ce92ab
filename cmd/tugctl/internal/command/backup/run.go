package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

func runCommand(s *session.Session) *cobra.Command {
	var (
		flags  session.ProjectFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "run [NAME...]",
		Short: "Back a project's data up now",
		Long: `Back up data and the cluster's state, and wait until that is done. A NAME is
a volume, a data folder, or a service for all its data. With none, all of the
project's data is backed up. It joins a backup that is under way.

It exits with 1 if any backup fails. The backups go on if tugctl is interrupted.`,
		Example: `  tugctl backup run
  tugctl backup run -p shop db && tugctl deploy`,
		Args: dataNames,
		RunE: func(cmd *cobra.Command, names []string) error {
			return s.WithProject(cmd.Context(), &flags, func(c *client.Client, project string) error {
				request := &tugv1.RunBackupRequest{Project: project, Names: names}
				return task{
					noun: "backup", project: project, asJSON: asJSON, failed: describe.IsFailed,
					call: func(w client.BackupWatcher) (*tugv1.BackupNews, error) {
						return c.RunBackup(cmd.Context(), request, w)
					},
				}.run(cmd.Context(), s)
			})
		},
	}
	flags.Register(cmd)
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func verifyCommand(s *session.Session) *cobra.Command {
	var (
		flags  session.ProjectFlags
		from   string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "verify [NAME...]",
		Short: "Test backups by restoring them into scratch copies",
		Long: `Restore backups into scratch copies, and wait for the result. A database is
started on its copy, cut off from everything else. The copies are then deleted,
and nothing that runs is touched. NAME is as for "tugctl backup run".

It exits with 1 unless every backup passes.`,
		Example: `  tugctl backup verify
  tugctl backup verify -p shop db --from myi0x3k2`,
		Args: dataNames,
		RunE: func(cmd *cobra.Command, names []string) error {
			return s.WithProject(cmd.Context(), &flags, func(c *client.Client, project string) error {
				request := &tugv1.VerifyBackupRequest{Project: project, Names: names, From: from}
				return task{
					noun: "verification", project: project, asJSON: asJSON,
					failed: func(b *tugv1.Backup) bool {
						return b.GetRemarks().GetVerifyProblem() != "" || b.GetRemarks().GetVerifyObstacle() != ""
					},
					call: func(w client.BackupWatcher) (*tugv1.BackupNews, error) {
						return c.VerifyBackup(cmd.Context(), request, w)
					},
				}.run(cmd.Context(), s)
			})
		},
	}
	flags.Register(cmd)
	cmd.Flags().StringVar(&from, "from", "", "the `ID` of a backup (default: the newest)")
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

// task is a backup or a verification that a command waits for.
type task struct {
	noun, project string
	asJSON        bool
	call          func(client.BackupWatcher) (*tugv1.BackupNews, error)
	// failed reports whether the task has failed for one of its backups.
	failed func(*tugv1.Backup) bool
}

func (t task) run(ctx context.Context, s *session.Session) error {
	last, err := t.follow(s)
	list := "`tugctl backup ls -p " + t.project + "`"
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted; if the %s has begun, it goes on: see %s", t.noun, list)
	case last != nil:
		return fmt.Errorf("%w\nThe outcome of the %s is unknown: see %s", err, t.noun, list)
	default:
		return err
	}
	if t.asJSON {
		err = s.Out.JSON(last)
	} else if len(last.GetBackups()) > 0 {
		printBackups(s.Out, last.GetBackups(), false)
	}
	if problems := last.GetProblems(); len(problems) > 0 || slices.ContainsFunc(last.GetBackups(), t.failed) {
		summary := fmt.Sprintf("the %s of %s failed", t.noun, t.project)
		return errors.New(strings.Join(append([]string{summary}, problems...), "\n  "))
	}
	return err
}

// follow shows what the task waits for, and each notice once.
func (t task) follow(s *session.Session) (*tugv1.BackupNews, error) {
	display := terminal.NewProgress(s.Log)
	defer display.Stop()
	var shown []string
	return t.call(client.BackupWatcher{
		Patience: session.DefaultTimeout,
		News: func(news *tugv1.BackupNews) {
			isShown := func(notice string) bool { return slices.Contains(shown, notice) }
			if notices := slices.DeleteFunc(slices.Clone(news.GetNotices()), isShown); len(notices) > 0 {
				display.Show(nil, nil)
				s.Log.Notes(notices)
				shown = append(shown, notices...)
			}
			display.Show(nil, news.GetWaitingFor())
		},
		Lost: func() { display.Show(nil, []string{view.ControllerLost}) },
	})
}
