package ingress

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tugctl/tug/internal/compat"
)

// Status is how far the ingress has followed one project's plans.
type Status struct {
	// Serial is that of the newest plan in force in every process. While no
	// process runs, only a plan without routes is.
	Serial string
	// Busy lists the upstreams with open requests that this plan does not route to.
	Busy []string
	// Problem says why the project's routes cannot be served.
	Problem string
}

// facts are what the supervisor says of the node as a whole.
type facts struct {
	problem, upgradeProblem string
	level                   uint32
	drained                 bool
}

// Status says how far the ingress has followed a project's plans.
func (s *Supervisor) Status(project string) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	plan, status := s.plans[project], s.statuses[project]
	switch {
	case len(plan.GetRoutes()) > 0 && s.facts.problem != "":
		status.Problem = s.facts.problem
	case len(plan.GetRoutes()) == 0 && s.down:
		status.Serial = plan.GetSerial()
	}
	status.Busy = slices.Clone(status.Busy)
	return status
}

// Problem says why the ingress is not serving, if it is not.
func (s *Supervisor) Problem() string { return s.currentFacts().problem }

// UpgradeProblem says why a process with another build or other settings still serves, if a new one has failed.
func (s *Supervisor) UpgradeProblem() string { return s.currentFacts().upgradeProblem }

// Level returns the lowest protocol level of the processes. It is 0 for the first release's, and for one that has yet to speak.
func (s *Supervisor) Level() uint32 { return s.currentFacts().level }

// Drained reports whether the node is being drained, and load balancers have had time to see that.
func (s *Supervisor) Drained() bool { return s.currentFacts().drained }

func (s *Supervisor) currentFacts() facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts
}

// change makes an edit with the lock held, derives the facts and statuses anew, and announces what differs.
func (s *Supervisor) change(edit func()) {
	s.mu.Lock()
	was, wasDown := s.facts, s.down
	edit()
	s.facts = s.deriveFacts()
	projects := map[string]bool{}
	for project := range s.plans {
		projects[project] = true
	}
	for project := range s.statuses {
		projects[project] = true
	}
	now := s.facts
	all := now.problem != was.problem || s.down != wasDown
	maps.DeleteFunc(projects, func(project string, _ bool) bool { return !s.merge(project) && !all })
	s.mu.Unlock()

	s.changed.Notify()
	s.logProblems(was, now)
	if now != was {
		s.config.Changed("")
	}
	for project := range projects {
		s.config.Changed(project)
	}
}

func (s *Supervisor) logProblems(was, now facts) {
	switch {
	case now.problem == was.problem:
	case now.problem == "":
		s.config.Logger.Info("the ingress is serving")
	default:
		s.config.Logger.Warn(now.problem)
	}
	if now.upgradeProblem != was.upgradeProblem && now.upgradeProblem != "" {
		s.config.Logger.Warn("the ingress still serves with its earlier version or flags", "cause", now.upgradeProblem)
	}
}

func (s *Supervisor) deriveFacts() facts {
	// The next process is of this build.
	f := facts{level: compat.Level, drained: s.draining}
	if !s.down && len(s.processes) == 0 {
		f.level = 0 // Run has yet to look.
	}
	serves := false
	for _, p := range s.processes {
		serves = serves || p.phase == accepting
		if p.phase != ending {
			f.level = min(f.level, p.level)
		}
		if p.phase == accepting || p.phase == retiring {
			f.drained = f.drained && p.drained
		}
	}
	if serves {
		f.upgradeProblem = s.failure
	} else {
		f.problem, f.drained = s.failure, false
	}
	return f
}

// merge derives a project's status from those of the processes, and reports whether it has changed.
// A plan is in force once all have it, since a retiring process still takes a last request on each connection.
func (s *Supervisor) merge(project string) (changed bool) {
	was, now := s.statuses[project], Status{}
	var serials []string
	served := false
	for _, p := range s.processes {
		status := p.statuses[project]
		now.Busy = append(now.Busy, status.Busy...)
		serials = append(serials, status.Serial)
		if p.phase == accepting {
			served, now.Problem = true, cmp.Or(now.Problem, status.Problem)
		}
	}
	slices.Sort(now.Busy)
	now.Busy = slices.Compact(now.Busy)
	switch serials = slices.Compact(serials); {
	case len(serials) == 0 || !served && len(s.plans[project].GetRoutes()) > 0:
	case len(serials) == 1:
		now.Serial = serials[0]
	default:
		now.Serial, now.Problem = was.Serial, was.Problem
	}
	if s.statuses[project] = now; now.Serial == "" && len(now.Busy) == 0 {
		delete(s.statuses, project)
	}
	return now.Serial != was.Serial || now.Problem != was.Problem || !slices.Equal(now.Busy, was.Busy)
}
