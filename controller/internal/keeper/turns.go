package keeper

import (
	"context"
	"errors"
	"sync"
)

var errGaveWay = errors.New("it gave way to a backup or a restore")

// turns lets one removal run at a time, and has it give way to any other use of its repository.
type turns struct {
	mu      sync.Mutex
	users   map[string]int
	removal *removal
}

type removal struct {
	project string
	cancel  context.CancelCauseFunc
	ended   chan struct{}
}

// use stops any removal from a project's repository, waits for its end, and keeps others off until done is called.
func (t *turns) use(project string) (done func()) {
	t.mu.Lock()
	if t.users == nil {
		t.users = map[string]int{}
	}
	t.users[project]++
	running := t.removal
	t.mu.Unlock()
	if running != nil && running.project == project {
		running.cancel(errGaveWay)
		<-running.ended
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.users[project]--; t.users[project] == 0 {
			delete(t.users, project)
		}
	}
}

// remove runs work unless the repository is in use. Only one goroutine may call it.
func (t *turns) remove(ctx context.Context, project string, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	running := &removal{project: project, cancel: cancel, ended: make(chan struct{})}
	defer close(running.ended)
	t.mu.Lock()
	inUse := t.users[project] > 0
	t.removal = running
	t.mu.Unlock()
	if inUse {
		return errGaveWay
	}
	return work(ctx)
}
