package secret

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/manifest/compose"
)

var (
	errValueAsArgument = cli.Usagef("a value on the command line would stay in your shell's history; " +
		"give the name alone, and type the value at the prompt or pipe it in")
	composeFileName = regexp.MustCompile(`^(docker-)?compose(\..*)?\.ya?ml$`)
)

// storeFlags belong to the commands that store secrets.
type storeFlags struct {
	ttl     *durationpb.Duration
	project session.ProjectFlags
	release session.ReleaseFlags
}

// register names the Compose file's flag in full, since these commands read another file too.
func (f *storeFlags) register(cmd *cobra.Command) {
	var usual cobra.Command
	f.project.Register(&usual)
	f.release.Register(&usual)
	file := usual.Flags().Lookup("file")
	file.Name, file.Usage = "compose-file", "the Compose `file` that names the project (default: the one in this folder)"
	usual.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "dry-run" {
			cmd.Flags().AddFlag(flag)
		}
	})
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if slices.Contains(f.project.Options.Files, "-") {
			return cli.Usagef("-f: standard input is for the secrets here; name the project with -p")
		}
		return usual.PreRunE(cmd, args)
	}
}

const ttlUsage = "store for a preview; if it is not deployed within this long, its secrets are removed"

func secretSetCommand(s *session.Session) *cobra.Command {
	var (
		flags storeFlags
		path  string
		raw   bool
	)
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Store a secret, and replace the services that use it",
		Long: `Store a secret from standard input, a file, or a prompt. The value is kept byte
for byte, except that a single line of text loses its newline and byte-order mark.

If the project runs with another value, this starts a release that replaces the
secret's users, and waits for it as deploy does.`,
		Example: `  tugctl secret set DB_PASSWORD
  openssl rand -hex 32 | tugctl secret set SESSION_KEY -p shop
  tugctl secret set site-key --file privkey.pem`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 1 || len(args) == 1 && strings.Contains(args[0], "="):
				return errValueAsArgument
			case len(args) == 1 && strings.HasPrefix(args[0], compose.SettingPrefix):
				return cli.Usagef("a variable that starts with %s is a setting, which no secret can stand in for; "+
					"choose another name", compose.SettingPrefix)
			case composeFileName.MatchString(filepath.Base(path)):
				return cli.Usagef("--file names the value here; " +
					"choose the project with -f, or pipe this file in if it is the value")
			}
			return oneSecretName(cmd, args)
		},
		SuggestFor: []string{"create", "add"},
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, name := cmd.Context(), args[0]
			return s.WithProject(ctx, &flags.project, func(c *client.Client, project string) error {
				value, err := terminal.ReadHidden(ctx, s.Log, path, "Value of "+name+" in "+project)
				if err != nil {
					return err
				}
				if !raw {
					if value = terminal.TrimLineEnd(terminal.TrimByteOrderMark(value)); len(value) == 0 {
						return errors.New("the value is empty, so nothing was stored; pass --raw if that is meant")
					}
				}
				request := &tugv1.SetSecretsRequest{Project: project, Values: map[string][]byte{name: value}, Ttl: flags.ttl}
				return s.Deployer(c, flags.release).SetSecrets(ctx, request)
			})
		},
	}
	flags.register(cmd)
	session.TTLFlag(cmd, &flags.ttl, ttlUsage)
	cmd.Flags().StringVar(&path, "file", "", "read the value from this `file`")
	cmd.Flags().BoolVar(&raw, "raw", false, "keep a final newline and a byte-order mark, and allow an empty value")
	session.HideUnknownFlags(cmd)
	return cmd
}

func secretImportCommand(s *session.Session) *cobra.Command {
	var flags storeFlags
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Store each variable of a dotenv file as a secret",
		Long: `Store each variable of a file, or of standard input for "-", read as Compose reads
a .env. Empty variables and COMPOSE_* settings are left out.

All are stored or none. One release replaces the users of those that changed, and
this waits for it as deploy does.`,
		Example: `  tugctl secret import production.env
  sops -d secrets.env | tugctl secret import - -p shop`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return cli.Usagef("import takes one file of NAME=VALUE lines, or - for standard input")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return s.WithProject(ctx, &flags.project, func(c *client.Client, project string) error {
				values, err := readDotEnv(ctx, s, args[0])
				if err != nil {
					return err
				}
				return s.Deployer(c, flags.release).SetSecrets(ctx,
					&tugv1.SetSecretsRequest{Project: project, Values: values, Ttl: flags.ttl})
			})
		},
	}
	flags.register(cmd)
	session.TTLFlag(cmd, &flags.ttl, ttlUsage)
	return cmd
}

func readDotEnv(ctx context.Context, s *session.Session, path string) (map[string][]byte, error) {
	variables, err := terminal.ReadInput(ctx, path, func(file io.Reader) (map[string]string, error) {
		variables, notices, err := compose.ReadDotEnv(file, os.Environ())
		s.Log.Notes(notices)
		return variables, err
	})
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		switch {
		case strings.HasPrefix(name, compose.SettingPrefix):
			s.Log.Linef("Note: %s is left out, since it is a setting of Compose", name)
		case variables[name] == "":
			s.Log.Linef("Note: %s is left out, since it is empty", name)
		default:
			values[name] = []byte(variables[name])
		}
	}
	if len(values) == 0 {
		return nil, errors.New("there is nothing to import; write each line as NAME=VALUE")
	}
	return values, nil
}
