package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	pending    = tugv1.ContainerState_CONTAINER_STATE_PENDING
	starting   = tugv1.ContainerState_CONTAINER_STATE_STARTING
	ready      = tugv1.ContainerState_CONTAINER_STATE_READY
	restarting = tugv1.ContainerState_CONTAINER_STATE_RESTARTING
	done       = tugv1.ContainerState_CONTAINER_STATE_DONE
	failed     = tugv1.ContainerState_CONTAINER_STATE_FAILED
)

// password names a secret of which only the first version lets a job succeed.
const password = "password"

// nodeProject is what one machine has of one project.
type nodeProject struct {
	project string
	// plan is the saved one, or nil after a drop.
	plan      *tugv1.NodePlan
	plannedAt time.Time
	// holding means that the leader has told the machine to go on with its saved plan.
	holding bool
	// unconfirmed means that the plan is from before a power cut.
	unconfirmed bool
	// holdEndedAt is when it last got a real plan after that.
	holdEndedAt time.Time
	containers  []*container
	// fetchedAt is when the plan's preparation ends, and zero after that. One that fails is not repeated.
	fetchedAt   time.Time
	fetchFailed bool
	// probes has one for each peer, by name, and found is their outcome.
	probes map[string]*probe
	found  *tugv1.Reachability
	// fills are by ID and backups by key, and data is their outcome.
	fills   map[string]*fill
	backups map[string]*backupRun
	data    *tugv1.DataReport
	// dirty means that the report may differ from the one last sent.
	dirty    bool
	reported *tugv1.Report
}

// container behaves as its image's name begins: "crash" loops, "slow" never gets
// ready, "job" and "longjob" exit with 0 and "badjob" with 1. "missing" cannot be fetched.
type container struct {
	process
	plan  *tugv1.ContainerPlan
	state tugv1.ContainerState
	// unplanned means that it is being stopped.
	unplanned bool
	startedAt time.Time
	// nextAt is when it starts, reaches its final state, or has stopped.
	nextAt time.Time
	// resolved has the first answer that it got for each service's name since it started.
	resolved map[string]answer
	// For a job's run: overdue means that nextAt is its timeout, and outcome is set once it has ended.
	overdue bool
	outcome *tugv1.RunOutcome
}

func (c *container) running() bool {
	return c != nil && (c.state == starting || c.state == ready || c.state == restarting)
}

func (s *nodeProject) find(key model.Key) *container {
	if s != nil {
		for _, c := range s.containers {
			if model.KeyOf(c.plan.Key) == key {
				return c
			}
		}
	}
	return nil
}

func lists(plan *tugv1.NodePlan, key model.Key) bool {
	return slices.ContainsFunc(plan.GetContainers(), func(c *tugv1.ContainerPlan) bool { return model.KeyOf(c.Key) == key })
}

func (a *agents) applyPlan(s *nodeProject, plan *tugv1.NodePlan) {
	if !proto.Equal(plan.GetPreparation(), s.plan.GetPreparation()) {
		s.fetchedAt = a.random.within(time.Second)
	}
	s.plan, s.dirty, s.unconfirmed = plan, true, false
	for _, c := range s.containers {
		if !c.unplanned && !lists(plan, model.KeyOf(c.plan.Key)) {
			c.unplanned, c.nextAt = true, a.random.within(time.Second/2)
		}
	}
	for _, p := range plan.GetContainers() {
		c := s.find(model.KeyOf(p.Key))
		if c == nil {
			c = &container{state: pending, nextAt: a.random.within(time.Second / 2)}
			s.containers = append(s.containers, c)
		} else if c.state == failed && c.plan.Attempt != p.Attempt {
			c.state, c.startedAt = pending, time.Time{}
		}
		if c.plan, c.unplanned = p, false; p.Done && !c.running() {
			c.state = done
		}
	}
}

// converge takes each of a project's containers on a machine one step towards the saved plan.
func (a *agents) converge(m *machine, s *nodeProject) {
	now := time.Now()
	if !s.fetchedAt.IsZero() && !now.Before(s.fetchedAt) {
		s.fetchedAt, s.fetchFailed, s.dirty = time.Time{}, now.Before(m.noRegistryUntil), true
	}
	s.containers = slices.DeleteFunc(s.containers, func(c *container) bool {
		gone := c.unplanned && !now.Before(c.nextAt)
		if gone {
			a.note("%s: removed", containerAt(s.project, m.name, c.plan.Key))
			s.dirty = true
		}
		return gone
	})
	stopping := slices.ContainsFunc(s.containers, func(c *container) bool { return c.unplanned })
	for _, c := range s.containers {
		was, at := c.state, containerAt(s.project, m.name, c.plan.Key)
		switch {
		case c.outcome != nil, c.plan.Run != nil && c.state == pending && (s.holding || s.unconfirmed):
		case c.unplanned || now.Before(c.nextAt) || (c.state == starting && now.Before(m.hangUntil)):
		case c.state == starting:
			c.state = finalState(c.plan.Spec)
		case !stopping && (c.state == pending || (c.state == failed && c.startedAt.IsZero())):
			a.start(m, s, c)
		}
		if c.state != was && c.plan.Run != nil && !c.running() {
			a.finishRun(s, c)
		}
		if c.state != was {
			a.note("%s: %s", at, strings.ToLower(strings.TrimPrefix(c.state.String(), "CONTAINER_STATE_")))
			s.dirty = true
		}
		if !c.startedAt.IsZero() && (c.running() || c.state != was) {
			a.stored.historyOf(at).ran(c.state)
		}
	}
	for _, name := range s.plan.GetDeleteVolumes() {
		if v := m.volumes[name]; v != nil && len(m.writersOf(v)) == 0 && !slices.ContainsFunc(s.containers, func(c *container) bool { return len(volumeMounts(c.plan)) > 0 }) {
			a.note("%s deletes %s", m.name, name)
			a.check.data.checkDeletion(name, v)
			delete(m.volumes, name)
			s.dirty = true
		}
	}
}

