// Package volumes has the commands under `tugctl volume`.
package volumes

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/volume"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{volumeCommand(s)}
}

func volumeCommand(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "volume",
		Short: "List, move and remove the data that projects have on nodes",
		Example: `  tugctl volume ls
  tugctl volume move tug_shop_db app2
  tugctl volume rm tug_shop_cache`,
	}
	cmd.AddCommand(volumeListCommand(s), volumeMoveCommand(s), volumeRemoveCommand(s))
	return cmd
}

func volumeListCommand(s *session.Session) *cobra.Command {
	var (
		request tugv1.ListVolumesRequest
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List volumes, persistent paths, written host paths and old copies",
		Example: `  tugctl volume ls
  tugctl volume ls -p shop --json`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				list, err := client.Call(cmd.Context(), c, c.ListVolumes, &request)
				if err != nil {
					return err
				}
				if asJSON {
					return s.Out.JSON(list)
				}
				rows := [][]string{{"NAME", "KIND", "PROJECT", "NODE", "MOUNTED BY"}}
				for _, v := range list.GetVolumes() {
					rows = append(rows, []string{
						v.GetName(), kindOf(v.GetPin()), v.GetProject(), whereIs(v), strings.Join(v.GetServices(), ", "),
					})
				}
				for _, k := range list.GetKept() {
					kept := k.GetCopy()
					rows = append(rows, []string{describe.KeptName(kept), describe.KeptKind(kept), k.GetProject(), kept.GetNode(), ""})
				}
				s.Out.Table("", rows)
				return nil
			})
		},
	}
	cmd.Flags().StringVarP(&request.Project, "project-name", "p", "", "list only this `project`'s")
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func kindOf(pin *tugv1.Pin) (kind string) {
	switch volume.KindOf(pin) {
	case volume.Named:
		kind = "volume"
	case volume.Anonymous:
		kind = "volume at " + pin.GetTarget()
		if volume.TargetIsName(pin.GetTarget()) {
			kind = "volume " + pin.GetTarget() + " of " + describe.ReplicaName(pin)
		}
	case volume.HostPaths:
		kind = "host paths"
	case volume.Directory:
		kind = "path"
	}
	switch {
	case pin.GetDeleting():
		return "being deleted"
	case pin.GetExternal():
		return "external volume"
	}
	return kind
}

func whereIs(v *tugv1.VolumeStatus) string {
	switch node := v.GetPin().GetNode(); {
	case v.GetPin().GetOrphaned():
		return node + " (was removed)"
	case v.GetNodeOffline():
		return node + " (offline)"
	default:
		return node
	}
}

func volumeRemoveCommand(s *session.Session) *cobra.Command {
	var (
		project, node string
		forget        bool
	)
	cmd := &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"remove"},
		Short:   "Delete volumes that nothing mounts, or give up lost data",
		Long: `Delete volumes for good. One that a service mounts is refused. NAME@ID deletes
an old copy that a move or a restore has replaced.

With --forget nothing is deleted: Tug stops waiting for data that is lost, and the
services that mount it start empty, on any node.`,
		Example: `  tugctl volume rm tug_shop_cache
  tugctl volume rm tug_shop_db@myi0x3k2
  tugctl volume rm --forget tug_shop_db    # its node is gone`,
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) == 0 {
				return cli.Usagef("name a volume; `tugctl volume ls` lists them")
			}
			outcome := "deleted"
			if forget {
				outcome = "forgotten"
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				for _, name := range names {
					request := &tugv1.RemoveVolumeRequest{Project: project, Name: name, Node: node, Forget: forget}
					response, err := client.Call(cmd.Context(), c, c.RemoveVolume, request)
					if err != nil {
						return err
					}
					s.Out.Linef("%s on %s: %s",
						response.GetVolume().GetName(), response.GetVolume().GetPin().GetNode(), outcome)
				}
				return nil
			})
		},
	}
	cmd.Flags().StringVarP(&project, "project-name", "p", "", "the `project`, if several have one of that name")
	cmd.Flags().StringVar(&node, "node", "", "the `node`, if several have one of that name")
	cmd.Flags().BoolVar(&forget, "forget", false, "delete nothing, and let its services start empty")
	return cmd
}
