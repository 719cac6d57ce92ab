package backup

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/destination"
)

// initLimit is longer than the controller waits for the destination and for the first backup.
const initLimit = 10 * time.Minute

func initCommand(s *session.Session) *cobra.Command {
	var files destination.Files
	cmd := &cobra.Command{
		Use:   "init DESTINATION",
		Short: "Choose where backups go, and print the recovery key",
		Long: `Start backing up every project's data, and the cluster's own state. DESTINATION is a
repository as restic writes it, or node:NODE for a folder on one of the cluster's nodes.

The variables that restic needs for it, such as AWS_ACCESS_KEY_ID, are read from this shell
and stored in the cluster. Run it again to change them, or to change the destination.

The recovery key is the only thing on standard output. It is made once, and never replaced.`,
		Example: `  tugctl backup init s3:s3.amazonaws.com/acme-backups/tug > recovery-key.txt
  tugctl backup init sftp:tug@nas.example.com:/backups --ssh-key id_backup --ssh-known-hosts known_hosts
  tugctl backup init node:app2`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return cli.Usagef("name one destination, such as s3:s3.amazonaws.com/BUCKET or node:NODE")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := destination.Load(args[0], os.Environ(), files)
			if err != nil {
				return cli.Usagef("%w", err)
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				name := destination.String(to)
				s.Log.Linef("Trying %s, and backing up the cluster's state there.", name)
				response, err := client.CallWithin(cmd.Context(), initLimit, c, c.Repositories.InitBackups,
					&tugv1.InitBackupsRequest{Destination: to})
				if err != nil {
					return err
				}
				if response.KeyExisted {
					s.Log.Linef("Backups now go to %s. The recovery key is the same as before:", name)
				} else {
					s.Log.Linef("Backups now go to %s. This is the recovery key:", name)
				}
				s.Out.Linef("%s", response.RecoveryKey)
				s.Log.Linef("Keep both the key and access to the destination, somewhere outside the cluster.")
				s.Log.Linef("Together they rebuild everything. Without the key, nobody can open a backup.")
				s.Log.Notes(response.Notices)
				return nil
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&files.CACertificate, "cacert", "", "a `file` with the CA certificate of the destination's server")
	flags.StringVar(&files.SSHKey, "ssh-key", "", "for SFTP, a `file` with a private key that has no passphrase")
	flags.StringVar(&files.SSHKnownHosts, "ssh-known-hosts", "", "for SFTP, a `file` with the server's keys, as ssh-keyscan prints them")
	return cmd
}
