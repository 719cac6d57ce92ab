package images

import (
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

// GRPC is the program of that name.
func GRPC(t testing.TB) *Image {
	t.Helper()
	l := baseLayer()
	l.copy(hosts.Build(t, "./test/internal/images/grpc"), "/grpc")
	return l.image(t, config{Entrypoint: []string{"/grpc"}})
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
	l.programs(Installed(t, "wrk", "/usr/bin/wrk"))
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
