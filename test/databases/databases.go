// Package databases gives the database images to tests outside the folder test.
package databases

import (
	"testing"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/images"
)

// Load puts postgres:debian, postgres:alpine, mariadb:debian and sqlite:alpine on a host.
func Load(t testing.TB, on *hosts.Host) {
	t.Helper()
	images.Postgres(t).Load(t, "postgres:debian", on)
	images.PostgresAlpine(t).Load(t, "postgres:alpine", on)
	images.MariaDB(t).Load(t, "mariadb:debian", on)
	images.SQLite(t).Load(t, "sqlite:alpine", on)
}
