package job

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

func listCommand(s *session.Session) *cobra.Command {
	var (
		flags  session.ProjectFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:     "ls [JOB]",
		Aliases: []string{"list"},
		Short:   "List jobs with their next times and their results",
		Long: `List a project's jobs, each with its next time and its last result. With a JOB,
also list its runs, newest first, and the times that were missed or skipped.
Times are in the job's own time zone.`,
		Example: `  tugctl job ls
  tugctl job ls -p shop nightly
  tugctl job ls --json`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.WithProject(cmd.Context(), &flags, func(c *client.Client, project string) error {
				request := &tugv1.ListJobsRequest{Project: project, Job: cmp.Or(args...)}
				list, err := client.Call(cmd.Context(), c, c.Jobs.ListJobs, request)
				switch {
				case err != nil:
					return err
				case asJSON:
					return s.Out.JSON(list)
				case len(list.GetJobs()) == 0:
					s.Log.Linef("%s has no jobs. Add one under the top-level key jobs of its Compose file.", project)
					return nil
				}
				view.Jobs(s.Out, "", list.GetJobs())
				if request.Job != "" {
					printRuns(s.Out, list.GetJobs()[0])
				} else {
					printFailures(s.Out, project, list.GetJobs())
				}
				return nil
			})
		},
	}
	flags.Register(cmd)
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func printRuns(out *terminal.Printer, job *tugv1.JobStatus) {
	if len(job.GetRuns()) == 0 {
		return
	}
	rows := [][]string{{"RUN", "DUE", "STARTED", "TOOK", "NODE", "RESULT", "WHY"}}
	for _, run := range job.GetRuns() {
		due, started := describe.RunTimes(job.GetTriggers(), run)
		rows = append(rows, []string{
			run.GetId(), cmp.Or(due, "asked by "+run.GetAuthor()), started, describe.RunDuration(run), run.GetNode(),
			describe.RunState(run), describe.RunReason(run),
		})
	}
	out.Raw("\n")
	out.Table("", rows)
}

// printFailures names each failure that no success has followed, which a later skipped time would hide in the table.
func printFailures(out *terminal.Printer, project string, jobs []*tugv1.JobStatus) {
	separator := "\n"
	for _, job := range jobs {
		if run := job.GetFailure(); run != nil {
			out.Raw(separator)
			out.Linef("%s; see %s", outcome(run), command("ls", project, job.GetName()))
			separator = ""
		}
	}
}

// outcome says how a run has ended.
func outcome(run *tugv1.JobRun) string {
	if reason := describe.RunReason(run); reason != "" {
		return runName(run) + " did not succeed: " + reason
	}
	return runName(run) + ": " + describe.RunState(run)
}
