package tugctl

import (
	"errors"

	"github.com/spf13/cobra"
)

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{Use: "backup", Hidden: true, RunE: func(*cobra.Command, []string) error {
		return errors.New("`tugctl controller backup` is not built yet")
	}}
}
