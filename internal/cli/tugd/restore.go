package tugd

import (
	"errors"

	"github.com/spf13/cobra"
)

func restoreCommand() *cobra.Command {
	return &cobra.Command{Use: "restore", Hidden: true, RunE: func(*cobra.Command, []string) error {
		return errors.New("`tugd restore` is not built yet")
	}}
}
