package images

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var (
	//go:embed postgres.sh
	postgresEntrypoint []byte
	//go:embed mariadb.sh
	mariadbEntrypoint []byte
)

const searchPath = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"

// utilities are what the entrypoints, the databases' own scripts and Tug's presets call.
var utilities = strings.Fields(`base64 cat chmod chown date dirname expr find grep head hostname id ls mkdir mktemp
	readlink rm sed sleep stat touch tr`)

// debianLayer has the shells and utilities of an official image that is built on Debian.
func debianLayer(t testing.TB) *layer {
	l := entrypointLayer(t)
	l.programs("/bin/sh")
	for _, name := range utilities {
		if program, err := exec.LookPath(name); l.ok(err) {
			l.programs(program)
		}
	}
	return l
}

// alpineLayer has BusyBox in their place, and bash.
func alpineLayer(t testing.TB) *layer {
	l := entrypointLayer(t)
	l.programs(Installed(t, "busybox", "/bin/busybox"))
	for _, name := range append([]string{"sh"}, utilities...) {
		l.link("/bin/"+name, "busybox")
	}
	return l
}

func entrypointLayer(t testing.TB) *layer {
	l := baseLayer()
	l.programs("/bin/bash", Installed(t, "libnss-wrapper", "/usr/lib/*/libnss_wrapper.so"))
	gosu := Installed(t, "gosu", "/usr/sbin/gosu")
	l.copy(gosu, "/usr/local/bin/gosu")
	l.folder("/docker-entrypoint-initdb.d", 0o755)
	l.folder("/usr/share/zoneinfo", 0o755)
	return l
}

// Postgres takes the variables and init scripts of the official image, and keeps its data in the image's volume,
// /var/lib/postgresql/data. It has psql, pg_isready, pg_dump, pgbench and pg_amcheck.
func Postgres(t testing.TB) *Image {
	t.Helper()
	return postgres(t, debianLayer(t), "/var/lib/postgresql/data", "/var/lib/postgresql/data")
}

// PostgresAlpine is Postgres with BusyBox's utilities, and with the layout of version 18: its volume is
// /var/lib/postgresql.
func PostgresAlpine(t testing.TB) *Image {
	t.Helper()
	return postgres(t, alpineLayer(t), "/var/lib/postgresql", "/var/lib/postgresql/18/docker")
}

func postgres(t testing.TB, l *layer, volume, data string) *Image {
	home := postgresHome(t)
	for _, name := range strings.Fields("postgres initdb pg_ctl psql pg_isready pg_dump pg_dumpall pgbench pg_amcheck") {
		l.programs(filepath.Join(home, "bin", name))
	}
	for _, name := range strings.Fields("plpgsql dict_snowball amcheck utf8_and_iso8859_1") {
		l.programs(filepath.Join(home, "lib", name+".so"))
	}
	share := filepath.Join("/usr/share/postgresql", filepath.Base(home))
	sample, err := os.ReadFile(share + "/postgresql.conf.sample")
	l.ok(err)
	l.file(share+"/postgresql.conf.sample", 0o644, append(sample, "listen_addresses = '*'\njit = off\n"...))
	l.tree(share)
	l.tree("/usr/lib/locale/C.utf8")
	l.folder("/var/run/postgresql", 0o1777)
	l.folder(volume, 0o1777)
	l.file("/usr/local/bin/docker-entrypoint.sh", 0o755, postgresEntrypoint)
	return l.image(t, config{
		Entrypoint: []string{"docker-entrypoint.sh"},
		Cmd:        []string{"postgres"},
		Env:        []string{searchPath + ":" + home + "/bin", "PGDATA=" + data, "LANG=C.utf8"},
		Volumes:    map[string]struct{}{volume: {}},
		StopSignal: "SIGINT",
	})
}

const mariadbConfig = `[client-server]
socket = /run/mysqld/mysqld.sock
[mariadbd]
datadir = /var/lib/mysql
skip-name-resolve
innodb-log-file-size = 16M
character-set-server = utf8mb4
!includedir /etc/mysql/conf.d/
`

// MariaDB takes the variables and init scripts of the official image, and keeps its data in the image's volume,
// /var/lib/mysql. It has mariadb and mariadb-dump, and healthcheck.sh, which logs in as the user healthcheck.
func MariaDB(t testing.TB) *Image {
	t.Helper()
	const data = "/var/lib/mysql"
	l := debianLayer(t)
	l.programs(Installed(t, "mariadb-server", "/usr/sbin/mariadbd"),
		"/usr/bin/mariadb", "/usr/bin/mariadb-dump", "/usr/bin/my_print_defaults")
	l.copy("/usr/bin/mariadb-install-db", "/usr/bin/mariadb-install-db")
	scripts, err := filepath.Glob("/usr/share/m[ay][rs][iq]*/*.sql")
	l.ok(err)
	for _, script := range scripts {
		l.copy(script, script)
		l.tree(filepath.Join(filepath.Dir(script), "english"))
	}
	l.file("/etc/mysql/my.cnf", 0o644, []byte(mariadbConfig))
	l.folder("/etc/mysql/conf.d", 0o755)
	l.folder("/run/mysqld", 0o1777)
	l.folder(data, 0o1777)
	l.file("/usr/local/bin/docker-entrypoint.sh", 0o755, mariadbEntrypoint)
	l.file("/usr/local/bin/healthcheck.sh", 0o755, []byte("#!/bin/sh\n"+
		"exec mariadb --defaults-extra-file="+data+"/.my-healthcheck.cnf --protocol tcp -h 127.0.0.1 -e 'select 1'\n"))
	return l.image(t, config{
		Entrypoint: []string{"docker-entrypoint.sh"},
		Cmd:        []string{"mariadbd"},
		Env:        []string{searchPath},
		Volumes:    map[string]struct{}{data: {}},
	})
}

// SQLite has sqlite3, a shell and BusyBox's utilities, and no command.
func SQLite(t testing.TB) *Image {
	t.Helper()
	l := alpineLayer(t)
	l.programs(Installed(t, "sqlite3", "/usr/bin/sqlite3"))
	return l.image(t, config{Env: []string{searchPath}})
}
