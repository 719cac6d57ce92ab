package command

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/nodeagent"
)

// resolverCommand is the process that an agent starts. It reads no variables, since it inherits the agent's.
func resolverCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "resolver DIR",
		Short:  "Answer a node's DNS queries; its agent starts this",
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return cli.Usagef("only an agent runs this; run `tugd agent`")
			}
			return nodeagent.ServeResolver(cmd.Context(), args[0])
		},
	}
}

// runWithResolver runs an agent that starts this program as its resolver.
func runWithResolver(ctx context.Context, config nodeagent.Config) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this program, to start the resolver with: %w", err)
	}
	config.ResolverCommand = []string{self, "resolver"}
	config.PauseCommand = pauseProcess
	return nodeagent.Run(ctx, config)
}
