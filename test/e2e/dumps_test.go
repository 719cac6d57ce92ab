package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/bucket"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

const twoDatabases = `
services:
  pg:
    image: postgres:debian
    environment: {POSTGRES_PASSWORD: sesame, PGUSER: postgres}
    healthcheck: {test: pg_isready -h 127.0.0.1, interval: 1s, start_period: 90s}
    x-tug: {replicas: 1, placement: {labels: [data]}}
  maria:
    image: mariadb:debian
    environment: {MARIADB_ROOT_PASSWORD: sesame, MARIADB_DATABASE: bank}
    volumes: ["accounts:/var/lib/mysql"]
    healthcheck: {test: healthcheck.sh, interval: 1s, start_period: 90s}
    x-tug: {placement: {labels: [data]}}
volumes:
  accounts:
`

const mariaBank = `
create table accounts (id int primary key, balance int, index (balance));
create table transfers (id int auto_increment primary key, amount int);
insert into accounts select seq, 0 from seq_0_to_1000;
delimiter //
create procedure trade() loop
	set @amount = 1 + floor(rand() * 100), @payer = 1 + floor(rand() * 1000);
	start transaction;
	update accounts set balance = balance - @amount where id = @payer;
	insert into transfers (amount) values (@amount);
	update accounts set balance = balance + @amount where id = 0;
	commit;
	do sleep(0.02);
end loop//
`

// database is a service of the project bank, with a client that takes SQL as its last argument.
type database struct {
	c       *cluster.Cluster
	service string
	client  []string
}

func bankDatabases(c *cluster.Cluster) (pg, maria database) {
	return database{c, "pg", []string{"psql", "-tAc"}},
		database{c, "maria", []string{"mariadb", "-uroot", "-psesame", "-N", "bank", "-e"}}
}

func (d database) command(arguments ...string) []string {
	return append([]string{"exec", "-p", "bank", d.service, "--"}, arguments...)
}

func (d database) query(sql string) []string { return append(d.command(d.client...), sql) }

func (d database) ask(sql string) string { return strings.TrimSpace(d.c.Run(d.query(sql)...).Stdout) }

// awaitAbove waits until a query gives a number above a limit, and returns it.
func (d database) awaitAbove(limit int, sql string) (number int) {
	d.c.Eventually(fmt.Sprintf("%s to give more than %d", sql, limit), func() (err error) {
		if number, err = strconv.Atoi(d.ask(sql)); err == nil && number <= limit {
			err = fmt.Errorf("it gives %d", number)
		}
		return err
	})
	return number
}

func wantDumps(t *testing.T, c *cluster.Cluster, count int) {
	t.Helper()
	var list tugv1.ListBackupsResponse
	c.JSON(&list, "backup", "ls", "-p", "bank")
	for _, b := range list.GetBackups() {
		if b.GetMethod() != tugv1.BackupMethod_BACKUP_METHOD_DUMP {
			t.Errorf("this is no dump: %v", b)
		}
	}
	if len(list.GetBackups()) < count {
		t.Fatalf("want %d backups: %v", count, &list)
	}
}

func TestDatabasesThatWereDumpedUnderLoadComeBackOnAnotherNode(t *testing.T) {
	t.Parallel()
	for name, initialise := range map[string]func(*testing.T, *cluster.Cluster){
		"node": func(_ *testing.T, c *cluster.Cluster) { c.InitBackups("node:host1") },
		"S3": func(t *testing.T, c *cluster.Cluster) {
			b := bucket.Start(t, c.Nodes[0].Host)
			c.InitBackups(b.Destination, b.Env...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := cluster.Start(t, 3)
			from, to := c.Nodes[1], c.Nodes[2]
			images.Postgres(t).Load(t, "postgres:debian", from.Host, to.Host)
			images.MariaDB(t).Load(t, "mariadb:debian", from.Host, to.Host)
			initialise(t, c)
			c.Run("node", "label", from.Name, "data")
			c.Deploy("bank", twoDatabases)
			c.Run("node", "label", to.Name, "data")

			pg, maria := bankDatabases(c)
			c.Run(pg.command("pgbench", "--initialize", "--quiet")...)
			maria.ask(mariaBank)
			c.Background(pg.command("pgbench", "--client=2", "--rate=50", "--time=600", "--no-vacuum")...)
			c.Background(maria.query("call trade()")...)
			const pgCount, mariaCount = "select count(*) from pgbench_history", "select count(*) from transfers"
			pgBefore, mariaBefore := pg.awaitAbove(10, pgCount), maria.awaitAbove(10, mariaCount)
			c.Run("backup", "run", "-p", "bank")
			wantDumps(t, c, 2)
			// The load has lasted.
			pg.awaitAbove(pg.awaitAbove(pgBefore, pgCount), pgCount)
			maria.awaitAbove(maria.awaitAbove(mariaBefore, mariaCount), mariaCount)
			pg.ask("create table later ()")
			maria.ask("create table later (n int)")
			if name == "S3" {
				c.Run("backup", "verify", "-p", "bank", "maria")
			}

			c.Run("restore", "-p", "bank", "--node", to.Name, "--yes")
			c.Container(to, "bank", "pg")
			c.Container(to, "bank", "maria")
			c.Run(pg.command("pg_amcheck", "--all", "--install-missing", "--heapallindexed", "--parent-check")...)
			for _, check := range []struct{ got, want string }{
				{pg.ask(fmt.Sprintf(`select count(*) >= %d, sum(delta) = (select sum(abalance) from pgbench_accounts),
					sum(delta) = (select sum(tbalance) from pgbench_tellers), sum(delta) = (select sum(bbalance) from pgbench_branches),
					(select count(*) from pgbench_accounts), to_regclass('later') is null from pgbench_history`, pgBefore)),
					"t|t|t|t|100000|t"},
				{maria.ask("check table accounts, transfers extended"),
					"bank.accounts\tcheck\tstatus\tOK\nbank.transfers\tcheck\tstatus\tOK"},
				{maria.ask(fmt.Sprintf(`select count(*) >= %d, sum(amount) = (select balance from accounts where id = 0),
					(select sum(balance) from accounts) from transfers; show tables`, mariaBefore)),
					"1\t1\t0\naccounts\ntransfers"},
			} {
				if check.got != check.want {
					t.Errorf("got %q, want %q", check.got, check.want)
				}
			}
		})
	}
}

