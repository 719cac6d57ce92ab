package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/bucket"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

// sqliteBank moves money between accounts for ever. One failed check would make it unhealthy.
const sqliteBank = `
services:
  db:
    image: sqlite:3
    stop_signal: SIGKILL
    volumes: [data:/data]
    healthcheck: {test: [CMD, sqlite3, ":memory:", "select 1"], interval: 1s, timeout: 30s, retries: 1}
    x-tug: {backup: {max_pause: 60s}}
    entrypoint: [sh, -c]
    command:
      - |
        sqlite3 /data/bank.db "pragma journal_mode = wal;
          create table if not exists accounts as select value id, 0 balance, randomblob(2000) filler from generate_series(0, 999);
          create index if not exists by_id on accounts (id);
          create table if not exists payments (id integer primary key);"
        i=0
        while :; do
          i=$$((i + 1))
          echo "begin immediate;
            update accounts set balance = balance - 1, filler = randomblob(2000) where id = $$((i * 7 % 1000));
            update accounts set balance = balance + 1, filler = randomblob(2000) where id = $$((i * 13 % 1000));
            insert into payments values (null); commit;"
        done | sqlite3 -cmd ".timeout 30000" -cmd "pragma wal_autocheckpoint = 20" /data/bank.db
volumes: {data: {}}
`

type sqliteTest struct {
	*cluster.Cluster
	t *testing.T
}

// startSQLite runs the bank on the second of two nodes.
func startSQLite(t *testing.T) sqliteTest {
	b := sqliteTest{cluster.New(t, 2), t}
	image := images.SQLite(t)
	for _, n := range b.Nodes {
		image.Load(t, "sqlite:3", n.Host)
	}
	b.StartController()
	b.Join(b.Nodes[1])
	b.Deploy("bank", sqliteBank)
	b.Join(b.Nodes[0])
	b.Eventually("some payments", func() error {
		if r := b.sql("select count(*) > 100 from payments"); r.Stdout != "1\n" {
			return errors.New(r.String())
		}
		return nil
	})
	return b
}

func (b sqliteTest) sql(statements string) cluster.Result {
	return b.Try("exec", "-p", "bank", "db", "sqlite3", "-cmd", ".timeout 30000", "/data/bank.db", statements)
}

func (b sqliteTest) wantSQL(statements, want string) {
	b.t.Helper()
	if r := b.sql(statements); r.Err() != nil || r.Stdout != want {
		b.t.Fatalf("want %q from %v", want, r)
	}
}

// mark commits a table that shows which backup is in use.
func (b sqliteTest) mark(name string) { b.wantSQL("create table "+name+" (x)", "") }

func (b sqliteTest) wantSound(marks string) {
	b.t.Helper()
	b.wantSQL(`pragma integrity_check; pragma journal_mode; select sum(balance), count(*) from accounts;
		select group_concat(name) from sqlite_schema where name like 'mark%'`, "ok\nwal\n0|1000\n"+marks+"\n")
}

// backUp wants a backup of one instant, which the service notices in no way.
func (b sqliteTest) backUp() {
	b.t.Helper()
	before, run := b.Runs("bank"), b.Background("backup", "run", "-p", "bank")
	for ended := false; !ended; {
		select {
		case <-run.Done():
			ended = true
		case <-time.After(100 * time.Millisecond):
		}
		if s := b.Status("bank").Replicas[0].Status; s.GetState() != tugv1.ContainerState_CONTAINER_STATE_READY {
			b.t.Fatalf("during the backup the replica is %v", s)
		}
	}
	if run.ExitCode() != 0 {
		b.t.Fatal(run.Output())
	}
	b.Restarted("bank", before)
	for _, check := range b.Container(b.Nodes[1], "bank", "db").State.Health.Log {
		if check.ExitCode != 0 {
			b.t.Errorf("a health check has failed: %s", check.Output)
		}
	}
	if got := b.newest(); got.Method != tugv1.BackupMethod_BACKUP_METHOD_INSTANT || got.Paused.AsDuration() == 0 || got.Size < 2e6 {
		b.t.Fatalf("the backup is %v", got)
	}
}

