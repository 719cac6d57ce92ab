package tugctl

import "github.com/spf13/cobra"

func (a *app) controllerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "controller",
		Short:   "Look after the cluster's controllers and its state",
		Example: `  tugctl controller backup`,
	}
	cmd.AddCommand(a.backupCommand(), a.confirmCommand())
	return cmd
}
