// Command tugd runs a Tug controller, a node's agent, or both.
package main

import (
	"os"

	"github.com/tugctl/tug/internal/cli/tugd"
)

func main() {
	os.Exit(tugd.Main())
}
