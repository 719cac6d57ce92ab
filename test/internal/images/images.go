// Package images gives test hosts real nginx and real PostgreSQL without a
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
	installed(t, "nginx", nginxProgram)
	l := baseLayer()
	l.programs(nginxProgram)
	l.folder("/var/lib/nginx", 0o755)
	l.folder("/var/log/nginx", 0o755)
	l.folder("/run", 0o755)
	return l.image(t, config{Cmd: []string{nginxProgram, "-e", "stderr", "-g", "daemon off;"}, StopSignal: "SIGQUIT"})
}

// postgresEntrypoint starts as root, and makes a new database if it finds none.
const postgresEntrypoint = `#!/bin/sh
set -e
if [ "$1" != unprivileged ]; then
	chown postgres "$PGDATA"
	exec setpriv --reuid postgres --regid postgres --clear-groups "$0" unprivileged
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
	echo "$POSTGRES_PASSWORD" > /tmp/password
	initdb --no-sync --no-locale --pwfile /tmp/password --auth-local trust --auth-host scram-sha-256
	echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
fi
exec postgres -c 'listen_addresses=*' -c jit=off
`

// Postgres takes $POSTGRES_PASSWORD for the user postgres, and keeps its data
// in the image's volume, /var/lib/postgresql/data. It has psql and pg_isready.
func Postgres(t testing.TB) *Image {
	t.Helper()
	const data = "/var/lib/postgresql/data"
	home := postgresHome(t)
	l := baseLayer()
	l.programs("/bin/sh", "/bin/chown", "/usr/bin/setpriv")
	for _, name := range []string{"bin/postgres", "bin/initdb", "bin/psql", "bin/pg_isready", "lib/plpgsql.so", "lib/dict_snowball.so"} {
		l.programs(filepath.Join(home, name))
	}
	l.tree(filepath.Join("/usr/share/postgresql", filepath.Base(home)))
	l.folder("/usr/share/zoneinfo", 0o755)
	l.folder("/var/run/postgresql", 0o1777)
	l.folder(data, 0o700)
	l.file("/entrypoint", 0o755, []byte(postgresEntrypoint))
	return l.image(t, config{
		Entrypoint: []string{"/entrypoint"},
		Env:        []string{"PATH=/bin:/usr/bin:" + home + "/bin", "PGDATA=" + data},
		Volumes:    map[string]struct{}{data: {}},
		StopSignal: "SIGINT",
	})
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
	return filepath.Dir(filepath.Dir(installed(t, "postgresql", "/usr/lib/postgresql/*/bin/postgres")))
}

// installed returns a file of a Debian package, which the test requires.
func installed(t testing.TB, pkg, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(pattern)
	if len(found) == 0 {
		hosts.Require(t, fmt.Errorf("the Debian package %s is not installed: there is no %s", pkg, pattern))
	}
	return found[len(found)-1]
}
