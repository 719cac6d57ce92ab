package reconciler

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	docker "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/test/databases"
	"github.com/tugctl/tug/test/hosts"
)

// TestDumps tests package dump, whose scratch containers need an agent.
func TestDumps(t *testing.T) {
	t.Parallel()
	host := startHost(t)
	databases.Load(t, host)
	for name, scenario := range map[string]func(*dumpRig){
		"PostgreSQL comes back":          postgresComesBack,
		"PostgreSQL with BusyBox":        postgresWithBusyBox,
		"PostgreSQL gives way, and ends": postgresGivesWayAndEnds,
		"MariaDB comes back":             mariadbComesBack,
		"commands":                       customCommands,
		"an image without a shell":       dumpWithoutShell,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &dumpRig{rig: newRig(t, host)}
			r.runner = &dump.Runner{Engine: r.set.node.Engine, OneOffs: r.set.OneOffs}
			scenario(r)
			left, err := host.Docker.ContainerList(t.Context(), docker.ListOptions{
				All: true, Filters: filters.NewArgs(filters.Arg("label", "tug.one-off="+r.plan.Project)),
			})
			if err != nil || len(left) > 0 {
				t.Errorf("scratch containers are left: %v, %v", left, err)
			}
		})
	}
}

// dumpRig has the service db, with one volume.
type dumpRig struct {
	*rig
	runner *dump.Runner
	db     *tugv1.ContainerPlan
	dump   *tugv1.Dump
}

// deploy takes the fields of db's spec, and the target of its volume.
func (r *dumpRig) deploy(d *tugv1.Dump, target, spec string) {
	name := r.plan.Project + "_data"
	r.plan.Volumes = []*tugv1.VolumePlan{{Volume: &tugv1.Volume{Name: name}}}
	r.db = r.put("db", "a", fmt.Sprintf(`spec { mounts {type: MOUNT_TYPE_VOLUME source: %q target: %q} %s }`, name, target, spec))
	r.apply()
	r.await(r.db, "READY")
	d.Service, d.Slot, d.Covers = "db", 1, []string{"data"}
	r.dump = d
}

func (r *dumpRig) place() *tugv1.DataPlace { return volume.AtVolume(r.plan.Project + "_data") }

// ordered returns the plan as it is while db is backed up and restored.
func (r *dumpRig) ordered() *tugv1.NodePlan {
	plan := proto.CloneOf(r.plan)
	plan.Scratch = []*tugv1.NodePlan{{Containers: []*tugv1.ContainerPlan{r.db}, Secrets: plan.Secrets}}
	plan.Data = &tugv1.DataPlan{Backups: []*tugv1.BackupOrder{{Items: []*tugv1.BackupItem{{Name: "data", Place: r.place()}}}}}
	return plan
}

func (r *dumpRig) take() ([]byte, error) {
	var out bytes.Buffer
	err := r.runner.Take(r.Context(), r.plan.Project, r.ordered(), r.dump, &out)
	return out.Bytes(), err
}

func (r *dumpRig) mustTake() []byte {
	r.Helper()
	taken, err := r.take()
	r.must(err)
	return taken
}

func (r *dumpRig) givesWay(saying string) {
	r.Helper()
	taken, err := r.take()
	if _, ok := errors.AsType[*dump.GaveWayError](err); !ok || len(taken) > 0 {
		r.Fatalf("got %d bytes and %v, want it to give way", len(taken), err)
	}
	r.contains(err.Error(), saying)
}

func (r *dumpRig) folder() string {
	folder, err := os.MkdirTemp(r.host.Dir, "copy")
	r.must(err)
	return folder
}

func (r *dumpRig) load(in io.Reader) (folder string, err error) {
	folder = r.folder()
	return folder, r.runner.Load(r.Context(), r.plan.Project, r.ordered(), r.dump, []dump.Copy{{Place: r.place(), Path: folder}}, in)
}

func (r *dumpRig) loadFails(in io.Reader, saying string) {
	r.Helper()
	_, err := r.load(in)
	r.contains(fmt.Sprint(err), saying)
}

