package ingress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/child"
)

// A phase only advances.
type phase int

const (
	// starting lasts until the process's first heartbeat.
	starting phase = iota
	accepting
	// retiring is for a process that only finishes with the connections that it has.
	retiring
	// ending is for one that no longer talks to the supervisor.
	ending
)

// A process is one ingress process as its supervisor knows it.
type process struct {
	folder   child.Folder
	settings settings
	// adopted says that an earlier agent started it.
	adopted bool
	// firstRelease says that it can neither pass its sockets nor retire.
	firstRelease bool
	// unsent has projects, and "" for the drain and the order to retire.
	unsent *pending
	// gone is closed when the supervisor has forgotten it, and cause then says why.
	gone  chan struct{}
	cause error

	// The supervisor's lock guards the rest.
	phase phase
	// outdated says that it runs another build than the agent, and replaced that it is to retire.
	outdated, replaced bool
	level              uint32
	drained            bool
	statuses           map[string]Status
}

func newProcess(f child.Folder, s settings) *process {
	return &process{folder: f, settings: s, unsent: newPending(), gone: make(chan struct{}), statuses: map[string]Status{}}
}

// suits reports whether the process can stay. The first release's does stay for another build,
// since to replace it cuts connections.
func (p *process) suits(want settings) bool {
	return p.phase == accepting && !p.replaced && p.settings.equal(want) && (!p.outdated || p.firstRelease)
}

// canEnforce is false if the process would ignore a plan's guards. No controller sends it such a plan, but one may have been saved.
func (p *process) canEnforce(plan *tugv1.NodePlan) bool {
	return !p.firstRelease || !slices.ContainsFunc(plan.GetRoutes(), func(r *tugv1.RoutePlan) bool { return model.Guarded(r.GetRoute()) })
}

// ownProgram identifies the file that the caller runs, which an upgrade replaces whatever its version says. Each
// process names its own, since one that has been granted a capability is hidden from the others.
var ownProgram = sync.OnceValue(func() string {
	var file unix.Stat_t
	_ = unix.Stat("/proc/self/exe", &file)
	return fmt.Sprint(file.Dev, ":", file.Ino)
})

var errEnded = errors.New("the ingress has ended")

// adopt follows the running processes that the supervisor does not know yet.
func (s *Supervisor) adopt(ctx context.Context) error {
	running, err := occupied(s.config.Dir)
	if err != nil {
		return err
	}
	var found []*process
	for _, f := range running {
		if s.knows(f) {
			continue
		}
		// A process with unreadable settings suits nothing, and is replaced.
		have, _ := readSettings(f)
		p := newProcess(f, have)
		if p.adopted, p.firstRelease = true, f.Dir == s.config.Dir; p.firstRelease {
			// After a downgrade, the file may have settings that this process has ignored.
			p.settings = settings{HTTP: have.HTTP, HTTPS: have.HTTPS}
		}
		found = append(found, p)
	}
	// All are added at once, or the first could vouch alone for a plan.
	s.add(found...)
	for _, p := range found {
		s.following.Go(func() {
			conn, err := p.folder.Connect(ctx, child.Launch{Patience: s.patience, Before: func() error { return errEnded }})
			if err != nil {
				s.remove(ctx, p, err)
				return
			}
			s.follow(ctx, p, conn)
		})
	}
	return nil
}

func (s *Supervisor) knows(f child.Folder) bool {
	return s.find(func(p *process) bool { return p.folder == f }) != nil
}

// find returns a process for which is holds, or nil. It calls is with the lock held.
func (s *Supervisor) find(is func(*process) bool) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.processes, is); i >= 0 {
		return s.processes[i]
	}
	return nil
}

func (s *Supervisor) add(processes ...*process) {
	s.change(func() {
		for _, p := range processes {
			s.processes = append(s.processes, p)
			// A plan without routes was in force while nothing ran, and a new process will not undo that.
			for project, plan := range s.plans {
				if s.down && len(plan.GetRoutes()) == 0 {
					p.statuses[project] = Status{Serial: plan.GetSerial()}
				}
			}
		}
		s.down = len(s.processes) == 0
	})
}

// remove records that a process is gone, and its requests with it. When ctx has ended, it is only left alone.
func (s *Supervisor) remove(ctx context.Context, p *process, cause error) {
	p.cause = cause
	if ctx.Err() == nil {
		s.change(func() {
			p.phase = ending
			s.processes = slices.DeleteFunc(s.processes, func(other *process) bool { return other == p })
			s.down = len(s.processes) == 0
		})
	}
	close(p.gone)
}

func (s *Supervisor) phaseOf(p *process) phase {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.phase
}

func (s *Supervisor) advance(p *process, to phase) { s.change(func() { p.phase = max(p.phase, to) }) }
