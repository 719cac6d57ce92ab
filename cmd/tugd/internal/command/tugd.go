// Package command is the daemon's command line: it turns flags and TUG_* variables
// into a controller, an agent, or both.
package command

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/controller"
	"github.com/tugctl/tug/internal/statedir"
	"github.com/tugctl/tug/nodeagent"
)

// daemon is what the commands start.
type daemon struct {
	log           *slog.Logger
	runController func(context.Context, controller.Config) error
	runAgent      func(context.Context, nodeagent.Config) error
}

// Main runs tugd with the process's arguments, and returns its exit code.
func Main() int {
	go trimAtRest()
	d := &daemon{log: slog.New(slog.NewTextHandler(os.Stderr, nil)), runController: controller.Run, runAgent: runWithResolver}
	return cli.Run(d.command())
}

// Root returns the commands for their help. They cannot be run.
func Root() *cobra.Command { return new(daemon).command() }

func (d *daemon) command() *cobra.Command {
	root := &cobra.Command{
		Use:   "tugd",
		Short: "Run a Tug controller, a node's agent, or both",
		Long: `Run a Tug controller, a node's agent, or both. Stopping it leaves containers running.

Every flag can also be set as a variable: --data-dir is TUG_DATA_DIR. A flag wins
over its variable, and commas separate the values of a repeatable one.`,
		Example: `  tugd dev                                      # try Tug on this machine
  tugd controller --listen 10.0.0.1:7443        # on the first server
  tugd agent --join TOKEN --address 10.0.0.2    # on each node`,
	}
	for _, cmd := range []*cobra.Command{
		d.withLogAndMetrics(d.devCommand()),
		d.withLogAndMetrics(d.controllerCommand()),
		d.withLogAndMetrics(d.agentCommand()),
		recoverCommand(),
	} {
		cmd.Args, cmd.PreRunE = cli.NoArgs, readEnvironment
		root.AddCommand(cmd)
	}
	root.AddCommand(ingressCommand(), resolverCommand(), restoreCommand(), versionCommand(), cli.CompletionCommand("tugd"))
	root.AddCommand(pauseCommand(), wireGuardCommand())
	return root
}

func variableFor(flag string) string {
	return "TUG_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// readEnvironment sets each flag that was not given from its variable, unless that is empty.
func readEnvironment(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		variable := variableFor(flag.Name)
		value := strings.TrimSpace(os.Getenv(variable))
		if err != nil || flag.Changed || value == "" {
			return
		}
		if err = cmd.Flags().Set(flag.Name, value); err != nil {
			err = cli.Usagef("%s: %w", variable, cli.FlagError(err))
		}
	})
	return err
}

// dataDirFlag registers --data-dir. The function returns its absolute path once
// the flags are parsed.
func dataDirFlag(cmd *cobra.Command, folder string) func() (string, error) {
	var fallback string
	if state, err := statedir.Own(); err == nil {
		fallback = filepath.Join(state, folder)
	}
	dir := cmd.Flags().String("data-dir", fallback, "the `folder` for its keys and state")
	return func() (string, error) {
		if *dir == "" {
			return "", cli.Usagef("name a folder with --data-dir")
		}
		return filepath.Abs(*dir)
	}
}
