// Package ingress runs a node's Caddy as a process that outlives the agent,
// and keeps its routes in step with the node's plans.
//
// To replace a process, the supervisor starts another on the same listening
// sockets. Once that serves every route, the old one retires: it accepts no
// more, and follows the plans until its connections have ended.
package ingress

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// Config says how to run the ingress.
type Config struct {
	// Dir is its folder, which is made with mode 0700.
	Dir string
	// Command, with a folder as one more argument, runs Serve.
	Command []string
	// HTTP and HTTPS are where it listens. An unspecified address is every
	// interface, IPv4 and IPv6.
	HTTP, HTTPS netip.AddrPort
	// TrustedProxies may say who their clients are.
	TrustedProxies []netip.Prefix
	// ProxyProtocol lets them say so with the PROXY protocol too.
	ProxyProtocol bool
	// Changed says that Status(project) may differ, or with "" that what the
	// supervisor says of the node may. It must not block.
	Changed func(project string)
	Logger  *slog.Logger
}

const (
	firstPause = 50 * time.Millisecond
	lastPause  = 5 * time.Second
	// lastUpgradePause is longer, since the old process serves meanwhile.
	lastUpgradePause = time.Minute
	// steadyAfter is how long a process must serve for its end to be no crash loop.
	steadyAfter = 10 * time.Second

	// drainingFile exists while the node is being drained, for the agent that starts with no controller.
	drainingFile = "draining"
)

// A Supervisor keeps the ingress process running, with the right routes.
type Supervisor struct {
	config Config
	// patience is how long a process may go without answering.
	patience  time.Duration
	sockets   *sockets
	following sync.WaitGroup
	// changed announces each change of a process's phase.
	changed wait.Broadcast

	mu        sync.Mutex
	plans     map[string]*tugv1.NodePlan
	draining  bool
	processes []*process
	// down says that no process runs. Before Run has looked, one may.
	down bool
	// failure is why no process with the right build and settings serves.
	failure string
	// statuses and facts are derived from the above.
	statuses map[string]Status
	facts    facts
}

// New returns a supervisor that does nothing until Run.
func New(config Config) *Supervisor {
	_, err := os.Stat(filepath.Join(config.Dir, drainingFile))
	return &Supervisor{
		config: config, patience: 10 * time.Second, sockets: &sockets{held: map[netip.AddrPort]int{}}, draining: err == nil,
		plans: map[string]*tugv1.NodePlan{}, statuses: map[string]Status{},
	}
}

// Run starts or adopts the process, replaces it if it has another build or
// other settings, and starts it again when it dies or stops answering. It leaves
// it running when ctx ends. An adopted process loses the projects that have not
// been Set by then.
func (s *Supervisor) Run(ctx context.Context) {
	defer s.sockets.keepOnly()
	defer s.following.Wait()
	restarts := wait.Backoff{First: firstPause, Max: lastPause}
	upgrades := wait.Backoff{First: time.Second, Max: lastUpgradePause}
	for ctx.Err() == nil {
		p, err := s.establish(ctx)
		if err == nil {
			s.setFailure("")
			start := time.Now()
			s.await(ctx, func() bool { return s.phaseOf(p) != accepting })
			if time.Since(start) > steadyAfter {
				restarts.Reset()
			}
			err = fmt.Errorf("the ingress ended; its logs are in %s", s.config.Dir)
		}
		switch {
		case ctx.Err() != nil:
		case s.serves():
			s.releaseSockets()
			s.setFailure(err.Error())
			pause, cancel := context.WithTimeout(ctx, upgrades.Next())
			s.await(pause, func() bool { return !s.serves() })
			cancel()
		default:
			pause := restarts.Next()
			// What the next try fixes, such as one crash, need not fail a release, nor refuse a client.
			if pause > firstPause {
				s.releaseSockets()
				s.setFailure(err.Error())
			} else {
				s.config.Logger.Info("restarting the ingress", "cause", err)
			}
			wait.Sleep(ctx, pause)
		}
	}
}

// Set replaces a project's routes, or with nil removes them. It never blocks.
// The plan must not be changed afterwards.
func (s *Supervisor) Set(project string, plan *tugv1.NodePlan) {
	s.mu.Lock()
	if plan == nil {
		delete(s.plans, project)
	} else {
		s.plans[project] = &tugv1.NodePlan{
			Project: project, ProjectId: plan.GetProjectId(), Serial: plan.GetSerial(),
			Routes: plan.GetRoutes(), Certificates: plan.GetCertificates(), Challenges: plan.GetChallenges(),
			Htpasswds: plan.GetHtpasswds(),
		}
	}
	for _, p := range s.processes {
		p.unsent.add(project)
	}
	down := s.down
	s.mu.Unlock()
	if down {
		s.config.Changed(project)
	}
}

// SetDraining makes the health path fail, or pass again. The ingress serves all the same.
func (s *Supervisor) SetDraining(draining bool) {
	s.mu.Lock()
	same := s.draining == draining
	s.mu.Unlock()
	if same {
		return
	}
	path := filepath.Join(s.config.Dir, drainingFile)
	err := os.RemoveAll(path)
	if draining {
		err = errors.Join(folder(s.config.Dir).Make(), os.WriteFile(path, nil, 0o600))
	}
	if err != nil {
		s.config.Logger.Warn("cannot save whether the node is being drained", "error", err)
	}
	s.change(func() {
		s.draining = draining
		for _, p := range s.processes {
			p.unsent.add("")
		}
	})
}

// await reports whether done came to hold before ctx ended.
func (s *Supervisor) await(ctx context.Context, done func() bool) bool {
	for {
		changed := s.changed.Next()
		if done() {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (s *Supervisor) serves() bool {
	return s.find(func(p *process) bool { return p.phase == accepting && !p.replaced }) != nil
}

func (s *Supervisor) setFailure(failure string) { s.change(func() { s.failure = failure }) }

func (s *Supervisor) projects() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.plans))
}
