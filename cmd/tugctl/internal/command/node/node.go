// Package node has the commands under `tugctl node`.
package node

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/pki"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{nodeCommand(s)}
}

func nodeCommand(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Add, list, drain and remove the cluster's machines",
		Example: `  tugctl node token
  tugctl node ls`,
	}
	cmd.AddCommand(nodeTokenCommand(s), nodeListCommand(s), nodeLabelCommand(s),
		nodeDrainCommand(s), nodeResumeCommand(s), nodeRemoveCommand(s))
	return cmd
}

func nodeTokenCommand(s *session.Session) *cobra.Command {
	var (
		ttl     time.Duration
		grant   tugv1.NodeGrant
		ingress bool
	)
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Make a token with which nodes can join",
		Long: `Print a token for "tugd agent --join". Until it expires, whoever holds it can add
nodes to the cluster.`,
		Example: `  tugctl node token
  tugctl node token --ttl 10m --name db1 --label ssd --label zone=a`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cli.CheckNode(grant.GetName(), grant.GetLabels()); err != nil {
				return err
			}
			grant.Labels = slices.Compact(slices.Sorted(slices.Values(grant.Labels)))
			if cmd.Flags().Changed("ingress") {
				grant.Ingress = &ingress
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				request := &tugv1.CreateNodeTokenRequest{Ttl: durationpb.New(ttl), Grant: &grant}
				response, err := client.Call(cmd.Context(), c, c.CreateNodeToken, request)
				if err != nil {
					return err
				}
				token, err := pki.ParseToken(response.GetToken())
				if err != nil {
					return err
				}
				command := "tugd agent --service --join TOKEN --address IP"
				if ingress {
					command += " --ingress"
				}
				view.JoinToken(s.Out, s.Log, response, token.GetAddresses(), "node", command)
				return nil
			})
		},
	}
	cli.DurationVar(cmd.Flags(), &ttl, "ttl", time.Hour, "how long the token works")
	cmd.Flags().StringVar(&grant.Name, "name", "", "admit only a node of this `name`")
	cmd.Flags().StringSliceVar(&grant.Labels, "label", nil,
		"give the node this `label`, whatever its own flags say; repeatable")
	cmd.Flags().BoolVar(&ingress, "ingress", false,
		"make it an ingress node; --ingress=false forbids that (default: the agent chooses)")
	return cmd
}

func nodeListCommand(s *session.Session) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the nodes",
		Long: `List the nodes. The last three columns show what replicas have reserved, out of the
node's capacity. They do not show what is in use.`,
		Example: `  tugctl node ls
  tugctl node ls --json | jq -r '.nodes[] | select(.online) | .name'`,
		Args: cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				list, err := client.Call(cmd.Context(), c, c.ListNodes, &tugv1.ListNodesRequest{})
				if err != nil {
					return err
				}
				if asJSON {
					return s.Out.JSON(list)
				}
				printNodes(s, list)
				return nil
			})
		},
	}
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func printNodes(s *session.Session, list *tugv1.ListNodesResponse) {
	rows := [][]string{{
		"NAME", "STATE", "ADDRESS", "INGRESS", "LABELS", "ARCH", "DOCKER", "VERSION",
		"RESERVED CPUS", "RESERVED MEMORY", "RESERVED GPUS",
	}}
	for _, node := range list.GetNodes() {
		rows = append(rows, append([]string{
			node.GetName(), nodeState(node), node.GetAddress(), ingressState(node), strings.Join(node.GetLabels(), ","),
			node.GetArchitecture(), node.GetDockerVersion(), node.GetVersion(),
		}, capacityCells(node.GetCapacity(), list.GetReserved()[node.GetName()])...))
	}
	s.Out.Table("", rows)
	for _, node := range list.GetNodes() {
		if problem := node.GetIngressProblem(); problem != "" {
			s.Out.Linef("%s: %s", node.GetName(), problem)
		}
		if problem := node.GetIngressUpgradeProblem(); problem != "" {
			s.Out.Linef("%s: its ingress still serves with its earlier version or flags: %s", node.GetName(), problem)
		}
		if model.LostAddress(node) {
			s.Out.Linef("%s: %s", node.GetName(), node.GetOverlayProblem())
		}
	}
	if len(list.GetNodes()) == 0 {
		s.Log.Linef("No nodes yet. Add one with `tugctl node token`.")
	}
}

func nodeState(node *tugv1.Node) string {
	state := "offline"
	switch {
	case node.GetOnline():
		state = "online"
	case node.GetLost():
		state = "lost"
	case node.GetSilence() != tugv1.Silence_SILENCE_UNSPECIFIED:
		state = "silent"
	}
	if node.GetDraining() {
		state += ",draining"
	}
	return state
}

func ingressState(node *tugv1.Node) string {
	switch {
	case node.GetIngressProblem() != "":
		return "failing"
	case !node.GetIngress():
		return ""
	}
	return cmp.Or(strings.Trim(node.GetHttpListen()+","+node.GetHttpsListen(), ","), "yes")
}
