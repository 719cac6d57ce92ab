package cluster

import (
	"strings"
)

// InitBackups runs `tugctl backup init` with some more variables, which must succeed, and returns the recovery key.
func (c *Cluster) InitBackups(destination string, env ...string) (key string) {
	c.t.Helper()
	var stdout, stderr strings.Builder
	cmd := c.Command(c.t.Context(), "backup", "init", destination)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, env...), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		c.t.Fatalf("tugctl backup init %s: %v\n%s", destination, err, &stderr)
	}
	return strings.TrimSpace(stdout.String())
}
