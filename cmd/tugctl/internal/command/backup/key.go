package backup

import (
	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
)

func keyCommand(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "key",
		Short: "Print the recovery key",
		Long: `Print the key that opens every backup of the cluster, and make it if there is none yet.
It never changes.`,
		Example: `  tugctl backup key > recovery-key.txt`,
		Args:    cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				response, err := client.Call(cmd.Context(), c, c.Repositories.GetRecoveryKey, &tugv1.GetRecoveryKeyRequest{})
				if err != nil {
					return err
				}
				s.Out.Linef("%s", response.RecoveryKey)
				s.Log.Linef("Keep this key somewhere outside the cluster. It opens every backup, and nothing else does.")
				return nil
			})
		},
	}
}

func passwordCommand(s *session.Session) *cobra.Command {
	var flags session.ProjectFlags
	cmd := &cobra.Command{
		Use:   "password",
		Short: "Print a project's repository and its password, for use with restic",
		Long: `Print the repository that holds a project's backups on the first line, and its password on
the second. restic also needs the destination's own keys, which Tug never shows.`,
		Example: `  tugctl backup password -p shop`,
		Args:    cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.WithProject(cmd.Context(), &flags, func(c *client.Client, project string) error {
				response, err := client.Call(cmd.Context(), c, c.Repositories.GetRepositoryPassword,
					&tugv1.GetRepositoryPasswordRequest{Project: project})
				if err != nil {
					return err
				}
				s.Out.Linef("%s", response.Repository)
				s.Out.Linef("%s", response.Password)
				if response.Node != "" {
					s.Log.Linef("The repository is on node %s, in the agent's data folder, which is /var/lib/tug/agent by default.",
						response.Node)
				}
				return nil
			})
		},
	}
	flags.Register(cmd)
	return cmd
}
