package images

import (
	"testing"

	"github.com/tugctl/tug/test/hosts"
)

// Ledger is the program of that name.
func Ledger(t testing.TB) *Image {
	t.Helper()
	l := baseLayer()
	l.copy(hosts.Build(t, "./test/internal/images/ledger"), "/ledger")
	return l.image(t, config{Entrypoint: []string{"/ledger"}})
}
