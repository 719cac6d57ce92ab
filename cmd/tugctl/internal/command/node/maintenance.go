package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/validate"
)

func oneNode(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return cli.Usagef("name one node; `tugctl node ls` lists them")
	}
	return nil
}

func nodeLabelCommand(s *session.Session) *cobra.Command {
	var remove []string
	cmd := &cobra.Command{
		Use:   "label NODE [LABEL]...",
		Short: "Add and remove a node's labels",
		Long: `Add labels to a node, or take them away. KEY=VALUE replaces the key's other values.
These changes win over the agent's --label flags. Global services reach a node that
now matches at once; nothing else moves before its project's next deploy.`,
		Example: `  tugctl node label app1 ssd zone=a
  tugctl node label app1 --rm ssd`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || len(args)+len(remove) == 1 {
				return cli.Usagef("name a node, and labels to add or to take away with --rm")
			}
			for _, label := range slices.Concat(args[1:], remove) {
				if err := validate.Label(label); err != nil {
					return cli.Usagef("%w", err)
				}
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				request := &tugv1.LabelNodeRequest{Node: args[0], Add: args[1:], Remove: remove}
				response, err := client.Call(cmd.Context(), c, c.LabelNode, request)
				if labels := response.GetNode().GetLabels(); len(labels) > 0 {
					s.Out.Linef("%s: %s", args[0], strings.Join(labels, ", "))
				} else if err == nil {
					s.Out.Linef("%s: no labels", args[0])
				}
				return err
			})
		},
	}
	cmd.Flags().StringSliceVar(&remove, "rm", nil, "take this `label` away; a bare KEY takes KEY=VALUE too; repeatable")
	return cmd
}

func nodeDrainCommand(s *session.Session) *cobra.Command {
	var (
		timeout  time.Duration
		moveData bool
	)
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Move a node's replicas elsewhere",
		Long: `Close a node to new replicas, and move away those that can move. A replacement
starts before the old container stops, except for a lone worker, which must not run twice.
Replicas with data, or with nowhere to go, stay and are listed with the reason.
Draining a silent node gives it up for lost at once.
An ingress node goes on serving, but fails its health path, and the drain waits until
load balancers have seen that.

With --move-data, replicas with data move too, as with "tugctl volume move". Their
old copies stay on the node until you delete them. It exits with 1 if a move fails.`,
		Example: `  tugctl node drain app2
  tugctl node drain db1 --move-data`,
		Args: oneNode,
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				if moveData {
					return drainWithData(cmd.Context(), s, c, args[0], timeout)
				}
				return drain(cmd.Context(), s, c, args[0], timeout)
			})
		},
	}
	cli.DurationVar(cmd.Flags(), &timeout, "timeout", session.DefaultTimeout,
		"stop waiting after this long, and fail a move that takes longer after its first copy; the drain goes on")
	cmd.Flags().BoolVar(&moveData, "move-data", false, "move the node's data too, with the services that mount it")
	return cmd
}

// drainWithData drains what it can after a move has failed, too.
func drainWithData(ctx context.Context, s *session.Session, c *client.Client, node string, timeout time.Duration) error {
	moves, err := s.Deployer(c, session.ReleaseFlags{Timeout: timeout}).MoveOffNode(ctx, node)
	if err == nil {
		err = drain(ctx, s, c, node, timeout)
	}
	return errors.Join(moves, err)
}

func drain(ctx context.Context, s *session.Session, c *client.Client, node string, timeout time.Duration) error {
	last, err := view.FollowWaits(ctx, s.Log, timeout, c.DrainNode, &tugv1.DrainNodeRequest{Node: node})
	switch {
	case err == nil:
	case last != nil && ctx.Err() != nil:
		return fmt.Errorf("interrupted; the drain goes on until `tugctl node resume %s`", node)
	case last != nil && status.Code(err) == codes.DeadlineExceeded:
		return fmt.Errorf("%s is not drained after %s; its drain goes on, and waits for:\n  %s",
			node, timeout, strings.Join(last.GetWaitingFor(), "\n  "))
	default:
		return c.Explain(ctx, err)
	}
	if len(last.GetStaying()) == 0 {
		s.Out.Linef("%s: drained", node)
	} else {
		s.Out.Linef("%s: drained of all that can move. These stay:", node)
	}
	for _, line := range last.GetStaying() {
		s.Out.Linef("  %s", line)
	}
	s.Log.Linef("It takes no new replicas until `tugctl node resume %s`.", node)
	return nil
}

func nodeResumeCommand(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "resume NODE",
		Short:   "Let a drained node take replicas again",
		Long:    "End a node's drain. Global services return to it; nothing else moves back by itself.",
		Example: `  tugctl node resume app2`,
		Args:    oneNode,
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				request := &tugv1.ResumeNodeRequest{Node: args[0]}
				if _, err := client.Call(cmd.Context(), c, c.ResumeNode, request); err != nil {
					return err
				}
				s.Out.Linef("%s: resumed", args[0])
				return nil
			})
		},
	}
}

func nodeRemoveCommand(s *session.Session) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:     "rm NODE",
		Aliases: []string{"remove"},
		Short:   "Remove a node, and revoke its key",
		Long: `Remove a node from the cluster, revoke its key and free its name. Nothing on the
machine is stopped or deleted, so drain it first if it is alive.`,
		Example: `  tugctl node drain app2 && tugctl node rm app2
  tugctl node rm --force db1    # its disk is gone`,
		Args: oneNode,
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				request := &tugv1.RemoveNodeRequest{Node: args[0], Force: force}
				response, err := client.Call(cmd.Context(), c, c.RemoveNode, request)
				if err != nil {
					return err
				}
				s.Out.Linef("%s: removed", args[0])
				for _, v := range response.GetOrphaned() {
					s.Out.Linef("  Out of reach: %s of %s", v.GetName(), v.GetProject())
				}
				if len(response.GetOrphaned()) > 0 {
					s.Log.Linef("Services that mount this data wait until a node named %s has it. "+
						"To restore it elsewhere: tugctl restore --node NODE. To start them empty: tugctl volume rm --forget NAME", args[0])
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "remove it though it holds data, or is online and runs containers")
	return cmd
}
