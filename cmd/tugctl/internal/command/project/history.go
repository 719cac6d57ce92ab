package project

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

func historyCommand(s *session.Session) *cobra.Command {
	var (
		flags  session.ProjectFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "history",
		Short: "List a project's releases, newest first",
		Long: `List a project's releases, newest first, with who deployed which git commit, and the message of deploy -m.

A commit ends in "-dirty" if a tracked file differed from it. A deploy of a new commit
that changes nothing makes no release, and is listed as "unchanged".`,
		Example: `  tugctl history
  tugctl history -p shop --json | jq '.releases[0].images'`,
		Args:       cli.NoArgs,
		SuggestFor: []string{"releases"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			return s.WithProject(ctx, &flags, func(c *client.Client, name string) error {
				list, err := client.Call(ctx, c, c.ListReleases, &tugv1.ListReleasesRequest{Project: name})
				if err != nil {
					return err
				}
				if asJSON {
					return s.Out.JSON(list)
				}
				s.Out.Table("", historyRows(list.GetReleases()))
				return nil
			})
		},
	}
	flags.Register(cmd)
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func historyRows(releases []*tugv1.Release) [][]string {
	rows := [][]string{{"RELEASE", "STATE", "STARTED", "BY", "COMMIT", "CHANGED", "NOTE"}}
	for _, r := range releases {
		number := fmt.Sprint(r.GetNumber())
		for _, again := range slices.Backward(r.GetUnchangedDeploys()) {
			rows = append(rows, []string{
				number, "unchanged", describe.LocalTime(again.GetTime()), again.GetAuthor(),
				describe.Commit(again.GetRevision()), "", describe.Headline(again.GetRevision()),
			})
		}
		rows = append(rows, []string{
			number, describe.Enum(r.GetState()), describe.LocalTime(r.GetCreatedAt()), r.GetAuthor(),
			describe.Commit(r.GetRevision()), english.List(r.GetChanged(), describe.ShortList), releaseNote(r),
		})
	}
	return rows
}

func releaseNote(r *tugv1.Release) string {
	var parts []string
	if headline := describe.Headline(r.GetRevision()); headline != "" {
		parts = append(parts, headline)
	}
	if r.GetRollbackTo() != 0 {
		parts = append(parts, fmt.Sprintf("rollback to %d", r.GetRollbackTo()))
	}
	if what := describe.Adjustment(r); what != "" {
		parts = append(parts, what)
	} else if what := describe.DataChanges(r.GetData()); what != "" {
		parts = append(parts, "deploy, and "+what)
	}
	if names := r.GetNewSecrets(); len(names) > 0 {
		parts = append(parts, "changed secret "+english.List(names, describe.ShortList))
	}
	if r.GetRolledBackBy() != 0 {
		parts = append(parts, fmt.Sprintf("rolled back by %d", r.GetRolledBackBy()))
	}
	if cause, _, _ := strings.Cut(r.GetFailure().GetDiagnosis().GetMessage(), "\n"); cause != "" {
		if service := r.GetFailure().GetService(); service != "" {
			cause = service + ": " + cause
		}
		parts = append(parts, cause)
	}
	return strings.Join(parts, "; ")
}
