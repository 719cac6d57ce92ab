package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/logs"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

// lastOutput is how long output may still arrive from a run whose node has not seen it exit.
const lastOutput = 3 * time.Second

func runCommand(s *session.Session) *cobra.Command {
	var (
		flags          session.ProjectFlags
		detach, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "run JOB",
		Short: "Run a job now, and print its output",
		Long: `Run a job as the current release defines it, print its output, and wait for its
end. If the job is running already, the new run waits for its turn.

The exit code is that of the job's command, or 1 if the run ended in another way.
The run goes on if tugctl is interrupted or loses its connection.
With --json it prints the run's record in place of its output.`,
		Example: `  tugctl job run nightly
  tugctl job run -p shop --detach reindex`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return s.WithProject(ctx, &flags, func(c *client.Client, project string) error {
				run, err := c.RunJob(ctx, project, args[0])
				switch {
				case err != nil:
					return err
				case detach && asJSON:
					return s.Out.JSON(run)
				case detach:
					s.Out.Linef("Accepted: %s. Follow it with %s.", runName(run), command("logs -f", project, args[0]+" "+run.GetId()))
					return nil
				}
				w := waiter{s: s, c: c, project: project}
				if run, err = w.await(ctx, run, !asJSON); err != nil {
					return fmt.Errorf("%w\nThe %s goes on: see %s, or end it with %s", err, runName(run),
						command("ls", project, args[0]), command("stop", project, args[0]+" "+run.GetId()))
				}
				if asJSON {
					if err := s.Out.JSON(run); err != nil {
						return err
					}
				}
				return w.verdict(run)
			})
		},
	}
	flags.Register(cmd)
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "return once the run is accepted")
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

// waiter follows the runs of one project.
type waiter struct {
	s       *session.Session
	c       *client.Client
	project string
}

// await returns a run once it has ended. Output that cannot be read is noted, and changes no result.
func (w waiter) await(ctx context.Context, run *tugv1.JobRun, withOutput bool) (*tugv1.JobRun, error) {
	var told string
	run, err := w.c.AwaitRun(ctx, w.project, run, client.RunWatcher{Patience: session.DefaultTimeout, Until: func(run *tugv1.JobRun) bool {
		if run.GetState() == tugv1.JobRunState_JOB_RUN_STATE_WAITING && run.GetReason() != told {
			told = run.GetReason()
			w.s.Log.Linef("Waiting: %s", told)
		}
		return withOutput && client.WasLaunched(run)
	}})
	if err != nil || !withOutput || !client.WasLaunched(run) {
		return run, err
	}
	w.s.Log.Linef("Started %s on %s", runName(run), run.GetNode())

	printing, stopPrinting := context.WithCancel(ctx)
	defer stopPrinting()
	request, printed := outputOf(w.project, run, true), make(chan error)
	go func() { printed <- logs.Print(printing, w.s, w.c, request, logs.Format{}) }()
	run, err = w.c.AwaitRun(ctx, w.project, run, client.RunWatcher{Patience: session.DefaultTimeout})
	if run.ExitCode == nil {
		defer time.AfterFunc(lastOutput, stopPrinting).Stop()
	}
	if problem := <-printed; problem != nil && err == nil {
		w.s.Log.Notes([]string{fmt.Sprintf("the output may be incomplete (%v); read it again with %s",
			problem, command("logs", w.project, run.GetJob()+" "+run.GetId()))})
	}
	return run, err
}

// verdict returns the error that gives tugctl the exit code of a run that has ended.
func (w waiter) verdict(run *tugv1.JobRun) error {
	switch code := run.GetExitCode(); {
	case run.GetState() == tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED:
		w.s.Log.Linef("The %s succeeded in %s", runName(run), describe.RunDuration(run))
		return nil
	case run.GetState() == tugv1.JobRunState_JOB_RUN_STATE_FAILED && code > 0 && code < 256:
		w.s.Log.Linef("tugctl: %s", outcome(run))
		return cli.Exit(code)
	}
	return errors.New(outcome(run))
}
