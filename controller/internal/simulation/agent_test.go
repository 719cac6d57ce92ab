package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/nodes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// agentTimeout is how long an agent stays with a silent controller.
const agentTimeout = 5 * time.Second

// machine is a server with an agent and a Docker.
type machine struct {
	name     string
	hello    *tugv1.Node
	key      string
	joined   bool
	rejected bool // The cluster has refused its key.
	epoch    *tugv1.Epoch
	projects map[string]*nodeProject
	disk
	oneOffs []*oneOff

	// Each fault lasts until its time. A machine that is cut off reaches neither a controller nor another machine.
	// A frozen agent's containers and rules go on as they are, and a slow agent still sends heartbeats.
	cutUntil, downUntil, frozenUntil, slowUntil, noRegistryUntil time.Time
	// Until fullUntil its disk has no room for a spare copy, and until refusesUntil Docker starts no container with a volume.
	fullUntil, refusesUntil, noRepositoryUntil time.Time
	// stuck means that while it is slow, it sends only heartbeats.
	stuck bool
	// Until hangUntil, no container that is starting there gets ready.
	hangUntil time.Time
	// Until liesUntil, its agent reports that all its peers answer, or that none does, as claimsReach says.
	liesUntil   time.Time
	claimsReach bool
	// blocks drop the overlay's packets from other machines, by name.
	blocks map[string]period

	link             *link
	joinedAt, dialAt time.Time
	// vouchedAt is when another machine's last report to the leader last said that it reaches this one.
	vouchedAt time.Time
	// heardAt is when a controller last heard it, and unsteadyAt when it last was not promptly obeying the leader.
	heardAt, unsteadyAt time.Time
}

// link is an agent's session.
type link struct {
	to      *controller
	session *nodes.Session
	// first gathers the plans before the end marker, and is nil after it.
	first            map[string]*tugv1.NodePlan
	beatAt, answerAt time.Time
}

func (m *machine) down() bool { return time.Now().Before(m.downUntil) }

// silentUntil is the end of its last fault that stops heartbeats.
func (m *machine) silentUntil() time.Time { return later(m.cutUntil, m.downUntil, m.frozenUntil) }

// killAgent ends the agent's process, and leaves its containers as they are.
func (m *machine) killAgent(until time.Time) {
	m.frozenUntil, m.link = until, nil
	m.forgetWork()
}

func (m *machine) endFaults() {
	for _, until := range []*time.Time{
		&m.cutUntil, &m.downUntil, &m.frozenUntil, &m.slowUntil, &m.noRegistryUntil, &m.hangUntil, &m.liesUntil,
		&m.fullUntil, &m.refusesUntil, &m.noRepositoryUntil,
	} {
		if until.After(time.Now()) {
			*until = time.Now()
		}
	}
	clear(m.blocks)
}

// agents acts for the agent and the Docker of every machine, and calls the checkers with what they do.
type agents struct {
	*cluster
	control *controlPlane
	// operator removes a node whose name a reinstalled machine needs.
	operator *operatorClient
	stored   *storedState
	check    checkers
	installs int
}

// install gives the machine a new agent, with an empty data folder.
func (a *agents) install(m *machine) {
	a.installs++
	m.key, m.joined, m.rejected, m.epoch, m.link = fmt.Sprint("key", a.installs), false, false, nil, nil
	m.projects = map[string]*nodeProject{}
}

func (a *agents) tickMachine(m *machine) {
	now := time.Now()
	a.tickWriters(m)
	slow := now.Before(m.slowUntil)
	if slow || now.Before(m.silentUntil()) || m.link == nil || m.link.to != a.leader || !a.leader.answers() {
		m.unsteadyAt = now
	}
	if m.down() || now.Before(m.frozenUntil) {
		for _, s := range m.projects {
			s.probes = nil // The next agent knows nothing of them.
		}
		return
	}
	reachable := !now.Before(m.cutUntil)
	a.tickLink(m, reachable)
	if slow && (m.stuck || !a.random.oneIn(12)) {
		return
	}
	if reachable && m.link != nil && m.link.to.answers() {
		a.receive(m)
	}
	for _, name := range sorted(m.projects) {
		s := m.projects[name]
		a.followData(m, s)
		a.converge(m, s)
		a.probe(m, s)
		a.resolveOnce(m, s)
		if l := m.link; reachable && l != nil && l.first == nil && s.dirty {
			a.report(m, s)
		}
	}
}

func (a *agents) tickLink(m *machine, reachable bool) {
	now := time.Now()
	if l := m.link; l != nil {
		if reachable && l.to.answers() {
			l.answerAt = now
		}
		if now.Sub(l.answerAt) > agentTimeout || (reachable && (l.to.dead() || len(l.session.Ended) > 0)) {
			// The controller learns of the end only if it can be told.
			if reachable && l.to.answers() {
				a.control.call(func() { l.to.Agents.Detach(l.session) })
			}
			m.link, m.dialAt = nil, a.random.within(time.Second)
		} else if reachable && !now.Before(l.beatAt) {
			l.session.Hear()
			l.beatAt, m.heardAt = now.Add(time.Second), now
		}
	}
	if m.link == nil && reachable && !m.rejected && !now.Before(m.dialAt) {
		m.dialAt = a.random.within(time.Second)
		if c := a.anyController(); c != nil {
			a.dial(m, c)
		}
	}
}

