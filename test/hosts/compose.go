package hosts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var composeProgram = sync.OnceValues(func() (string, error) {
	root, err := runGo(false, "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return "", err
	}
	program := filepath.Join(strings.TrimSpace(root), "bin", "tools", "docker-compose")
	if _, err := os.Stat(program); err != nil {
		return "", errors.New("bin/tools/docker-compose is not built; make test builds it")
	}
	return program, nil
})

// RequireCompose skips or fails the test, as Start does, if Docker Compose is not built.
func RequireCompose(t testing.TB) {
	t.Helper()
	_, err := composeProgram()
	Require(t, err)
}

// Compose runs the real Docker Compose on the host, in a project's folder. Its error holds the output.
func (h *Host) Compose(ctx context.Context, dir string, args ...string) error {
	program, err := composeProgram()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*dockerTimeout)
	defer cancel()
	cmd := h.Command(ctx, program, append([]string{"--progress", "quiet"}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Env, "PWD="+dir, "DOCKER_CONFIG="+filepath.Join(h.Dir, "docker-config"))
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("docker compose %s on %s: %w\n%s", strings.Join(args, " "), h.Name, err, output)
	}
	return nil
}
