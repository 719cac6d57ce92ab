package e2e

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

const writers = `
services:
  db:
    image: postgres:15
    environment: {POSTGRES_PASSWORD: secret}
    ports: ["5432:5432"]
    volumes: ["db:/var/lib/postgresql/data"]
    x-tug: {placement: {nodes: [DB_NODE]}}
  scribe:
    image: scribe:1
    command: ["128", /data/mapped]
    ports: ["8080:8080"]
    volumes: ["./pages:/data"]
    x-tug: {placement: {nodes: [SCRIBE_NODE]}}
volumes:
  db: {}
`

const (
	makeOddFiles = `head -c 32M /dev/urandom > new; mv new mapped
		mkdir odd; cd odd; echo a > a; ln a b; ln -s /nowhere link; mkfifo fifo; truncate -s 64M holes; echo end >> holes
		chown -h 1234:4321 . a link; chmod 4750 a; setfattr -n user.note -v kept a; setfacl -m u:77:r holes
		setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 a`
	describeOddFiles = `cd odd; stat -c '%N %F %a %u:%g %h %s %y' . *; getfattr -h -d -m - -e hex . *; du -m holes`

	// transfer is pgbench's own transaction, cut down, and with the run's number in the history.
	transfer = `\set aid random(1, 100000)
		\set delta random(-5000, 5000)
		BEGIN;
		UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
		INSERT INTO pgbench_history (tid, aid, delta) VALUES (:run, :aid, :delta);
		END;`
)

func TestDataMovesBackAndForthUnderWriters(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 3)
	small, two, three := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	small.AgentDir = filepath.Join(small.SmallDisk(t, "small", 24<<20).Path, "agent")
	images.Postgres(t).Load(t, "postgres:15", two.Host, three.Host)
	images.Scribe(t).Load(t, "scribe:1", small.Host, two.Host, three.Host)
	c.StartController()
	c.Join(c.Nodes...)
	on := func(db, scribe string) string {
		return strings.NewReplacer("DB_NODE", db, "SCRIBE_NODE", scribe).Replace(writers)
	}
	c.Deploy("shop", on("host2", "host2"))

	inPages := func(n *cluster.Node, script string) string {
		return c.Shell(n, "set -e; cd "+c.MountSource(n, "shop", "scribe")+"; "+script)
	}
	inPages(two, makeOddFiles)
	oddFiles := inPages(two, describeOddFiles)
	dictation, bank := c.Dictate(two, three), startBank(t, c, two, three)
	check := func(n *cluster.Node, keptCopies int) {
		t.Helper()
		t.Logf("the scribe's longest silence on the way to %s: %v", n.Name, dictation.Check(n))
		bank.check(n)
		if got := inPages(n, describeOddFiles); got != oddFiles {
			t.Errorf("%s has\n%s\nand not\n%s", n.Name, got, oddFiles)
		}
		c.Eventually("the old copies and their sizes", func() error {
			kept := c.Status("shop").GetKept()
			for _, old := range kept {
				if old.GetSize() < 30<<20 {
					return fmt.Errorf("the status has %v", old)
				}
			}
			if len(kept) != keptCopies {
				return fmt.Errorf("the status has %v", kept)
			}
			return nil
		})
	}
	check(two, 0)

	before := c.Runs("shop")
	c.Fails(c.TryDeploy("shop", on("host2", "host1"), "--move-data"), "too little room for ./pages")
	c.Restarted("shop", before)

	c.Deploy("shop", on("host3", "host3"), "--move-data")
	check(three, 2)
	c.Says(c.Run("status", "-p", "shop").Stdout, "tug_shop_db@", "./pages@")

	c.Run("node", "drain", "host1")
	c.Deploy("shop", edit(writers, "{placement: {nodes: [DB_NODE]}}", "{}", "{placement: {nodes: [SCRIBE_NODE]}}", "{}"))
	c.Run("volume", "move", "-p", "shop", "db", "host2")
	c.Run("volume", "move", "-p", "shop", "./pages", "host2")
	check(two, 4)

	c.Run("node", "drain", "host2", "--move-data")
	check(three, 6)
}

// bank keeps pgbench running from the first host, against whichever of two nodes has the database.
type bank struct {
	t *testing.T
	c *cluster.Cluster

	mu sync.Mutex
	// acknowledged has the number of commits that each run of pgbench has seen, and lastOn took the latest.
	acknowledged []int
	lastOn       *cluster.Node
}

var processed = regexp.MustCompile(`actually processed: (\d+)`)

func startBank(t *testing.T, c *cluster.Cluster, nodes ...*cluster.Node) *bank {
	b := &bank{t: t, c: c}
	c.Eventually("pgbench's tables", func() error {
		_, err := b.run(t.Context(), nodes[0], "pgbench", "--initialize")
		return err
	})
	script := c.Write("bank", "transfer.sql", transfer)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for run := 0; wait.Sleep(ctx, 20*time.Millisecond); run++ {
			n := nodes[run%len(nodes)]
			// It fails when the database stops, and still says how far it came.
			out, _ := b.run(ctx, n, "pgbench", "--no-vacuum", "--time=1", "--rate=300", "-f", script, "-D", fmt.Sprint("run=", run))
			commits := 0
			if found := processed.FindStringSubmatch(out); found != nil {
				commits, _ = strconv.Atoi(found[1])
			}
			b.mu.Lock()
			if b.acknowledged = append(b.acknowledged, commits); commits > 0 {
				b.lastOn = n
			}
			b.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return b
}

func (b *bank) run(ctx context.Context, on *cluster.Node, program string, args ...string) (string, error) {
	cmd := b.c.Nodes[0].Command(ctx, program, args...)
	cmd.Env = append(cmd.Env, "PGHOST="+on.Address.String(), "PGUSER=postgres", "PGPASSWORD=secret", "PGCONNECT_TIMEOUT=2")
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", program, err, exit.Stderr)
	}
	return string(out), err
}

// check waits for commits on a node, and fails the test unless it has all that were ever acknowledged.
func (b *bank) check(on *cluster.Node) {
	b.t.Helper()
	var runs []string
	b.c.Eventually("commits on "+on.Name, func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.lastOn != on {
			return fmt.Errorf("pgbench has had %v", b.acknowledged)
		}
		for run, commits := range b.acknowledged {
			runs = append(runs, fmt.Sprintf("(%d, %d)", run, commits))
		}
		return nil
	})
	out, err := b.run(b.t.Context(), on, "psql", "-XAtc", `SELECT
		(SELECT count(*) FROM (VALUES `+strings.Join(runs, ", ")+`) AS runs (run, commits)
			WHERE commits > (SELECT count(*) FROM pgbench_history WHERE tid = run)),
		(SELECT sum(abalance) FROM pgbench_accounts) - (SELECT sum(delta) FROM pgbench_history)`)
	if err != nil || out != "0|0\n" {
		b.t.Fatalf("on %s, the runs that lost commits and the error in the balances are %q: %v", on.Name, out, err)
	}
}
