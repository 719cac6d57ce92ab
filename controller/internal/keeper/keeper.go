// Package keeper is the leader's work at the destination of backups: it creates repositories, backs up the cluster's
// state, reads the catalog back, and removes what has expired. It runs restic, and so never holds the leader's lock.
//
// As a project's name, "" stands for the cluster's own state.
package keeper

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/statearchive"
	"github.com/tugctl/tug/controller/internal/store"
)

// Keeper lasts for one term.
type Keeper struct {
	leader   *leader.Leader
	term     *store.Term
	source   statearchive.Source
	cacheDir string
	log      *slog.Logger
	began    time.Time

	// requests asks for a backup of the state. Each has room for its answer.
	requests chan chan<- error
	turns    turns
	// initializing is held throughout Init, and creating while a repository is created.
	initializing sync.Mutex
	creating     sync.Mutex
	// checked has when each repository was last seen to exist, and read has when its marks were last read.
	checked, read times
	// saved is the state that this term has last backed up, or nil after a failure.
	saved atomic.Pointer[savedState]
}

// New returns a keeper, which does nothing until Run. cacheDir is a folder for restic.
func New(l *leader.Leader, source statearchive.Source, cacheDir string, log *slog.Logger) *Keeper {
	return &Keeper{
		leader: l, term: source.Term, source: source, cacheDir: cacheDir, log: log, began: time.Now(),
		requests: make(chan chan<- error),
	}
}

// Run works until ctx ends. It returns once its own runs of restic have ended.
func (k *Keeper) Run(ctx context.Context) {
	if !k.awaitDestination(ctx) {
		return
	}
	changed := make(chan struct{}, 1)
	var running sync.WaitGroup
	running.Go(func() { k.term.NotifyOnLastingChange(ctx, changed) })
	running.Go(func() { k.keepState(ctx, changed) })
	running.Go(func() { k.keepRepositories(ctx) })
	running.Wait()
}

func (k *Keeper) awaitDestination(ctx context.Context) bool {
	for {
		changed, err := k.leader.Backups.NextChange()
		if err != nil {
			return false
		}
		if settings, _ := k.leader.Backups.Settings(); settings.GetDestination() != nil {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// times remembers when something was last done to each repository.
type times struct {
	mu   sync.Mutex
	last map[repositoryID]time.Time
}

// repositoryID tells a project's repositories at successive destinations apart.
type repositoryID struct {
	project string
	setAt   int64
}

func (t *times) within(id repositoryID, limit time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	last, done := t.last[id]
	return done && time.Since(last) < limit
}

func (t *times) note(id repositoryID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last == nil {
		t.last = map[repositoryID]time.Time{}
	}
	t.last[id] = time.Now()
}

func (t *times) forget(id repositoryID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.last, id)
}
