package job

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

func stopCommand(s *session.Session) *cobra.Command {
	var (
		flags  session.ProjectFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "stop JOB [RUN]",
		Short: "Stop a job's run",
		Long: `Stop the run with the ID RUN, or else the one that is under way or first in line,
and wait until it has ended. Its container gets its stop signal and grace period.
The job's schedules go on; "tugctl stop JOB" suspends them.`,
		Example: `  tugctl job stop nightly`,
		Args:    arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return s.WithProject(ctx, &flags, func(c *client.Client, project string) error {
				job, err := c.Job(ctx, project, args[0])
				run := client.CurrentRun(job)
				if err == nil && len(args) > 1 {
					run, err = findRun(project, job, args[1])
				}
				if err != nil {
					return err
				}
				if run == nil {
					return fmt.Errorf("%s has no run under way", args[0])
				}
				request := &tugv1.StopJobRunRequest{Project: project, Job: args[0], Run: run.GetId()}
				response, err := client.Call(ctx, c, c.Jobs.StopJobRun, request)
				if err != nil {
					return err
				}
				if run = response.GetRun(); !client.HasEnded(run) {
					s.Log.Linef("Stopping %s on %s", runName(run), run.GetNode())
				}
				if run, err = c.AwaitRun(ctx, project, run, client.RunWatcher{Patience: session.DefaultTimeout}); err != nil {
					return fmt.Errorf("%w\nThe %s has been told to stop: see %s", err, runName(run), command("ls", project, args[0]))
				}
				if asJSON {
					return s.Out.JSON(run)
				}
				s.Out.Linef("%s: %s", runName(run), describe.RunState(run))
				return nil
			})
		},
	}
	flags.Register(cmd)
	session.JSONFlag(cmd, &asJSON)
	return cmd
}
