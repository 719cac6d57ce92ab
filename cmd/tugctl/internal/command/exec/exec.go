// Package exec has the commands that reach into a container: exec, run, cp and port-forward.
package exec

import (
	"math"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{execCommand(s), runCommand(s), copyCommand(s), portForwardCommand(s)}
}

// commandFlags are what exec and run share.
type commandFlags struct {
	project                 session.ProjectFlags
	slot                    uint32
	user, workdir           string
	variables               []string
	noTerminal, interactive bool
}

func execCommand(s *session.Session) *cobra.Command {
	var flags commandFlags
	cmd := &cobra.Command{
		Use:   "exec [flags] SERVICE [--] COMMAND [ARGUMENT...]",
		Short: "Run a command in a service's running container",
		Long: `Run a command in one of a service's running containers, on whichever node that is, and exit with its code.

The command gets a terminal if standard input and output are both one. Otherwise its input,
output and errors pass through unchanged. A lost connection is an error.`,
		Example: `  tugctl exec web -- sh
  tugctl exec --index 2 -u root web -- cat /etc/hosts
  tugctl exec db -- pg_dump -U postgres shop > shop.sql
  tugctl exec db -- psql -U postgres shop < shop.sql`,
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := flags.request(cmd, args)
			if err != nil {
				return err
			}
			if len(request.Command.Arguments) == 0 {
				return cli.Usagef("name a command, as in `tugctl exec %s -- sh`", request.Service)
			}
			return attach(cmd.Context(), s, &flags, request)
		},
	}
	flags.register(cmd, "the `slot` of the replica to run in (default: the first that is ready)")
	return cmd
}

func runCommand(s *session.Session) *cobra.Command {
	var (
		flags      commandFlags
		entrypoint string
	)
	cmd := &cobra.Command{
		Use:   "run [flags] SERVICE [--] [ARGUMENT...]",
		Short: "Run a command in a one-off container of a service",
		Long: `Run a one-off container from a service's deployed definition, and exit with its code.

It has the service's image, variables, secrets, mounts and networks, and runs on the node that has
the service's data, even if the service is scaled to zero. It publishes no port and takes no
traffic. Arguments replace the service's command. It is attached as by exec, and is removed
when it ends or the connection does.

A service that is not deployed, such as one behind a profile, is taken from the file, and built
if it has a build.`,
		Example: `  tugctl run web -- ./manage.py migrate
  tugctl run -e VERBOSE=1 worker
  tugctl run --entrypoint sh db`,
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := flags.request(cmd, args)
			if err != nil {
				return err
			}
			flags.project.Options.OneOff = request.Service
			request.OneOff = true
			if cmd.Flags().Changed("entrypoint") {
				request.Command.Entrypoint = &entrypoint
			}
			return attach(cmd.Context(), s, &flags, request)
		},
	}
	cmd.Flags().StringVar(&entrypoint, "entrypoint", "", "a `program` to run in place of the entrypoint, or \"\" for none")
	cmd.Flags().Lookup("entrypoint").Annotations = map[string][]string{session.MayBeEmpty: {}}
	ignoredFlag(cmd, "rm", "")
	ignoredFlag(cmd, "no-deps", "")
	flags.register(cmd, "the `slot` of the replica whose node and data to use (default: the first on a live node)")
	return cmd
}

// ignoredFlag accepts a flag of Docker's that asks for what happens anyway.
func ignoredFlag(cmd *cobra.Command, name, short string) {
	cmd.Flags().BoolP(name, short, true, "")
	cmd.Flags().Lookup(name).Hidden = true
}

func (f *commandFlags) register(cmd *cobra.Command, slotUsage string) {
	flags := cmd.Flags()
	// What follows the service belongs to the command.
	flags.SetInterspersed(false)
	flags.Uint32Var(&f.slot, "index", 0, slotUsage)
	flags.StringVarP(&f.user, "user", "u", "", "run as this `user`, or USER:GROUP")
	flags.StringVarP(&f.workdir, "workdir", "w", "", "start in this `folder`")
	flags.StringArrayVarP(&f.variables, "env", "e", nil,
		"set `NAME=VALUE`, or with NAME alone pass on its value here; repeatable")
	flags.BoolVarP(&f.noTerminal, "no-tty", "T", false, "give the command no terminal")
	flags.BoolVarP(&f.interactive, "interactive", "i", true, "pass standard input on; with =false the command's is empty")
	ignoredFlag(cmd, "tty", "t")
	f.project.Register(cmd)
}

func (f *commandFlags) request(cmd *cobra.Command, args []string) (*tugv1.ExecRequest, error) {
	if len(args) == 0 {
		return nil, cli.Usagef("name a service, as in `tugctl %s web -- sh`", cmd.Name())
	}
	service, arguments := args[0], args[1:]
	if len(arguments) > 0 && arguments[0] == "--" {
		arguments = arguments[1:]
	} else if len(arguments) > 0 && strings.HasPrefix(arguments[0], "-") {
		return nil, cli.Usagef("put flags before the service's name, or -- before an argument that starts with a dash")
	}
	if err := checkIndex(cmd, f.slot); err != nil {
		return nil, err
	}
	if f.workdir != "" && !strings.HasPrefix(f.workdir, "/") {
		return nil, cli.Usagef("--workdir %q must be an absolute path", f.workdir)
	}
	command := &tugv1.Command{Arguments: arguments, User: f.user, WorkingDir: f.workdir, Environment: map[string]string{}}
	texts := append([]string{f.user, f.workdir}, args...)
	for _, variable := range f.variables {
		name, value, set := strings.Cut(variable, "=")
		if name == "" {
			return nil, cli.Usagef("-e needs a name: write NAME=VALUE")
		}
		if !set {
			value, set = os.LookupEnv(name)
		}
		if set {
			command.Environment[name], texts = value, append(texts, name, value)
		}
	}
	if slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		return nil, cli.Usagef("an argument or variable is not UTF-8, which Docker would alter; pass it on standard input")
	}
	wanted, _ := cmd.Flags().GetBool("tty")
	if wanted && !f.noTerminal && f.interactive && terminal.Is(os.Stdin) && terminal.Is(os.Stdout) {
		command.Terminal = terminal.Size()
	}
	return &tugv1.ExecRequest{Service: service, Slot: f.slot, Command: command}, nil
}

func checkIndex(cmd *cobra.Command, slot uint32) error {
	if cmd.Flags().Changed("index") && slot == 0 {
		return cli.Usagef("--index counts from 1")
	}
	return nil
}

// exitWith makes a command's exit code tugctl's own.
func exitWith(code int32) error {
	switch {
	case code == 0:
		return nil
	case code < 0 || code > math.MaxUint8:
		// Cut to a byte, it could pass for success.
		return cli.Exit(math.MaxUint8)
	}
	return cli.Exit(code)
}
