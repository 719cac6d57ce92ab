package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/controller"
	"github.com/tugctl/tug/internal/statedir"
)

const afterRestore = `Restored the state of %s into %s.

Make sure that the cluster's old controllers stay stopped. Then start this one, with its usual flags:
  tugd controller%s --listen HOST:PORT

At the old address, agents and copies of admin.yaml work as they are. At another, restart each
agent with --controller HOST:PORT, and use the new admin.yaml in the data folder.

Whatever the nodes run that is newer than the backup stays until you confirm:
  tugctl controller confirm --dry-run
`

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE | --from DESTINATION",
		Short: "Make a controller's data folder from a backup",
		Long: `Fill an empty data folder, and an empty etcd if it is external. "tugd controller" then
starts from it. FILE is one that "tugctl controller backup" wrote, or - for standard input.

With --from, take the newest backup of the cluster's state from the destination that
"tugctl backup init" was given. Export the same variables as then, and give the same flags.

It asks for the recovery key. A script can pipe the key in, or set TUG_RECOVERY_KEY.`,
		Example: `  tugd restore --from s3:s3.amazonaws.com/acme-backups/tug
  tugd restore tug.backup < recovery-key.txt
  tugd restore tug.backup --etcd-endpoints https://10.0.0.9:2379`,
		PreRunE: readEnvironment,
	}
	var (
		config controller.Config
		from   fromFlags
	)
	dataDir := dataDirFlag(cmd, statedir.Controller)
	flags := cmd.Flags()
	externalEtcdFlags(flags, &config)
	source := from.flagSet()
	flags.AddFlagSet(source)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case from.destination != "" && len(args) > 0:
			return cli.Usagef("name a backup file or give --from, and not both")
		case from.destination == "" && len(args) != 1:
			return cli.Usagef("name one backup file, or a destination with --from")
		case from.destination == "" && from != fromFlags{}:
			return cli.Usagef("--backup, --cacert, --ssh-key and --ssh-known-hosts need --from")
		}
		if err := checkEtcd(config, false); err != nil {
			return err
		}
		if config.DataDir, err = dataDir(); err != nil {
			return err
		}
		var state *stateSource
		if len(args) == 1 {
			state, err = openBackupFile(cmd.Context(), args[0], cmd.ErrOrStderr())
		} else {
			state, err = from.open(cmd.Context(), config.DataDir, cmd.ErrOrStderr())
		}
		if err != nil {
			return err
		}
		defer state.close()
		takenAt, err := controller.Restore(cmd.Context(), config, state)
		if err != nil {
			return fmt.Errorf("%s was not restored: %w%s", state.name, err, state.advice)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), afterRestore, takenAt.Format(time.DateTime+" MST"),
			cli.Line(config.DataDir), cli.Line(givenFlags(flags, source)))
		return err
	}
	return cmd
}

// givenFlags repeats the flags that were set, but for some, for a shell.
func givenFlags(flags, except *pflag.FlagSet) string {
	var words strings.Builder
	flags.Visit(func(flag *pflag.Flag) {
		if except.Lookup(flag.Name) != nil {
			return
		}
		value := flag.Value.String()
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			value = strings.Join(list.GetSlice(), ",")
		}
		fmt.Fprintf(&words, " --%s '%s'", flag.Name, strings.ReplaceAll(value, `'`, `'\''`))
	})
	return words.String()
}

// interruptible stops a long read when its context ends.
type interruptible struct {
	ctx    context.Context
	source io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, errors.New("interrupted")
	}
	return r.source.Read(p)
}