func (b sqliteTest) newest() *tugv1.Backup {
	var list tugv1.ListBackupsResponse
	b.JSON(&list, "backup", "ls", "-p", "bank")
	return list.Backups[0]
}

func TestSQLiteComesBack(t *testing.T) {
	t.Parallel()
	for name, initBackups := range map[string]func(sqliteTest){
		"from S3": func(b sqliteTest) {
			s3 := bucket.Start(b.t, b.Nodes[0].Host)
			b.InitBackups(s3.Destination, s3.Env...)
		},
		"from a node": func(b sqliteTest) { b.InitBackups("node:host1") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startSQLite(t)
			b.mark("mark_before")
			initBackups(b)
			b.backUp()
			b.Run("backup", "verify", "-p", "bank")
			backup := b.newest()
			if backup.VerifiedAt == nil || backup.Remarks.GetVerifyProblem() != "" {
				t.Errorf("after its verification the backup is %v", backup)
			}

			b.mark("mark_after")
			b.Run("restore", "-p", "bank", "--yes", "--from", backup.Id)
			b.wantSound("mark_before")
			kept := b.Status("bank").Kept
			if len(kept) != 1 {
				t.Fatalf("the kept copies are %v", kept)
			}
			b.Run("restore", "-p", "bank", "--yes", "--from", kept[0].Spare.Id)
			b.wantSound("mark_before,mark_after")

			b.Nodes[1].PowerOff(t)
			b.AwaitNode(b.Nodes[1], false)
			b.Eventually("the node to count as lost", func() error {
				return b.Try("restore", "-p", "bank", "--node", "host1", "--dry-run").Err()
			})
			b.Run("restore", "-p", "bank", "--yes", "--node", "host1", "--from", backup.Id)
			b.Container(b.Nodes[0], "bank", "db")
			b.wantSound("mark_before")
		})
	}
}

// TestAPauseEndsWithItsAgent kills the real agent while it has a writer paused.
func TestAPauseEndsWithItsAgent(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1)
	n := c.Nodes[0]
	c.Deploy("tally", `
services:
  app: {image: app:1, command: [tally, /data], volumes: [data:/data], x-tug: {backup: {max_pause: 10m}}}
volumes: {data: {}}
`)
	before, id := c.Runs("tally"), c.Container(n, "tally", "app").ID
	data, err := n.Docker.VolumeInspect(t.Context(), "tug_tally_data")
	must(t, err)
	// These make the pause last.
	for i := range 5000 {
		must(t, os.Symlink("written", filepath.Join(data.Mountpoint, strconv.Itoa(i))))
	}

	ctx, cancel := context.WithTimeout(t.Context(), cluster.Patience)
	defer cancel()
	pauses, failed := n.Docker.Events(ctx, events.ListOptions{Filters: filters.NewArgs(filters.Arg("event", "pause"))})
	c.InitBackups(filepath.Join(n.Dir, "backups"))
	run := c.Background("backup", "run", "-p", "tally")
	select {
	case <-pauses:
	case err := <-failed:
		t.Fatalf("no pause: %v\n%s", err, run.Output())
	}
	n.Agent.Kill()
	c.Eventually("the writer to be resumed", func() error {
		if found, err := n.Docker.ContainerInspect(t.Context(), id); err != nil || found.State.Paused {
			return fmt.Errorf("it is paused, or gone: %w", err)
		}
		return nil
	})

	c.StartAgent(n)
	if run.ExitCode() != 0 || strings.Contains(run.Output(), "not of one instant") {
		t.Error(run.Output())
	}
	c.Restarted("tally", before)
	c.Eventually("the copy to be deleted", func() error {
		if left, _ := filepath.Glob(filepath.Join(n.Dir, "docker", ".tug-copies", "*")); len(left) > 0 {
			return fmt.Errorf("there are %v", left)
		}
		return nil
	})
}
