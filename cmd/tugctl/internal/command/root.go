// Package command puts tugctl together from the commands in its subpackages, one package for each subject.
package command

import (
	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/alert"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/backup"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/controllers"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/credential"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/dns"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/doctor"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/exec"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/job"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/node"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/project"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/registry"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/release"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/secret"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/stats"
	"github.com/tugctl/tug/cmd/tugctl/internal/command/volumes"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
)

// subjects lists the packages that have commands. A command goes in the package of its subject, and is named in
// that package's Commands, or under its parent command. A new subject gets a package, and a line here.
var subjects = []func(*session.Session) []*cobra.Command{
	release.Commands,
	project.Commands,
	stats.Commands,
	exec.Commands,
	job.Commands,
	secret.Commands,
	registry.Commands,
	dns.Commands,
	alert.Commands,
	volumes.Commands,
	backup.Commands,
	node.Commands,
	controllers.Commands,
	credential.Commands,
	doctor.Commands,
}

// Main runs tugctl with the process's arguments, and returns its exit code.
func Main() int { return cli.Run(Root()) }

// Root returns the root of all commands.
func Root() *cobra.Command { return newRoot(session.New()) }

func newRoot(s *session.Session) *cobra.Command {
	root := &cobra.Command{
		Use:   "tugctl",
		Short: "Run Compose files on a Tug cluster",
		Example: `  tugctl deploy           # the Compose file in this folder
  tugctl status
  tugctl logs -f web`,
		PersistentPreRunE:  session.CheckFlags,
		PersistentPostRunE: func(*cobra.Command, []string) error { return s.Out.Err() },
	}
	root.PersistentFlags().StringVar(&s.Selector.File, "config", "",
		"the credential `file` (default: $TUG_CONFIG or $TUG_CREDENTIAL, else the context in use, "+
			"else this machine's admin.yaml)")
	root.PersistentFlags().StringVar(&s.Selector.Context, "context", "",
		"use the credential saved under this `name` (default: $TUG_CONTEXT)")
	for _, commands := range subjects {
		root.AddCommand(commands(s)...)
	}
	root.AddCommand(cli.CompletionCommand("tugctl"))
	completeNames(s, root)
	return root
}