func (r *dumpRig) check(folder string) error {
	return r.runner.Check(r.Context(), r.plan.Project, r.ordered(), "db", 1, []dump.Copy{{Place: r.place(), Path: folder}})
}

// restore loads a dump, checks the result, and runs db on it.
func (r *dumpRig) restore(taken []byte) {
	r.Helper()
	folder, err := r.load(bytes.NewReader(taken))
	r.must(err)
	r.must(r.check(folder))
	restored := proto.CloneOf(r.db)
	restored.Key.ConfigHash, restored.Name = "b", r.db.Name+"-restored"
	restored.Spec.Mounts[0] = &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: folder, Target: r.db.Spec.Mounts[0].Target}
	r.plan.Containers, r.db = []*tugv1.ContainerPlan{restored}, restored
	r.apply()
	r.await(restored, "READY")
}

// file returns a read-only mount of some text.
func (r *dumpRig) file(target, text string) string {
	source := filepath.Join(r.folder(), "file")
	r.must(os.WriteFile(source, []byte(text), 0o644))
	return fmt.Sprintf(`mounts {type: MOUNT_TYPE_BIND source: %q target: %q read_only: true}`, source, target)
}

// in runs a shell script in db, and returns its output.
func (r *dumpRig) in(script string, arguments ...string) string {
	r.Helper()
	arguments = append([]string{"exec", r.db.Name, "sh", "-ec", script, "sh"}, arguments...)
	output, err := r.host.Command(r.Context(), "docker", arguments...).CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v: %s", script, err, output)
	}
	return string(output)
}

