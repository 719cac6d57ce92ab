package ingress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/nodeagent/internal/child"
)

// establish returns a process with the right build and settings, once it is the only one that accepts connections.
// It goes by what is running, so it also completes what an agent that died has begun.
func (s *Supervisor) establish(ctx context.Context) (*process, error) {
	if err := s.adopt(ctx); err != nil {
		return nil, err
	}
	// A process that is ending is about to free its folder, which the next should have.
	unsettled := func(p *process) bool { return p.phase == starting || p.phase == ending && !p.firstRelease }
	if !s.await(ctx, func() bool { return s.find(unsettled) == nil }) {
		return nil, ctx.Err()
	}
	want := s.config.settings()
	p := s.find(func(p *process) bool { return p.suits(want) })
	if p == nil {
		var err error
		if p, err = s.launch(ctx, want); err != nil {
			return nil, err
		}
	}
	s.sockets.keepOnly(want.addresses()...)
	// The links move first, or they would lead nowhere once the old process has ended.
	s.link(p.folder)
	s.retireAllBut(p)
	// The first release's process was in their way.
	s.link(p.folder)
	return p, nil
}

// launch starts a process beside any others, and waits until it serves every route.
func (s *Supervisor) launch(ctx context.Context, want settings) (*process, error) {
	f, conn, err := s.spawn(ctx, want)
	if err != nil {
		return nil, err
	}
	p := newProcess(f, want)
	p.level = compat.Level
	s.add(p)
	s.following.Go(func() { s.follow(ctx, p, conn) })
	if !s.await(ctx, func() bool { return s.phaseOf(p) != starting }) {
		return nil, ctx.Err()
	}
	if s.phaseOf(p) != accepting {
		<-p.gone
		return nil, p.cause
	}
	return p, nil
}

// spawn starts a process with the listening sockets, and connects to it.
func (s *Supervisor) spawn(ctx context.Context, want settings) (f child.Folder, conn *net.UnixConn, err error) {
	if err := want.check(); err != nil {
		return f, nil, err
	}
	if f, err = s.prepareFolder(want); err != nil {
		return f, nil, fmt.Errorf("the ingress cannot use its folder: %w", err)
	}
	if err := s.freePorts(want); err != nil {
		return f, nil, err
	}
	plain, err := s.sockets.open(want.HTTP, "--http-listen")
	if err != nil {
		return f, nil, err
	}
	defer plain.Close()
	secure, err := s.sockets.open(want.HTTPS, "--https-listen")
	if err != nil {
		return f, nil, err
	}
	defer secure.Close()
	if s.find(func(p *process) bool { return p.phase == accepting }) == nil {
		s.link(f)
	}
	conn, err = f.Connect(ctx, child.Launch{Command: s.config.Command, Files: []*os.File{plain, secure}, Patience: s.patience})
	return f, conn, err
}

func (s *Supervisor) prepareFolder(want settings) (child.Folder, error) {
	if err := folder(s.config.Dir).Make(); err != nil {
		return child.Folder{}, err
	}
	f, err := vacant(s.config.Dir, want, s.knows)
	if err != nil {
		return f, err
	}
	return f, writeSettings(f, want)
}

// freePorts ends the processes that have a wanted port in a socket that cannot be passed on, as for another IP address.
func (s *Supervisor) freePorts(want settings) error {
	for _, address := range want.addresses() {
		if s.sockets.holds(address) {
			continue
		}
		blocks := func(p *process) bool {
			// Without its settings, nothing says which ports it has.
			return p.phase == accepting && slices.ContainsFunc(p.settings.addresses(), func(has netip.AddrPort) bool {
				return !has.IsValid() || collide(has, address)
			})
		}
		for p := s.find(blocks); p != nil; p = s.find(blocks) {
			s.config.Logger.Warn("stopping the ingress before the next one starts, since it cannot pass on its socket", "for", address)
			s.sockets.keepOnly(want.addresses()...)
			if err := p.folder.Stop(); err != nil {
				return err
			}
			s.advance(p, ending)
		}
	}
	return nil
}

// retireAllBut leaves new connections to one process.
func (s *Supervisor) retireAllBut(successor *process) {
	superseded := func(p *process) bool { return p != successor && p.phase == accepting && !p.replaced }
	for p := s.find(superseded); p != nil; p = s.find(superseded) {
		s.config.Logger.Info("a new ingress process has taken over", "from", p.folder.Dir, "to", successor.folder.Dir)
		s.change(func() { p.replaced = true })
		p.unsent.add("")
		if p.firstRelease {
			if err := p.folder.Stop(); err != nil {
				s.config.Logger.Error("cannot stop the first release's ingress", "error", err)
			}
		}
	}
	// Its files are in the way of the links.
	if p := s.find(func(p *process) bool { return p != successor && p.firstRelease }); p != nil {
		<-p.gone
	}
}

// link points the ingress's folder at a process's, unless the first release's process is still using it.
func (s *Supervisor) link(f child.Folder) {
	if s.find(func(p *process) bool { return p.firstRelease }) != nil {
		return
	}
	if err := folder(s.config.Dir).LinkTo(f, settingsFile, logFile); err != nil {
		s.config.Logger.Warn("cannot link to the files of the ingress process", "error", err)
	}
}

// releaseSockets closes the sockets on which no process accepts, so that their clients are refused and go elsewhere.
func (s *Supervisor) releaseSockets() {
	var served []netip.AddrPort
	s.mu.Lock()
	for _, p := range s.processes {
		if p.phase == accepting {
			served = append(served, p.settings.addresses()...)
		}
	}
	s.mu.Unlock()
	s.sockets.keepOnly(served...)
}