const bankWithNotes = `
services:
  pg:
    image: postgres:debian
    environment: {POSTGRES_PASSWORD: sesame, PGUSER: postgres}
    healthcheck: {test: pg_isready -h 127.0.0.1, interval: 1s, start_period: 90s}
  notes:
    image: sqlite:alpine
    init: true
    command: [sleep, "1000"]
    volumes: ["notes:/data"]
    x-tug:
      backup:
        command: [sqlite3, /data/notes.db, .dump]
        restore: [sqlite3, -bail, /data/notes.db]
volumes:
  notes:
`

func TestDumpsMakeWayForReleasesAndOutlastNoAgent(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1)
	node := c.Nodes[0]
	images.Postgres(t).Load(t, "postgres:debian", node.Host)
	images.SQLite(t).Load(t, "sqlite:alpine", node.Host)
	c.InitBackups("node:host1")
	c.Deploy("bank", bankWithNotes)
	pg, _ := bankDatabases(c)
	notes := database{c, "notes", []string{"sqlite3", "/data/notes.db"}}
	notes.ask("create table notes as select 'kept'")
	pg.ask("create table held ()")

	// These reach PostgreSQL while the agent is dead too.
	psql := []string{"exec", c.Container(node, "bank", "pg").ID, "psql", "-tAc"}
	awaitBackend := func(what, where string, passes func(pid string) bool) (pid string) {
		c.Eventually(what, func() error {
			output, err := node.Command(t.Context(), "docker", append(psql, "select pid from pg_stat_activity where "+where)...).Output()
			if pid = strings.TrimSpace(string(output)); err == nil && !passes(pid) {
				err = fmt.Errorf("the backend is %q", pid)
			}
			return err
		})
		return pid
	}
	const dumping = "application_name = 'tug-backup' and wait_event_type = 'Lock'"
	exists := func(pid string) bool { return pid != "" }
	node.Spawn(t, "docker", append(psql, "begin; lock table held; select pg_sleep(1000)")...)
	holder := awaitBackend("the lock", "wait_event = 'PgSleep'", exists)
	backup := c.Background("backup", "run", "-p", "bank")
	first := awaitBackend("the dump to wait", dumping, exists)

	c.Deploy("bank", edit(bankWithNotes, `"1000"`, `"2000"`))
	awaitBackend("the dump to be tried again", dumping, func(pid string) bool { return pid != "" && !strings.Contains(pid, first) })
	node.Agent.Kill()
	awaitBackend("the dump to end", "application_name = 'tug-backup'", func(pid string) bool { return pid == "" })
	c.StartAgent(node)
	ended, err := node.Command(t.Context(), "docker", append(psql, "select pg_terminate_backend("+holder+")")...).Output()
	if string(ended) != "t\n" {
		t.Errorf("PostgreSQL has dropped its other connections: %q, %v", ended, err)
	}
	<-backup.Done()
	wantDumps(t, c, 2)

	scratch := func(want bool) {
		c.Eventually(fmt.Sprint("a scratch container's existence to be ", want), func() error {
			found, err := node.Docker.ContainerList(t.Context(),
				container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", "tug.one-off"))})
			if err == nil && len(found) > 0 != want {
				err = fmt.Errorf("there are %d", len(found))
			}
			return err
		})
	}
	c.Background("backup", "verify", "-p", "bank", "notes")
	scratch(true)
	node.Agent.Kill()
	c.StartAgent(node)
	c.Run("backup", "verify", "-p", "bank")
	scratch(false)

	notes.ask("delete from notes")
	c.Run("restore", "-p", "bank", "notes", "--yes")
	if got := notes.ask("pragma integrity_check; select * from notes"); got != "ok\nkept" {
		t.Errorf("got %q", got)
	}
}
