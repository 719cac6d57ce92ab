// Package copies keeps the copies of projects' data on a node. Each place has at most one copy in use, and any number of
// spare copies, which no container of the project mounts. The package finds them, swaps them, and decides whether
// a container may start with a place. docs/internals/data.md has the layout on disk.
package copies

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
)

// Volumes are Docker's volumes.
type Volumes interface {
	Find(ctx context.Context, name string) (v engine.Volume, exists bool, err error)
	Create(ctx context.Context, project *tugv1.NodePlan, name string, labels map[string]string) error
	RemoveShell(ctx context.Context, name string) error
}

// Containers are Docker's containers.
type Containers interface {
	Holders(ctx context.Context) ([]engine.Holder, error)
	ReturnsWithDocker(ctx context.Context, id string) (bool, error)
}

// Config is what a Store works with.
type Config struct {
	// Dir holds the Store's records.
	Dir        string
	Volumes    Volumes
	Containers Containers
	Files      *files.Store
	Log        *slog.Logger
}

// Store is the copies of every project on a node. It is safe for concurrent use.
type Store struct {
	dir        string
	volumes    Volumes
	containers Containers
	files      *files.Store
	log        *slog.Logger

	// damaged has why each record that cannot be read is so, by its file's name. It does not change after Open.
	damaged map[string]error

	// changed is a one-slot signal.
	changed chan struct{}
	// exchangeNames is renameat2. checkpoint is called wherever a kill would leave another state on disk. Tests replace both.
	exchangeNames func(a, b string) error
	checkpoint    func()

	// removing is held while a spare copy is deleted. It comes before changing.
	removing sync.Mutex
	// changing is held while a record changes, and for the whole of a swap. It comes before mu.
	changing sync.Mutex

	// mu is never held during I/O.
	mu sync.Mutex
	// records never change: a new one replaces the old.
	records map[key]*record
	// scratches has the names of the scratch directories that are in use.
	scratches map[string]bool
	// intents are by project, and problems say why its swaps are pending.
	intents  map[string]intent
	problems map[string]map[swapID]error
	passes   map[*Pass]bool
}

// Open reads the records, and concludes the swaps that were cut short. It calls Docker for nothing.
func Open(cfg Config) (*Store, error) {
	s := newStore(cfg)
	return s, s.load()
}

func newStore(cfg Config) *Store {
	return &Store{
		dir: cfg.Dir, volumes: cfg.Volumes, containers: cfg.Containers, files: cfg.Files, log: cfg.Log,
		changed: make(chan struct{}, 1), exchangeNames: exchangeNames, checkpoint: func() {},
		records: map[key]*record{}, damaged: map[string]error{}, scratches: map[string]bool{},
		intents: map[string]intent{}, problems: map[string]map[swapID]error{}, passes: map[*Pass]bool{},
	}
}

func (s *Store) load() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !os.IsNotExist(err) {
		return err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" || entry.Name()[0] == '.' {
			continue
		}
		r, err := readRecord(filepath.Join(s.dir, entry.Name()))
		if err != nil {
			s.log.Error("no container will start with some data", "error", err)
			s.damaged[entry.Name()] = err
			continue
		}
		s.records[r.Key] = r
	}
	for _, r := range s.allRecords() {
		if _, err := s.settled(r.Key); err != nil {
			s.log.Error("no container will start with some data", "error", err)
		}
	}
	return nil
}

// Changed signals that the status of some swap may have changed.
func (s *Store) Changed() <-chan struct{} { return s.changed }