func (r *dumpRig) same(got, want string) {
	r.Helper()
	if got != want {
		r.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func env(pairs ...string) (text string) {
	for i := 0; i < len(pairs); i += 2 {
		text += fmt.Sprintf("environment {key: %q value: %q} ", pairs[i], pairs[i+1])
	}
	return text
}

func healthcheck(command string) string {
	return fmt.Sprintf(`healthcheck {test: ["CMD-SHELL", %q] interval {nanos: 500000000} retries: 500} `, command)
}

const postgresSetup = `
create table init_runs as select 1 as n;
create role reader login password 'its own';
create role "odd 'role" in role reader;
grant select on init_runs to reader;
create function twice(n int) returns int language plpgsql as 'begin return 2 * n; end';
create function stamp() returns trigger language plpgsql as 'begin new.n := twice(new.n); return new; end';
create trigger stamp before insert on init_runs for each row execute function stamp();
insert into init_runs values (21);
select lo_from_bytea(4242, 'large');
alter database postgres set work_mem = '7MB';
create database "host=x 'é" template template0 encoding 'LATIN1' locale 'C';
alter database "host=x 'é" set default_transaction_read_only = on;
\c template1
create table in_template ();
`

func postgresComesBack(r *dumpRig) {
	r.deploy(&tugv1.Dump{Preset: "postgres"}, "/var/lib/postgresql/data",
		`image: "postgres:debian" command {values: ["-p", "6543", "-c", "max_connections=20"]} `+
			healthcheck("pg_isready -h 127.0.0.1 -p 6543")+
			env("POSTGRES_USER", "Shop Keeper", "POSTGRES_DB", "shop", "POSTGRES_PASSWORD_FILE", "/run/secrets/password",
				"POSTGRES_INITDB_ARGS", "--auth=scram-sha-256 --data-checksums", "PGDATA", "/var/lib/postgresql/data/pg data")+
			r.file("/run/secrets/password", "s3same $x\n")+r.file("/docker-entrypoint-initdb.d/setup.sql", postgresSetup))
	const login = `export PGPORT=6543 PGUSER='Shop Keeper' PGPASSWORD='s3same $x' PGDATABASE=shop; cd "$PGDATA"; `
	r.in(login + `psql -c "alter system set work_mem = '5MB'"; echo '# mine' >> pg_hba.conf
		gosu postgres sh -c 'mkdir conf.d; umask 077; echo key > "conf.d/a key"; : > conf.d/empty'`)
	const describe = login + `pg_dumpall | grep -av 'restrict '; psql -c '\drds' -c 'show data_checksums'
		psql -c 'select datname, pg_encoding_to_char(encoding), datcollate, datistemplate,
			array(select unnest(datacl)::text order by 1) from pg_database order by 1'
		cat pg_hba.conf postgresql.auto.conf conf.d/*; stat -c '%n %a %U' . conf.d/* pg_hba.conf
		PGPASSWORD='its own' psql -U reader -h 127.0.0.1 -c 'table init_runs'`
	before := r.in(describe)
	r.contains(before, "42", "LATIN1", "in_template", "work_mem=7MB", "# mine")

	taken := r.mustTake()
	r.loadFails(bytes.NewReader(taken[:len(taken)-5]), "cut off")
	r.loadFails(bytes.NewReader(bytes.Replace(taken, []byte("CREATE TRIGGER"), []byte("CREATE TIGER"), 1)), "syntax error")
	r.restore(taken)
	r.same(r.in(describe), before)
}

func postgresWithBusyBox(r *dumpRig) {
	r.deploy(&tugv1.Dump{Preset: "postgres"}, "/var/lib/postgresql",
		`image: "postgres:alpine" user: "1234:1234" read_only: true cap_drop: "ALL" init: true `+
			`tmpfs {key: "/tmp"} tmpfs {key: "/var/run/postgresql" value: "mode=1777"} `+
			healthcheck("pg_isready -h 127.0.0.1 -U postgres")+env("POSTGRES_PASSWORD", "sesame"))
	r.in(`psql -U postgres -c 'create table kept as select 42'; touch /var/lib/postgresql/.psql_history`)
	taken := r.mustTake()

	r.in(`mkdir /var/lib/postgresql/17; touch /var/lib/postgresql/17/PG_VERSION`)
	r.givesWay("/var/lib/postgresql/17/PG_VERSION is outside its data directory")
	notADatabase := r.folder()
	r.contains(fmt.Sprint(r.check(notADatabase)), "empty")
	r.must(os.WriteFile(filepath.Join(notADatabase, "notes"), nil, 0o644))
	r.contains(fmt.Sprint(r.check(notADatabase)), "no database in /var/lib/postgresql/18/docker")

	damaged, err := r.load(bytes.NewReader(taken))
	r.must(err)
	r.must(os.Truncate(filepath.Join(damaged, "18/docker/global/pg_control"), 10))
	r.contains(fmt.Sprint(r.check(damaged)), "db exited with code", "pg_control")

	r.restore(taken)
	r.same(r.in(`psql -U postgres -tAc 'table kept'`), "42\n")
}

func postgresGivesWayAndEnds(r *dumpRig) {
	r.deploy(&tugv1.Dump{Preset: "postgres"}, "/var/lib/postgresql/data",
		`image: "postgres:debian" `+healthcheck("pg_isready -h 127.0.0.1")+env("POSTGRES_PASSWORD", "sesame", "PGUSER", "postgres"))
	sql := func(query string) string { return r.in(`psql -tAc "$1"`, query) }
	sql("create table first (); create table held ()")

	// The dump locks the first table, and then waits for the second, which is a wait that outlasts a killed client.
	r.must(r.host.Command(r.Context(), "docker", "exec", "-d", r.db.Name,
		"psql", "-c", "begin; lock table held; select pg_sleep(1000)").Run())
	const sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
	const dumpers = "select count(*) || ' of ' || count(*) filter (where wait_event_type = 'Lock') " +
		"from pg_stat_activity where application_name = 'tug-backup'"
	r.eventually("1", func() string { return sql(sleepers) })
	ctx, cancel := context.WithCancel(r.Context())
	ended := make(chan error)
	go func() { ended <- r.runner.Take(ctx, r.plan.Project, r.ordered(), r.dump, io.Discard) }()
	r.eventually("1 of 1", func() string { return sql(dumpers) })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		r.Errorf("got %v", err)
	}
	r.eventually("0 of 0", func() string { return sql(dumpers) })
	// PostgreSQL would have dropped every connection for an orphan that died of a signal.
	r.same(sql(sleepers), "1\n")
	sql("select pg_terminate_backend(pid) from pg_stat_activity where wait_event = 'PgSleep'")

	r.in(`gosu postgres mkdir /tmp/space; psql -c "create tablespace fast location '/tmp/space'"`)
	r.givesWay("it has the tablespace fast")
	r.in(`psql -c "alter role postgres password 'other'"; sed -i s/trust/scram-sha-256/ $PGDATA/pg_hba.conf; kill -HUP 1`)
	r.eventually("cannot log in as postgres", func() string { _, err := r.take(); return fmt.Sprint(err) })
	r.db.Key.ConfigHash = "gone"
	r.givesWay("db is not running")
}

const mariadbSetup = `
create table runs (n int, text varchar(9) character set latin1, bytes blob);
create trigger doubled before insert on runs for each row set new.n = 2 * new.n;
insert into runs values (21, 'e', x'00ff0d0a');
create role auditor;
create user reader identified by 'its own';
grant select on shop.runs to reader, auditor;
grant auditor to reader;
create definer = reader view inner_view as select n from runs;
create definer = reader view a_outer_view as select n from inner_view;
create function twice(n int) returns int deterministic return 2 * n;
create event nightly on schedule every 1 day starts '2037-01-01' do delete from runs;
create database ` + "`odd 'name`" + ` character set latin2;
create sequence numbers;
`

func mariadbComesBack(r *dumpRig) {
	r.deploy(&tugv1.Dump{Preset: "mysql"}, "/var/lib/mysql",
		`image: "mariadb:debian" command {values: ["--port=3307", "--socket=/tmp/other.sock", "--log-bin=binlog"]} `+
			healthcheck("healthcheck.sh")+
			env("MYSQL_ROOT_PASSWORD_FILE", "/run/secrets/password", "MARIADB_DATABASE", "shop")+
			r.file("/run/secrets/password", "s3same $x\n")+r.file("/docker-entrypoint-initdb.d/setup.sql", mariadbSetup))
	const login = `export MYSQL_PWD='s3same $x'; sql() { mariadb -S /tmp/other.sock -N "$@"; }; `
	const describe = login + `mariadb-dump -S /tmp/other.sock --skip-comments --hex-blob -RE --databases shop "odd 'name"
		sql -e 'select user, host, priv from mysql.global_priv order by 1, 2; show grants for reader; select sys.format_bytes(1)'
		MYSQL_PWD='its own' sql -u reader -e 'select n from shop.runs'; stat -c '%a %U' /var/lib/mysql/.my-healthcheck.cnf`
	before := r.in(describe)
	r.contains(before, "42", "nightly", "latin2", "auditor", "doubled", "twice")
	taken := r.mustTake()

	r.in(login + `sql -e 'create table shop.old (n int) engine MyISAM'`)
	r.givesWay("the table shop.old uses MyISAM")
	r.in(login + `sql -e 'drop table shop.old; create table shop.far (n int) data directory "/tmp"'`)
	r.givesWay("the table shop.far has a directory of its own")
	r.in(login + `sql -e "set password = password('random')"`)
	r.givesWay("cannot log in as root: ERROR 1045")

	// It is ready only if the health check's file still fits its account.
	r.restore(taken)
	r.same(r.in(describe), before)
}

func customCommands(r *dumpRig) {
	shell := func(script string) []string { return []string{"sh", "-ec", script} }
	live := r.folder()
	r.plan.Secrets = []*tugv1.Secret{{Name: "key", Version: 1, Value: []byte("hush-hush")}}
	r.deploy(&tugv1.Dump{
		Command: []string{"sqlite3", "/data/db", ".dump"},
		Restore: shell(`sqlite3 -bail /data/db; ls /sys/class/net > /data/networks; cat /run/secrets/key > /data/key
			touch /uploads/new; ! touch /etc/app/new; ls /etc/app /uploads > /data/seen`),
	}, "/data", `image: "sqlite:alpine" init: true command {values: ["sleep", "1000"]} secrets {key: "key" value: 1}
		mounts {type: MOUNT_TYPE_SECRET source: "key" target: "/run/secrets/key"} `+healthcheck("true")+
		fmt.Sprintf(`mounts {type: MOUNT_TYPE_BIND source: %q target: "/uploads"}
			mounts {type: MOUNT_TYPE_BIND source: %[1]q target: "/etc/app"}`, live))
	r.in(`sqlite3 /data/db 'create table kept as select 42'; touch /uploads/old`)
	taken := r.mustTake()
	folder, err := r.load(bytes.NewReader(taken))
	r.must(err)
	seen, err := r.host.Command(r.Context(), "sh", "-c",
		`cd "$0"; sqlite3 db 'select * from kept'; cat networks key seen; ls "$1"`, folder, live).CombinedOutput()
	r.must(err)
	r.same(string(seen), "42\nlo\nhush-hush/etc/app:\nold\n\n/uploads:\nnew\nold\n")
	r.loadFails(io.MultiReader(bytes.NewReader(taken), iotest.ErrReader(errors.New("the bucket is away"))), "the bucket is away")

	for script, want := range map[string]string{
		"true": "wrote nothing",
		"echo half; echo $(cat /run/secrets/key) is wrong >&2; exit 3": "exited with code 3: *** is wrong",
	} {
		r.dump.Command = shell(script)
		_, err := r.take()
		r.contains(fmt.Sprint(err), want)
	}

	// A program that ignores SIGTERM ends too, here because its output cannot be stored.
	r.dump.Command = shell(`trap '' TERM; echo some; sleep 987 | cat`)
	reader, writer := io.Pipe()
	reader.CloseWithError(errors.New("no room"))
	r.contains(fmt.Sprint(r.runner.Take(r.Context(), r.plan.Project, r.ordered(), r.dump, writer)), "no room")
	if processes := r.processes(); strings.Contains(processes, "987") {
		r.Errorf("it still runs:\n%s", processes)
	}
}

// processes returns the command lines in db.
func (r *dumpRig) processes() (lines string) {
	id := r.inspect(r.db).ID
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		if cgroups, _ := os.ReadFile(folder + "/cgroup"); bytes.Contains(cgroups, []byte(id)) {
			command, _ := os.ReadFile(folder + "/cmdline")
			lines += strings.ReplaceAll(string(command), "\x00", " ") + "\n"
		}
	}
	r.contains(lines, "\n")
	return lines
}

