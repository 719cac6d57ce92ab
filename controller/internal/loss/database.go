package loss

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// database is a well-known server that keeps its data in one directory, which only one process may write to.
type database struct {
	// images are the last parts of its images' names.
	images []string
	// dir is the default data directory. variable and flag choose another.
	dir, variable, flag string
	// mountPoints are paths that nothing else uses, so a mount there tells of it whatever the image is called.
	mountPoints []string
}

const postgresHome = "/var/lib/postgresql"

var databases = []*database{
	{
		images: []string{"postgres", "postgis", "pgvector", "timescaledb"},
		dir:    postgresHome + "/data", variable: "PGDATA", flag: "-D", mountPoints: []string{postgresHome},
	},
	{
		images: []string{"mysql", "mysql-server", "mariadb", "percona", "percona-server"},
		dir:    "/var/lib/mysql", flag: "--datadir",
	},
	{images: []string{"mongo", "mongodb-community-server"}, dir: "/data/db", flag: "--dbpath"},
	{images: []string{"redis", "valkey", "redis-stack", "redis-stack-server"}, dir: "/data", flag: "--dir"},
	{images: []string{"clickhouse", "clickhouse-server"}, dir: "/var/lib/clickhouse"},
	{images: []string{"elasticsearch"}, dir: "/usr/share/elasticsearch/data"},
	{images: []string{"opensearch"}, dir: "/usr/share/opensearch/data"},
	{images: []string{"rabbitmq"}, dir: "/var/lib/rabbitmq"},
	{dir: "/bitnami/postgresql/data", mountPoints: []string{"/bitnami/postgresql"}},
	{dir: "/bitnami/mysql/data", mountPoints: []string{"/bitnami/mysql"}},
	{dir: "/bitnami/mariadb/data", mountPoints: []string{"/bitnami/mariadb"}},
	{dir: "/bitnami/mongodb/data", mountPoints: []string{"/bitnami/mongodb"}},
	{dir: "/bitnami/redis/data"},
}

// databaseOf returns the database that a service's mounts or image tell of, or nil.
func databaseOf(s *tugv1.Service) *database {
	if model.IsHook(s) {
		return nil // It only inherits the image and the mounts of one.
	}
	for _, db := range databases {
		// Any app may keep its uploads under /data.
		if model.Within(db.dir, "/data") {
			continue
		}
		if slices.ContainsFunc(s.GetContainer().GetMounts(), db.mountedAt) {
			return db
		}
	}
	return databaseByImage(s)
}

// DatabaseDir returns the data directory of the well-known database that a service runs, or "" if it runs none.
// If neither its image nor its mounts tell of one, it is taken to run that of the official image, if any.
func DatabaseDir(s *tugv1.Service, image string) string {
	if db := cmp.Or(databaseOf(s), databaseNamed(image)); db != nil {
		return db.dataDir(s)
	}
	return ""
}

func (db *database) mountedAt(m *tugv1.Mount) bool {
	return model.HoldsData(m) && (model.Within(m.GetTarget(), db.dir) || slices.Contains(db.mountPoints, m.GetTarget()))
}

func databaseByImage(s *tugv1.Service) *database { return databaseNamed(path.Base(repository(s))) }

func databaseNamed(name string) *database {
	for _, db := range databases {
		if slices.Contains(db.images, name) {
			return db
		}
	}
	return nil
}

// dataDir returns where a service that runs the database has its data.
func (db *database) dataDir(s *tugv1.Service) string {
	if dir := db.chosenDir(s); dir != "" {
		return dir
	}
	// From version 18, PostgreSQL's image has a directory for each major version.
	if major := postgresMajor(s); db.variable == "PGDATA" && major >= 18 {
		return path.Join(postgresHome, strconv.Itoa(major), "docker")
	}
	return db.dir
}

// chosenDir returns the data directory that a service's command or environment names, or "".
func (db *database) chosenDir(s *tugv1.Service) string {
	dir := s.GetContainer().GetEnvironment()[db.variable]
	args := s.GetContainer().GetCommand().GetValues()
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, db.flag+"="); ok {
			dir = value
		} else if arg == db.flag && i+1 < len(args) {
			dir = args[i+1]
		}
	}
	if !path.IsAbs(dir) {
		return ""
	}
	return path.Clean(dir)
}

// postgresTag matches tags such as 17, 17.2-alpine, pg17 and 2.18.0-pg17.
var postgresTag = regexp.MustCompile(`:(?:[^/]*pg)?(\d\d)(?:[.a-z-][^/]*)?$`)

// postgresMajor returns the major version in the tag of a PostgreSQL image, or 0.
func postgresMajor(s *tugv1.Service) int {
	image, _, _ := strings.Cut(s.GetContainer().GetImage(), "@")
	match := postgresTag.FindStringSubmatch(image)
	if db := databaseByImage(s); match == nil || db == nil || db.variable != "PGDATA" {
		return 0
	}
	major, _ := strconv.Atoi(match[1])
	return major
}

// mountAround returns the innermost mount that holds a directory, or nil.
func mountAround(s *tugv1.Service, dir string) (found *tugv1.Mount) {
	for _, m := range s.GetContainer().GetMounts() {
		if model.Within(dir, m.GetTarget()) && len(m.GetTarget()) > len(found.GetTarget()) {
			found = m
		}
	}
	return found
}

// location is a directory as its node has it, whichever mount shows it.
type location struct {
	kind tugv1.MountType
	path string
}

// locate returns the location of a directory inside a mount.
func locate(m *tugv1.Mount, dir string) location {
	kind := m.GetType()
	if model.InPersistentDir(m) {
		kind = tugv1.MountType_MOUNT_TYPE_DATA
	}
	return location{kind, path.Join(m.GetSource(), m.GetSubpath(), strings.TrimPrefix(dir, m.GetTarget()))}
}