// finalState returns the state that a container reaches once it has started.
func finalState(spec *tugv1.ContainerSpec) tugv1.ContainerState {
	switch behaviour, _, _ := strings.Cut(spec.Image, ":"); behaviour {
	case "crash":
		return restarting
	case "slow":
		return starting
	case "job", "longjob":
		if spec.Secrets[password] > 1 {
			return failed
		}
		return done
	case "badjob":
		return failed
	}
	return ready
}

func (a *agents) start(m *machine, s *nodeProject, c *container) {
	mounts := volumeMounts(c.plan)
	if slices.ContainsFunc(mounts, func(mount *tugv1.Mount) bool { return !m.admits(s.project, mount.Source) }) {
		return
	}
	c.state = failed
	refused := len(mounts) > 0 && (m.missing(s.plan.Volumes) != "" || time.Now().Before(m.refusesUntil))
	if refused || m.portTaken(c.plan.Ports) || m.lacksNetwork(c) {
		return
	}
	for _, mount := range mounts {
		a.mount(m, s, &c.process, mount.Source)
	}
	a.check.rules.checkRun(m, s.project, c.plan)
	a.check.rules.checkLoneWorker(m, s.project, c.plan)
	a.check.rules.checkCapacity(m, containerAt(s.project, m.name, c.plan.Key), c.plan)
	c.resolved = map[string]answer{}
	c.state, c.startedAt, c.nextAt = starting, time.Now(), a.random.within(2*time.Second)
	if c.plan.Run != nil {
		a.startRun(m, s, c)
	}
}

func volumeMounts(plan *tugv1.ContainerPlan) []*tugv1.Mount {
	return slices.DeleteFunc(slices.Clone(plan.Spec.Mounts), func(mount *tugv1.Mount) bool {
		return mount.Type != tugv1.MountType_MOUNT_TYPE_VOLUME
	})
}

func (m *machine) portTaken(ports []*tugv1.Port) bool {
	for _, s := range m.projects {
		for _, c := range s.containers {
			for _, held := range c.plan.Ports {
				if c.running() && slices.ContainsFunc(ports, func(p *tugv1.Port) bool { return model.PortsClash(p, held) }) {
					return true
				}
			}
		}
	}
	return false
}

// missing returns a volume that must exist and does not, or "".
func (m *machine) missing(volumes []*tugv1.VolumePlan) string {
	for _, v := range volumes {
		if v.MustExist && m.volumes[v.Volume.Name] == nil {
			return v.Volume.Name
		}
	}
	return ""
}

// powerOff stops every container. They start again from the saved plans, except the runs of jobs.
func (m *machine) powerOff(until time.Time) {
	m.downUntil, m.link, m.oneOffs = until, nil, nil
	m.forgetWork()
	for _, s := range m.projects {
		s.unconfirmed = true
		for _, c := range s.containers {
			if c.running() && c.plan.Run != nil {
				c.endRun(runLost, nil)
			} else if c.running() {
				c.state, c.startedAt = pending, time.Time{}
			}
		}
	}
}

func (s *nodeProject) describe(m *machine) *tugv1.Report {
	report := &tugv1.Report{Project: s.project, Serial: s.plan.GetSerial(), Gone: s.plan == nil && len(s.containers) == 0}
	report.Reachability, report.Data = s.found, s.describeData(m)
	for _, c := range s.containers {
		status := &tugv1.ContainerStatus{Key: c.plan.Key, Attempt: c.plan.Attempt, State: c.state, Outcome: c.outcome}
		if !c.startedAt.IsZero() {
			status.StartedAt = timestamppb.New(c.startedAt)
		}
		if c.unplanned {
			status.State = tugv1.ContainerState_CONTAINER_STATE_STOPPING
		} else if c.state == restarting {
			status.Crashes = 3
		}
		report.Containers = append(report.Containers, status)
	}
	for _, name := range s.plan.GetDeleteVolumes() {
		if m.volumes[name] == nil {
			report.DeletedVolumes = append(report.DeletedVolumes, name)
		}
	}
	if preparation := s.plan.GetPreparation(); preparation != nil && s.fetchedAt.IsZero() {
		report.Prepared = &tugv1.Prepared{Attempt: preparation.Attempt, ImageIds: map[string]string{}}
		for _, fetch := range preparation.Fetches {
			if report.Prepared.ImageIds[fetch.Service] = fetch.Image; s.fetchFailed || strings.HasPrefix(fetch.Image, "missing") {
				report.Prepared.Service, report.Prepared.Problem = fetch.Service, "no such image"
			}
		}
		if slices.ContainsFunc(preparation.Networks, m.cannotHave) {
			report.Prepared.Problem = "no such network"
		}
		if name := m.missing(preparation.Volumes); name != "" {
			report.Prepared.Problem = fmt.Sprintf("the volume %s is missing", name)
		}
	}
	return report
}
