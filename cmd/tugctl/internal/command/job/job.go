// Package job has the commands under `tugctl job`.
package job

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	cmd := &cobra.Command{
		Use:   "job",
		Short: "List, run and stop the jobs of a project, and read their output",
		Example: `  tugctl job ls
  tugctl job run nightly
  tugctl job logs nightly`,
	}
	cmd.AddCommand(listCommand(s), runCommand(s), logsCommand(s), stopCommand(s))
	return []*cobra.Command{cmd}
}

// arguments checks that a command has from least to most arguments, of which the first is a job.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least || slices.Contains(args, ""):
			return cli.Usagef("name a job; `tugctl job ls` lists them")
		case len(args) > most:
			return cli.Usagef("there are too many arguments; write: tugctl job %s", cmd.Use)
		}
		return nil
	}
}

// findRun returns the job's run that has an ID.
func findRun(project string, job *tugv1.JobStatus, id string) (*tugv1.JobRun, error) {
	for _, run := range job.GetRuns() {
		if run.GetId() == id {
			return run, nil
		}
	}
	return nil, fmt.Errorf("%s has no run %q; %s lists those that are kept", job.GetName(), id, command("ls", project, job.GetName()))
}

// command spells a subcommand for a hint.
func command(verb, project, args string) string {
	return fmt.Sprintf("`tugctl job %s -p %s %s`", verb, project, args)
}

func runName(run *tugv1.JobRun) string { return fmt.Sprintf("run %s of %s", run.GetId(), run.GetJob()) }
