package cli_test

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/internal/cli/tugctl"
	"github.com/tugctl/tug/internal/cli/tugd"
)

func TestEveryCommandHasAnExampleOfItself(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("`%s` needs a summary, and an example that runs it", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(tugctl.Command())
	check(tugd.Command())
}