func dumpWithoutShell(r *dumpRig) {
	r.deploy(&tugv1.Dump{Preset: "postgres"}, "/data", "")
	r.givesWay("its image has no bash")
	r.db.Spec.Mounts[0].Subpath = "part"
	r.givesWay("it does not mount all of")
	r.db.Spec.Mounts[0].Subpath = ""

	r.dump.Preset, r.dump.Command = "", []string{"/app", "sleep"}
	ctx, cancel := context.WithCancel(r.Context())
	ended := make(chan error)
	go func() { ended <- r.runner.Take(ctx, r.plan.Project, r.ordered(), r.dump, io.Discard) }()
	r.eventually("/app sleep", r.processes)
	cancel()
	r.contains(fmt.Sprint(<-ended), "canceled")
	hosts.Eventually(r, patience, "the command's end", func() error {
		if processes := r.processes(); strings.Contains(processes, "/app sleep") {
			return errors.New(processes)
		}
		return nil
	})

	folder := r.folder()
	r.must(os.WriteFile(filepath.Join(folder, "data"), nil, 0o644))
	r.db.ReadyPort = 80
	r.must(r.check(folder))
	r.db.Spec.Command = &tugv1.Arguments{Values: []string{"exit", "3"}}
	r.contains(fmt.Sprint(r.check(folder)), "db exited with code 3")
}
