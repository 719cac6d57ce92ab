// Package images gives test hosts real nginx, Django and databases without a
// registry, by packing the files of the machine's own Debian packages. Each
// image follows the conventions of its namesake on Docker Hub.
package images

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/tugctl/tug/test/hosts"
)

const nginxProgram = "/usr/sbin/nginx"

// Nginx serves by /etc/nginx/nginx.conf, which the container must mount.
func Nginx(t testing.TB) *Image {
	t.Helper()
	Installed(t, "nginx", nginxProgram)
	l := baseLayer()
	l.programs(nginxProgram)
	l.folder("/var/lib/nginx", 0o755)
	l.folder("/var/log/nginx", 0o755)
	l.folder("/run", 0o755)
	return l.image(t, config{Cmd: []string{nginxProgram, "-e", "stderr", "-g", "daemon off;"}, StopSignal: "SIGQUIT"})
}

// Guestbook is the program of that name, with the psql that it runs.
func Guestbook(t testing.TB) *Image {
	t.Helper()
	bin := filepath.Join(postgresHome(t), "bin")
	l := baseLayer()
	l.programs(filepath.Join(bin, "psql"))
	l.copy(hosts.Build(t, "./test/internal/images/guestbook"), "/guestbook")
	return l.image(t, config{Cmd: []string{"/guestbook"}, Env: []string{"PATH=" + bin}})
}

func postgresHome(t testing.TB) string {
	t.Helper()
	return filepath.Dir(filepath.Dir(Installed(t, "postgresql", "/usr/lib/postgresql/*/bin/postgres")))
}

// Installed returns a file of a Debian package, which the test requires.
func Installed(t testing.TB, pkg, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(pattern)
	if len(found) == 0 {
		hosts.Require(t, fmt.Errorf("the Debian package %s is not installed: there is no %s", pkg, pattern))
	}
	return found[len(found)-1]
}
