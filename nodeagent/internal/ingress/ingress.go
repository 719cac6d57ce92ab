// Package ingress runs a node's Caddy as a process that outlives the agent,
// and keeps its routes in step with the node's plans.
package ingress

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/wait"
)

// Config says how to run the ingress.
type Config struct {
	// Dir is its folder, which is made with mode 0700.
	Dir string
	// Command, with Dir as one more argument, runs Serve.
	Command []string
	// HTTP and HTTPS are where it listens. An unspecified address is every
	// interface, IPv4 and IPv6.
	HTTP, HTTPS netip.AddrPort
	// TrustedProxies may say who their clients are.
	TrustedProxies []netip.Prefix
	// ProxyProtocol lets them say so with the PROXY protocol too.
	ProxyProtocol bool
	// Changed says that Status(project) may differ, or with "" that Problem
	// or Level may. It must not block.
	Changed func(project string)
	Logger  *slog.Logger
}

// Status is how far the ingress has followed one project's plans.
type Status struct {
	// Serial is that of the newest plan in force. While no process runs, only
	// a plan without routes is.
	Serial string
	// Busy lists the upstreams with open requests that this plan does not route to.
	Busy []string
	// Problem says why the project's routes cannot be served.
	Problem string
}

const (
	firstPause = 50 * time.Millisecond
	lastPause  = 5 * time.Second
	// steadyAfter is how long a process must serve for its end to be no crash loop.
	steadyAfter = 10 * time.Second
)

// A Supervisor keeps the ingress process running, with the right routes.
type Supervisor struct {
	config Config
	// patience is how long the process may go without answering.
	patience time.Duration
	unsent   *pending

	mu       sync.Mutex
	plans    map[string]*tugv1.NodePlan
	statuses map[string]Status
	problem  string
	level    uint32
	// down says that no process serves anything. Before Run has looked, one may.
	down bool
}

// New returns a supervisor that does nothing until Run.
func New(config Config) *Supervisor {
	return &Supervisor{
		config: config, patience: 10 * time.Second, unsent: newPending(),
		plans: map[string]*tugv1.NodePlan{}, statuses: map[string]Status{},
	}
}

// Run starts or adopts the process, and starts it again when it dies or stops
// answering. It leaves it running when ctx ends. An adopted process loses the
// projects that have not been Set by then.
func (s *Supervisor) Run(ctx context.Context) {
	backoff := wait.Backoff{First: firstPause, Max: lastPause}
	for {
		conn, err := s.connect(ctx)
		if err == nil {
			start := time.Now()
			if err = s.syncOver(ctx, conn); time.Since(start) > steadyAfter {
				backoff.Reset()
			}
		}
		if ctx.Err() != nil {
			return
		}
		pause := backoff.Next()
		// What the next try fixes, such as one crash, need not fail a release.
		if pause > firstPause {
			s.setProblem(err.Error())
		} else {
			s.config.Logger.Info("restarting the ingress", "cause", err)
		}
		if !wait.Sleep(ctx, pause) {
			return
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
	down := s.down
	s.mu.Unlock()
	s.unsent.add(project)
	if down {
		s.config.Changed(project)
	}
}

// Status says how far the ingress has followed a project's plans.
func (s *Supervisor) Status(project string) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	plan, status := s.plans[project], s.statuses[project]
	switch {
	case len(plan.GetRoutes()) > 0 && s.problem != "":
		status.Problem = s.problem
	case len(plan.GetRoutes()) == 0 && s.down:
		status.Serial = plan.GetSerial()
	}
	status.Busy = slices.Clone(status.Busy)
	return status
}

// Problem says why the ingress is not serving, if it is not.
func (s *Supervisor) Problem() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// Level returns the protocol level of the process. It is 0 for the first release's, and until the process has spoken.
func (s *Supervisor) Level() uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.level
}

func (s *Supervisor) setLevel(level uint32) {
	s.mu.Lock()
	same := s.level == level
	s.level = level
	s.mu.Unlock()
	if !same {
		s.config.Changed("")
	}
}

func (s *Supervisor) setProblem(problem string) {
	s.mu.Lock()
	same := s.problem == problem
	s.problem = problem
	s.mu.Unlock()
	if same {
		return
	}
	if problem == "" {
		s.config.Logger.Info("the ingress is serving")
	} else {
		s.config.Logger.Warn(problem)
	}
	s.config.Changed("")
	for _, project := range s.projects() {
		s.config.Changed(project)
	}
}

// setDown records that the process is gone, and its requests with it. The next one is of this build.
func (s *Supervisor) setDown() {
	s.setLevel(compat.Level)
	s.mu.Lock()
	was, lost := s.down, s.statuses
	s.down, s.statuses = true, map[string]Status{}
	for project := range s.plans {
		lost[project] = Status{}
	}
	s.mu.Unlock()
	if !was {
		for project := range lost {
			s.config.Changed(project)
		}
	}
}

func (s *Supervisor) projects() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.plans))
}
