package simulation

import (
	"slices"
	"time"
)

// process is a replica or a one-off container, as something that writes.
type process struct {
	// mounted is the copy with which it last started, or nil.
	mounted *volume
}

// oneOff is a container of `tugctl run` that mounts a volume.
type oneOff struct {
	process
	name   string
	endsAt time.Time
}

// writersOf returns what runs with a copy. There is nothing for nil.
func (m *machine) writersOf(v *volume) (writers []*process) {
	if v == nil {
		return nil
	}
	for _, s := range m.projects {
		for _, c := range s.containers {
			if c.mounted == v && c.running() {
				writers = append(writers, &c.process)
			}
		}
	}
	for _, o := range m.oneOffs {
		if o.mounted == v {
			writers = append(writers, &o.process)
		}
	}
	return writers
}

// mount is the start of a container with a volume, which Docker makes if it is missing.
func (a *agents) mount(m *machine, s *nodeProject, p *process, name string) {
	if m.volumes[name] == nil {
		m.volumes[name] = &volume{node: m.name}
	}
	p.mounted = m.volumes[name]
	a.check.copies.checkStart(name, p)
	a.check.data.checkMount(m, s, name)
	m.noteStart(name)
	p.mounted.written = true
	p.mounted.append()
}

// startOneOff starts a one-off container with a volume that exists, unless the agent refuses it.
func (a *agents) startOneOff(m *machine, project string, lasts time.Duration) {
	s, name := m.projects[project], volumeOf(project)
	if s == nil || m.link == nil || time.Now().Before(m.silentUntil()) || m.volumes[name] == nil || !m.admits(project, name) {
		return
	}
	a.note("%s runs a one-off container with %s for %s", m.name, name, lasts)
	a.counts["one-off containers with data"]++
	o := &oneOff{name: name, endsAt: time.Now().Add(lasts)}
	m.oneOffs = append(m.oneOffs, o)
	a.mount(m, s, &o.process, name)
}

// tickWriters has all that runs with a volume write to it, whatever the machine's agent is doing.
func (a *agents) tickWriters(m *machine) {
	m.oneOffs = slices.DeleteFunc(m.oneOffs, func(o *oneOff) bool { return !time.Now().Before(o.endsAt) })
	for _, name := range sorted(m.volumes) {
		v := m.volumes[name]
		for _, p := range m.writersOf(v) {
			a.check.copies.checkWrite(name, p)
			v.append()
		}
	}
}
