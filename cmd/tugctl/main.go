// Command tugctl deploys Compose files to a Tug cluster and operates it.
package main

import (
	"os"

	"github.com/tugctl/tug/internal/cli/tugctl"
)

func main() {
	os.Exit(tugctl.Main())
}
