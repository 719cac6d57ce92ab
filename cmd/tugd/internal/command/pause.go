package command

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/nodeagent"
)

// pauseProcess is the agent's own program, even after an upgrade has replaced its file, so the two always agree.
var pauseProcess = []string{"/proc/self/exe", "hold-pause"}

// pauseCommand is the process that an agent starts for each pause.
func pauseCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "hold-pause",
		Short:  "Pause containers for a backup, and resume them in time; a node's agent starts this",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return nodeagent.HoldPause(cmd.Context(), os.Stdin, os.Stdout)
		},
	}
}
