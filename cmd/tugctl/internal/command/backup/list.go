package backup

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

func listCommand(s *session.Session) *cobra.Command {
	var (
		flags       session.ProjectFlags
		all, asJSON bool
	)
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List backups, newest first",
		Long: `List a project's backups with their age, size and result, and when each was last
verified. With no file here and no -p, list those of every project, also of
removed ones, and those of the cluster's own state.`,
		Example: `  tugctl backup ls
  tugctl backup ls --all
  tugctl backup ls -p shop --json`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			project, err := flags.NameOrAll(cmd.Context(), all)
			if err != nil {
				return err
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				list, err := client.Call(cmd.Context(), c, c.Backups.ListBackups, &tugv1.ListBackupsRequest{Project: project})
				if err != nil {
					return err
				}
				if asJSON {
					return s.Out.JSON(list)
				}
				printList(s, list, project == "")
				return nil
			})
		},
	}
	flags.Register(cmd)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list every project's backups, and the cluster's own")
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func printList(s *session.Session, list *tugv1.ListBackupsResponse, withProject bool) {
	if len(list.GetBackups()) > 0 {
		printBackups(s.Out, list.GetBackups(), withProject)
	}
	switch destination := list.GetDestination(); {
	case destination == "":
		s.Log.Linef("Backups have no destination yet. Set one with: tugctl backup init DESTINATION")
	case len(list.GetBackups()) == 0:
		s.Log.Linef("No backups yet. They go to %s. To take one now: tugctl backup run", destination)
	default:
		s.Log.Linef("Backups go to %s", destination)
	}
}

// printBackups prints a table, and below it what there is to say of its rows.
func printBackups(out *terminal.Printer, backups []*tugv1.Backup, withProject bool) {
	rows := [][]string{{"PROJECT", "ID", "DATA", "NODE", "TAKEN", "SIZE", "RESULT", "VERIFIED"}}
	for _, b := range backups {
		var size string
		if !describe.IsFailed(b) {
			size = english.Size(b.GetSize())
		}
		rows = append(rows, []string{
			b.GetProject(), b.GetId(), dataName(b), b.GetNode(), describe.Ago(b.GetTakenAt()), size,
			describe.BackupResult(b), describe.Verification(b),
		})
	}
	if !withProject {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	out.Table("", rows)
	printRemarks(out, backups)
}

func dataName(b *tugv1.Backup) string {
	if b.GetProject() == "" {
		return cmp.Or(b.GetName(), "cluster state")
	}
	return b.GetName()
}

// printRemarks says once what holds for several backups of the same data.
func printRemarks(out *terminal.Printer, backups []*tugv1.Backup) {
	type remark struct{ project, name, text string }
	var remarks []remark
	ids := map[remark][]string{}
	for _, b := range backups {
		texts := []string{b.GetRemarks().GetProblem(), b.GetRemarks().GetNote()}
		if problem := b.GetRemarks().GetVerifyProblem(); problem != "" {
			texts = append(texts, "the verification failed: "+problem)
		}
		if obstacle := b.GetRemarks().GetVerifyObstacle(); obstacle != "" {
			texts = append(texts, "the last verification came to no result: "+obstacle)
		}
		for _, text := range slices.DeleteFunc(texts, func(text string) bool { return text == "" }) {
			r := remark{b.GetProject(), dataName(b), text}
			if ids[r] == nil {
				remarks = append(remarks, r)
			}
			ids[r] = append(ids[r], b.GetId())
		}
	}
	if len(remarks) > 0 {
		out.Raw("\n")
	}
	for _, r := range remarks {
		out.Linef("%s (%s): %s", r.name, english.List(ids[r], describe.ShortList), r.text)
	}
}
