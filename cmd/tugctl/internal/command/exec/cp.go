package exec

import (
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/pipes"
)

func copyCommand(s *session.Session) *cobra.Command {
	var (
		project session.ProjectFlags
		copier  = pipes.Copier{Notify: func(notice string) { s.Log.Notes([]string{notice}) }}
	)
	cmd := &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy files between this machine and a service's container",
		Long: `Copy a file or a folder between this machine and a running container, which is written as SERVICE:PATH.

The rules are those of docker cp. A source goes into a target that is a folder, and otherwise
takes the target's name. FOLDER/. means what is in the folder. A dash means a tar stream on
standard input or output. Nothing gets its final name until all of the copy has arrived.`,
		Example: `  tugctl cp web:/app/media ./media-copy
  tugctl cp ./fixtures/. web:/app/media
  tugctl cp --index 2 web:/tmp/heap.prof .
  tugctl cp web:/app/media - | gzip > media.tar.gz`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return cli.Usagef("name a source and a target, as in `tugctl cp web:/app/report.csv .`")
			}
			from, source := pipes.SplitOperand(args[0], runtime.GOOS == "windows")
			to, target := pipes.SplitOperand(args[1], runtime.GOOS == "windows")
			switch {
			case from == "" && to == "":
				return cli.Usagef("write the source or the target as SERVICE:PATH")
			case from != "" && to != "":
				return cli.Usagef("one side must be on this machine; put ./ before a local name that has a colon")
			case source == "" || target == "":
				return cli.Usagef("a path is empty")
			case to == "" && target == "-" && terminal.Is(os.Stdout):
				return cli.Usagef("a tar stream is not for a terminal; redirect it, or name a local path")
			}
			if err := checkIndex(cmd, copier.Replica.Slot); err != nil {
				return err
			}
			ctx := cmd.Context()
			return s.WithProject(ctx, &project, func(c *client.Client, name string) error {
				copier.Client, copier.Replica.Project, copier.Replica.Service = c, name, from+to
				switch {
				case from != "" && target == "-":
					return copier.DownloadTar(ctx, source, os.Stdout)
				case from != "":
					return copier.Download(ctx, source, target)
				case source == "-":
					return copier.UploadTar(ctx, os.Stdin, target)
				}
				return copier.Upload(ctx, source, target)
			})
		},
	}
	cmd.Flags().Uint32Var(&copier.Replica.Slot, "index", 0,
		"the `slot` of the replica (default: the only one, or for a source the first that is ready)")
	cmd.Flags().BoolVarP(&copier.FollowLink, "follow-link", "L", false, "if the source is a symbolic link, copy what it leads to")
	project.Register(cmd)
	return cmd
}
