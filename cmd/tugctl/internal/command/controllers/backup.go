package controllers

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/internal/client"
)

func backupCommand(s *session.Session) *cobra.Command {
	var (
		path        string
		force       bool
		unencrypted bool
	)
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Save the cluster's state, keys, files and images",
		Long: `Write one file from which "tugd restore" can make a new controller. It holds the
cluster's keys and every secret, encrypted with the recovery key that "tugctl backup key"
prints. It does not hold the data in volumes.`,
		Example: `  tugctl controller backup
  tugctl controller backup --unencrypted -o - | gpg -e -r ops > tug.backup.gpg`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path := cmp.Or(path, time.Now().UTC().Format("tug-20060102-150405.backup"))
			if path == "-" && s.Out.IsTerminal() {
				return cli.Usagef("a backup holds every secret, and is not written to a terminal; " +
					"redirect it, or name a file with -o")
			}
			var size int64
			download := func(to io.Writer) error {
				return s.WithClient(cmd.Context(), func(c *client.Client) (err error) {
					if unencrypted {
						size, err = c.DownloadBackup(cmd.Context(), to, s.Log.Notes)
					} else {
						size, err = c.DownloadEncryptedBackup(cmd.Context(), to, s.Log.Notes)
					}
					return err
				})
			}
			if path == "-" {
				if err := download(s.Out); err != nil {
					return err
				}
			} else {
				if err := writeWhole(path, force, download); err != nil {
					return err
				}
				s.Out.Linef("%s", path)
			}
			warning := "Only the recovery key opens the backup."
			if unencrypted {
				warning = "The backup holds every secret and key of the cluster, unencrypted: " +
					"guard it as you would root on every node."
			}
			s.Log.Linef("Backed up %s. %s", units.HumanSize(float64(size)), warning)
			return nil
		},
	}
	cmd.Flags().StringVarP(&path, "output", "o", "",
		"the `file` to write, or - for standard output (default: tug-DATE-TIME.backup)")
	cmd.Flags().BoolVar(&force, "force", false, "replace the file if it exists")
	cmd.Flags().BoolVar(&unencrypted, "unencrypted", false, "leave every secret and key readable in the file")
	return cmd
}

// writeWhole makes a file that only its owner can read, and that appears complete or not at all.
func writeWhole(path string, replace bool, write func(io.Writer) error) error {
	if err := checkTarget(path, replace); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".tug-backup-*")
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write %s: %w", path, failure.Err)
	} else if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := cmp.Or(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	// A link never replaces a file that has appeared meanwhile, but not every file system has links.
	if replace || os.Link(file.Name(), path) != nil {
		if err := checkTarget(path, replace); err != nil {
			return err
		}
		if err := os.Rename(file.Name(), path); err != nil {
			return err
		}
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // Not every system can.
		dir.Close()
	}
	return nil
}

func checkTarget(path string, replace bool) error {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file; name one with -o, or use -o - for standard output", path)
	case !replace:
		return fmt.Errorf("%s exists; name another file with -o, or add --force to replace it", path)
	}
	return nil
}
