package chaos

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

const (
	// ledgerProject is also the name of its one service.
	ledgerProject = "ledger"
	ledgerVolume  = "tug_ledger_data"
	ledgerFile    = `
services:
  ledger:
    image: ledger:1
    ports: ["5433:80"]
    volumes: ["data:/data"]
volumes:
  data:
`
)

// A ledger is the project whose data is moved, backed up and restored. It goes back and forth between two nodes.
// Writes are sent to both all the time, so a container that should not be running gets some too.
type ledger struct {
	homes      []*cluster.Node
	repository *cluster.Node
	// node, copy and lines are as of the last recovery.
	node  *cluster.Node
	copy  copyID
	lines []string
	// backup is the last one that `backup run` has taken.
	backup *ledgerBackup

	mu sync.Mutex
	// entries have been acknowledged, and not yet checked.
	entries []entry
}

// A copyID tells copies apart for as long as both exist.
type copyID struct{ node, inode string }

// An entry is an acknowledged write.
type entry struct {
	line       string
	copy       copyID
	start, end time.Time
}

func (e entry) String() string {
	return fmt.Sprintf("%q, written from %s to %s to the copy %s on %s", e.line, clock(e.start), clock(e.end), e.copy.inode, e.copy.node)
}

// A ledgerBackup holds the first lines of a log: at least atLeast, and at most all.
type ledgerBackup struct {
	*tugv1.Backup
	lines   []string
	atLeast int
}

// startLedger also gives the cluster a destination for backups, and takes the first.
func startLedger(w *world) {
	l := &ledger{homes: w.nodes[2:4], repository: w.nodes[0]}
	w.ledger = l
	image := images.Ledger(w.t)
	for _, n := range w.nodes {
		image.Load(w.t, "ledger:1", n.Host)
	}
	w.Deploy(ledgerProject, ledgerFile)
	w.must(l.locate(w))
	_, err := w.Request(w.client, http.MethodPost, ledgerURL(l.node, "/fill"), "")
	w.must(err)
	if !slices.Contains(l.homes, l.node) {
		w.Run("volume", "move", ledgerVolume, l.homes[0].Name, "-p", ledgerProject)
		w.must(l.locate(w))
		w.must(deleteKeptCopy(w))
	}
	first, err := l.write(w, l.node, "first")
	w.must(err)
	l.copy = first.copy
	l.lines, err = l.read(w)
	w.must(err)

	var writers sync.WaitGroup
	w.t.Cleanup(writers.Wait)
	for _, n := range l.homes {
		writers.Go(func() { l.keepWriting(w, n) })
	}
	w.Run("backup", "init", "node:"+l.repository.Name)
	w.Run("backup", "run", "-p", ledgerProject)
	l.lines, err = l.read(w)
	w.must(err)
	w.must(l.noteBackup(w, time.Time{}, nil))
}

func ledgerURL(n *cluster.Node, path string) string {
	return fmt.Sprintf("http://%s:5433%s", n.Address, path)
}

func (l *ledger) otherNode() *cluster.Node { return l.homes[1-slices.Index(l.homes, l.node)] }

func (l *ledger) write(w *world, n *cluster.Node, line string) (entry, error) {
	start := time.Now()
	inode, err := w.Request(w.client, http.MethodPost, ledgerURL(n, "/log"), line)
	return entry{line, copyID{n.Name, inode}, start, time.Now()}, err
}

func (l *ledger) keepWriting(w *world, n *cluster.Node) {
	for i := 0; w.t.Context().Err() == nil; i++ {
		// Nothing is promised of a write that fails.
		if written, err := l.write(w, n, fmt.Sprint(n.Name, "-", i)); err == nil {
			l.mu.Lock()
			l.entries = append(l.entries, written)
			l.mu.Unlock()
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (l *ledger) takeEntries() (entries []entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries, l.entries = l.entries, nil
	return entries
}

func (l *ledger) read(w *world) ([]string, error) {
	log, err := w.Request(w.client, http.MethodGet, ledgerURL(l.node, "/log"), "")
	return linesOf(log), err
}

func linesOf(log string) []string { return strings.Split(strings.TrimSuffix(log, "\n"), "\n") }

// locate finds the ledger's one container, which must be running and not paused.
func (l *ledger) locate(w *world) error {
	var found []*cluster.Node
	for _, n := range w.nodes {
		for _, c := range w.Containers(n, ledgerProject) {
			if !c.State.Running || c.State.Paused {
				return fmt.Errorf("the ledger's container on %s is %s", n.Name, c.State.Status)
			}
			found = append(found, n)
		}
	}
	if len(found) != 1 {
		return fmt.Errorf("the ledger has %d containers", len(found))
	}
	l.node = found[0]
	return nil
}

// noteBackup remembers the newest backup, which must be good, and taken after a time.
func (l *ledger) noteBackup(w *world, after time.Time, entries []entry) error {
	listing := &tugv1.ListBackupsResponse{}
	if err := w.ask(listing, "backup", "ls", "-p", ledgerProject); err != nil {
		return err
	}
	if len(listing.Backups) == 0 || listing.Backups[0].Snapshot == "" || listing.Backups[0].TakenAt.AsTime().Before(after) {
		return fmt.Errorf("`backup run` has succeeded, and the backups are %v", listing.Backups)
	}
	b := &ledgerBackup{Backup: listing.Backups[0], lines: l.lines, atLeast: 1}
	for _, e := range entries {
		if e.end.Before(b.TakenAt.AsTime()) {
			b.atLeast = max(b.atLeast, slices.Index(l.lines, e.line)+1)
		}
	}
	l.backup = b
	return nil
}
