package tugctl

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/cli"
	"github.com/tugctl/tug/internal/manifest/compose"
	"github.com/tugctl/tug/internal/validate"
)

// maxStdin is past the loader's own limit, so that the loader reports it.
const maxStdin = 64 << 20

// projectFlags choose a project, by its name or by its files.
type projectFlags struct {
	name                      string
	files, envFiles, profiles []string
	stdin                     []byte
}

// register leaves -f to a command that already uses it.
func (p *projectFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	short := "f"
	if flags.ShorthandLookup(short) != nil {
		short = ""
	}
	flags.StringArrayVarP(&p.files, "file", short, nil, "a Compose `file`, or - for standard input; repeat to merge (default: the one in this folder)")
	flags.StringVarP(&p.name, "project-name", "p", "", "the project's `name` (default: from the file or its folder)")
	flags.StringArrayVar(&p.envFiles, "env-file", nil, "a `file` of variables to use instead of .env; repeatable")
	// A script's unset variable must not select the project of the current folder.
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if flags.Changed("project-name") {
			if err := validate.ProjectName(p.name); err != nil {
				return cli.Usagef("-p: %w", err)
			}
		}
		return nil
	}
}

// registerForLoad is register for a command that reads the whole project.
func (p *projectFlags) registerForLoad(cmd *cobra.Command) {
	p.register(cmd)
	cmd.Flags().StringArrayVar(&p.profiles, "profile", nil, "also include the services of the profile with this `name`; repeatable")
}

// options may be called more than once: it keeps standard input.
func (p *projectFlags) options() (compose.Options, error) {
	dir, err := os.Getwd()
	if err == nil && p.stdin == nil && slices.Contains(p.files, "-") {
		p.stdin, err = io.ReadAll(io.LimitReader(os.Stdin, maxStdin))
	}
	return compose.Options{
		Files: p.files, ProjectName: p.name, Dir: dir, EnvFiles: p.envFiles, Profiles: p.profiles,
		Environ: os.Environ(), Stdin: bytes.NewReader(p.stdin),
	}, err
}

// load reads the project, and prints the loader's notices. inputs is nil offline.
func (p *projectFlags) load(ctx context.Context, log *printer, inputs *tugv1.GetInputsResponse) (*compose.Result, error) {
	options, err := p.options()
	if err != nil {
		return nil, err
	}
	if inputs != nil {
		// To the loader, nil means that the cluster was not asked.
		options.PathKinds, options.Secrets = inputs.Paths, append([]string{}, inputs.Secrets...)
	}
	result, err := compose.Load(ctx, options)
	if err != nil {
		return nil, err
	}
	log.notices(result.Notices)
	return result, nil
}

// lookUpName returns "" if no flag names a project and there is no file to find.
func (p *projectFlags) lookUpName(ctx context.Context) (string, error) {
	if p.name != "" {
		return p.name, nil
	}
	options, err := p.options()
	if err != nil {
		return "", err
	}
	name, err := compose.ProjectName(ctx, options)
	if errors.Is(err, compose.ErrNoFile) && len(p.files) == 0 {
		return "", nil
	}
	return name, err
}

func (p *projectFlags) requireName(ctx context.Context) (string, error) {
	name, err := p.lookUpName(ctx)
	if err == nil && name == "" {
		err = cli.Usagef("there is no Compose file here; name the project with -p (`tugctl status` lists them)")
	}
	return name, err
}

func (c *client) project(ctx context.Context, name string) (*tugv1.ProjectStatus, error) {
	response, err := call(ctx, c, c.GetProject, &tugv1.GetProjectRequest{Project: name})
	return response.GetProject(), err
}