func (a *agents) dial(m *machine, c *controller) {
	var err error
	if !m.joined {
		a.control.call(func() { err = c.Agents.Join(m.name, m.key, nil) })
		if errors.Is(err, errdefs.Exists) && a.random.oneIn(4) {
			a.operator.removeNode(c, m, true)
		}
		m.joined, m.joinedAt = err == nil, time.Now()
		return
	}
	epoch := c.term.Epoch()
	if a.control.call(func() { err = c.Agents.Authenticate(m.name, m.key) }); err != nil {
		m.rejected = errors.Is(err, errdefs.Denied) && c == a.leader
		return
	}
	a.check.promises.checkMember(m, c)
	first := &tugv1.SessionRequest{Message: &tugv1.SessionRequest_Hello{Hello: m.hello}, Saved: m.saved(), Histories: m.histories()}
	l := &link{to: c, first: map[string]*tugv1.NodePlan{}, answerAt: time.Now()}
	if a.control.call(func() { l.session, err = c.Agents.Attach(m.name, first) }); err != nil {
		return
	}
	if cmp.Or(cmp.Compare(epoch.Generation, m.epoch.GetGeneration()), cmp.Compare(epoch.Revision, m.epoch.GetRevision())) < 0 {
		a.note("%s refuses %s", m.name, c.name)
		a.control.call(func() { c.Agents.Detach(l.session) })
		return
	}
	a.note("%s connects to %s", m.name, c.name)
	m.link, m.epoch, m.heardAt = l, epoch, time.Now()
	a.check.data.noteReportedData(m, first.Saved)
}

func (m *machine) saved() (all []*tugv1.SavedPlan) {
	for _, name := range sorted(m.projects) {
		plan := m.projects[name].plan
		if plan == nil {
			continue
		}
		saved := &tugv1.SavedPlan{Project: name}
		for _, c := range plan.Containers {
			if c.Run == nil {
				saved.Containers, saved.Release = append(saved.Containers, c.Key), max(saved.Release, c.Release)
			}
		}
		for _, v := range plan.Volumes {
			saved.Pins = append(saved.Pins, &tugv1.Pin{Volume: v.Volume.Name})
		}
		all = append(all, saved)
	}
	return all
}

var heartbeat = &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Heartbeat{}}

func (a *agents) receive(m *machine) {
	l := m.link
	l.session.Send(heartbeat) // So that Next does not wait.
	for _, message := range l.session.Next(a.t.Context()) {
		project := cmp.Or(message.GetPlan().GetProject(), message.GetDrop())
		switch {
		case message.GetEndMarker() != nil:
			plans := map[string]*tugv1.NodePlan{}
			for name := range m.projects {
				plans[name] = nil
			}
			maps.Copy(plans, l.first)
			l.first = nil
			for _, name := range sorted(plans) {
				a.savePlan(m, name, plans[name])
				m.projects[name].reported = nil
			}
			a.sweep(m)
		case project == "":
		case l.first != nil:
			l.first[project] = message.GetPlan()
		default:
			a.savePlan(m, project, message.GetPlan())
		}
	}
}

// savePlan saves a project's plan. Nil is a drop.
func (a *agents) savePlan(m *machine, project string, plan *tugv1.NodePlan) {
	s := m.projects[project]
	if s == nil {
		s = &nodeProject{project: project, fills: map[string]*fill{}, backups: map[string]*backupRun{}}
		m.projects[project] = s
	}
	a.note("%s gets a plan for %s: %s; new serial %t", m.name, project, digest(plan), plan.GetSerial() != s.plan.GetSerial())
	if s.holding && !plan.GetHold() {
		s.holdEndedAt = time.Now()
	}
	if s.holding = plan.GetHold(); s.holding {
		hold := plan
		plan = &tugv1.NodePlan{Project: project}
		proto.Merge(plan, s.plan)
		plan.Preparation, plan.Serial = hold.Preparation, hold.Serial
	} else {
		a.check.promises.checkPlan(m, s, plan)
		if s.plannedAt = time.Now(); m.link.to != a.leader {
			s.plannedAt = m.link.to.deposedAt
		}
	}
	a.applyPlan(s, plan)
}

func (a *agents) report(m *machine, s *nodeProject) {
	report := s.describe(m)
	if s.dirty = false; report.Gone {
		delete(m.projects, s.project)
	} else if proto.Equal(report, s.reported) {
		return
	}
	s.reported, m.heardAt = report, time.Now()
	m.link.session.Hear()
	a.control.mayStall.Store(true)
	m.link.to.Agents.Report(m.link.session, proto.CloneOf(report))
	a.control.waitForLeaders()
}
