package job

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/tugctl/internal/logs"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

func logsCommand(s *session.Session) *cobra.Command {
	var (
		flags              session.ProjectFlags
		follow, timestamps bool
	)
	cmd := &cobra.Command{
		Use:   "logs JOB [RUN]",
		Short: "Print the output of a job's run",
		Long: `Print the output of one run of a job: the one with the ID RUN, or else the last
to have started. "tugctl job ls JOB" lists the IDs, and "tugctl logs JOB" prints
all the runs that are kept.`,
		Example: `  tugctl job logs nightly
  tugctl job logs -p shop -f nightly myi0x3k2`,
		Args: arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.WithProject(cmd.Context(), &flags, func(c *client.Client, project string) error {
				job, err := c.Job(cmd.Context(), project, args[0])
				if err != nil {
					return err
				}
				run, err := runToRead(project, job, args[1:])
				if err != nil {
					return err
				}
				if !client.WasLaunched(run) && (client.HasEnded(run) || !follow) {
					return fmt.Errorf("%s has not started, so it has no output: %s", runName(run), describe.RunReason(run))
				}
				s.Log.Linef("%s", outcome(run))
				return logs.Print(cmd.Context(), s, c, outputOf(project, run, follow), logs.Format{Timestamps: timestamps})
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the run ends")
	cmd.Flags().BoolVarP(&timestamps, "timestamps", "t", false, "show when each line was written")
	flags.Register(cmd)
	return cmd
}

// runToRead takes the ID that the user has given, if any.
func runToRead(project string, job *tugv1.JobStatus, id []string) (*tugv1.JobRun, error) {
	if len(id) > 0 {
		return findRun(project, job, id[0])
	}
	if at := slices.IndexFunc(job.GetRuns(), client.WasLaunched); at >= 0 {
		return job.GetRuns()[at], nil
	}
	if run := client.CurrentRun(job); run != nil {
		return run, nil
	}
	return nil, fmt.Errorf("%s has no run that has started; %s starts one", job.GetName(), command("run", project, job.GetName()))
}

func outputOf(project string, run *tugv1.JobRun, follow bool) *tugv1.LogsRequest {
	return &tugv1.LogsRequest{
		Project: project, Services: []string{run.GetJob()}, Run: run.GetId(), Options: &tugv1.LogsOptions{Follow: follow},
	}
}
