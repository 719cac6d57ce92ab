package images

import (
	"path/filepath"
	"testing"

	"github.com/tugctl/tug/test/hosts"
)

// Caller is the program of that name.
func Caller(t testing.TB) *Image {
	t.Helper()
	l := baseLayer()
	l.copy(hosts.Build(t, "./test/internal/images/caller"), "/caller")
	return l.image(t, config{Entrypoint: []string{"/caller"}})
}

// Python runs its command as a script. It has as much of the standard library as an HTTP client needs.
func Python(t testing.TB) *Image {
	t.Helper()
	const program = "/usr/bin/python3"
	library := filepath.Dir(installed(t, "python3", "/usr/lib/python3.*/http"))
	l := baseLayer()
	l.programs(program)
	for _, pattern := range []string{"*.py", "collections", "email", "encodings", "http", "importlib", "re", "urllib"} {
		found, err := filepath.Glob(filepath.Join(library, pattern))
		l.ok(err)
		for _, name := range found {
			l.tree(name)
		}
	}
	l.folder(filepath.Join(library, "lib-dynload"), 0o755)
	return l.image(t, config{Entrypoint: []string{program, "-u", "-c"}})
}

// Etcd takes etcd's flags as its command. It also has test/app, as /app, for health checks.
func Etcd(t testing.TB) *Image {
	t.Helper()
	l := baseLayer()
	l.copy(hosts.Build(t, "./test/internal/images/etcd"), "/etcd")
	l.copy(hosts.Build(t, "./test/app"), "/app")
	return l.image(t, config{Entrypoint: []string{"/etcd"}})
}

// Wrk idles, so that wrk can be run in it.
func Wrk(t testing.TB) *Image {
	t.Helper()
	l := baseLayer()
	l.programs(installed(t, "wrk", "/usr/bin/wrk"))
	l.copy(hosts.Build(t, "./test/app"), "/app")
	return l.image(t, config{Cmd: []string{"/app", "sleep"}})
}

// Scribe is the program of that name, which writes through mmap.
func Scribe(t testing.TB) *Image {
	t.Helper()
	l := baseLayer()
	l.copy(hosts.Build(t, "./test/internal/images/scribe"), "/scribe")
	return l.image(t, config{Entrypoint: []string{"/scribe"}})
}
