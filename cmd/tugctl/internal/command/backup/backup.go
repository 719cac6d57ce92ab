// Package backup has the commands under `tugctl backup`, and `tugctl restore`.
package backup

import (
	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/tugctl/internal/session"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{backupCommand(s), restoreCommand(s)}
}

func backupCommand(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Set up, take, list and verify backups of projects' data",
		Example: `  tugctl backup init s3:s3.amazonaws.com/acme-backups
  tugctl backup ls`,
	}
	for _, subcommand := range subcommands {
		cmd.AddCommand(subcommand(s))
	}
	return cmd
}

var subcommands = []func(*session.Session) *cobra.Command{
	initCommand, keyCommand, runCommand, listCommand, verifyCommand, passwordCommand,
}
