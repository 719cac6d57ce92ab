package simulation

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	fillCopying  = tugv1.FillState_FILL_STATE_UNSPECIFIED
	fillCaughtUp = tugv1.FillState_FILL_STATE_CAUGHT_UP
	fillWhole    = tugv1.FillState_FILL_STATE_WHOLE
	fillFailed   = tugv1.FillState_FILL_STATE_FAILED

	// fillPatience is how long a fill tries again before it fails for good.
	fillPatience = 45 * time.Second
)

// fill is an agent's work on one Fill.
type fill struct {
	state   tugv1.FillState
	problem string
	// passEndsAt is zero between passes. A pass copies what the source held when it began.
	passEndsAt time.Time
	lastPass   bool
	read       map[string]volume
	stuckSince time.Time
}

// followData takes a project on a machine one step towards the DataPlan of its saved plan.
func (a *agents) followData(m *machine, s *nodeProject) {
	data := s.plan.GetData()
	maps.DeleteFunc(s.fills, func(id string, _ *fill) bool {
		return !slices.ContainsFunc(data.GetFills(), func(order *tugv1.Fill) bool { return order.Id == id })
	})
	for _, order := range data.GetFills() {
		if s.fills[order.Id] == nil {
			s.fills[order.Id] = &fill{}
		}
		f := s.fills[order.Id]
		was := f.state
		if a.advanceFill(m, s.project, order, f); f.state != was {
			a.trace.add(f.problem, "%s fills for %s: %s", m.name, s.project, f.state)
		}
	}
	a.doSwaps(m, s)
	a.deleteSpares(m, s)
	a.followBackups(m, s)
	if report := s.describeData(m); !proto.Equal(report, s.data) {
		s.data, s.dirty = report, true
	}
}

func (a *agents) advanceFill(m *machine, project string, order *tugv1.Fill, f *fill) {
	now := time.Now()
	if f.state == fillWhole || f.state == fillFailed {
		return
	}
	if now.Before(m.fullUntil) {
		f.state, f.problem = fillFailed, "there is no room"
		return
	}
	if f.problem = a.obstacleTo(m, project, order); f.problem != "" {
		if f.stuckSince.IsZero() {
			f.stuckSince = now
		}
		if f.passEndsAt = (time.Time{}); now.Sub(f.stuckSince) > fillPatience {
			f.state = fillFailed
		}
		return
	}
	f.stuckSince = time.Time{}
	lastPass := order.From == nil || order.Final && a.machine(order.From.Node).isQuiet(project)
	switch {
	case f.passEndsAt.IsZero() && (lastPass || f.state == fillCopying):
		a.beginPass(m, project, order, f, lastPass)
	case f.passEndsAt.IsZero() || now.Before(f.passEndsAt):
	case f.lastPass:
		for name, read := range f.read {
			*m.spares[spareID{project, name, order.Copy}].volume = read
		}
		f.state = fillWhole
	default:
		f.state, f.passEndsAt = fillCaughtUp, time.Time{}
	}
}

// obstacleTo says what keeps a machine from reading what it is to fill copies with, or returns "".
func (a *agents) obstacleTo(m *machine, project string, order *tugv1.Fill) string {
	if order.From == nil {
		return a.repositoryProblem(m)
	}
	source := a.machine(order.From.Node)
	if m.isolated() || time.Now().Before(source.silentUntil()) || blockedSince(m, source, time.Now()) {
		return source.name + " does not answer"
	}
	allowed := slices.ContainsFunc(source.dataPlan(project).GetSends(), func(send *tugv1.Send) bool {
		unsent := func(place *tugv1.DataPlace) bool { return !hasPlace(send.Places, place.GetVolume()) }
		return send.Fill == order.Id && send.To.KeyFingerprint == m.key && !slices.ContainsFunc(order.Places, unsent)
	})
	if !allowed || order.From.KeyFingerprint != source.key {
		return source.name + " refuses"
	}
	return ""
}

func (a *agents) beginPass(m *machine, project string, order *tugv1.Fill, f *fill, last bool) {
	longest := 3 * time.Second
	if f.state == fillCaughtUp {
		longest = time.Second
	}
	f.passEndsAt, f.lastPass, f.read = a.random.within(longest).Add(2*tick), last, map[string]volume{}
	for i, place := range order.Places {
		name, read := place.GetVolume(), volume{node: m.name}
		if order.From != nil {
			if read.movedFrom = a.machine(order.From.Node).volumes[name]; read.movedFrom == nil {
				f.state, f.problem = fillFailed, name+" is missing on "+order.From.Node
				return
			}
			read.log, read.written, read.partial = read.movedFrom.log, read.movedFrom.written, read.movedFrom.partial
		} else {
			if read.restoredFrom = a.repository[order.Backups[i].Snapshot]; read.restoredFrom == nil || read.restoredFrom.damaged {
				f.state, f.problem = fillFailed, "the snapshot is missing or damaged"
				return
			}
			read.log, read.written = read.restoredFrom.log, true
		}
		f.read[name] = read
		m.spares[spareID{project, name, order.Copy}] = &spare{volume: &volume{node: m.name, partial: true}}
	}
}

// isQuiet is SealStatus.quiet.
func (m *machine) isQuiet(project string) bool {
	seal := m.dataPlan(project).GetSeal()
	return seal.GetClosed() && !slices.ContainsFunc(seal.Places, func(place *tugv1.DataPlace) bool {
		return len(m.writersOf(m.volumes[place.GetVolume()])) > 0
	})
}

// forgetWork is what the end of an agent's process does to its fills and backups. A whole copy stays whole.
func (m *machine) forgetWork() {
	for _, s := range m.projects {
		maps.DeleteFunc(s.fills, func(_ string, f *fill) bool { return f.state != fillWhole })
		clear(s.backups)
	}
}

func (s *nodeProject) describeData(m *machine) *tugv1.DataReport {
	data := s.plan.GetData()
	if data == nil {
		return nil
	}
	report := &tugv1.DataReport{}
	for _, order := range data.Fills {
		status := &tugv1.FillStatus{Id: order.Id}
		if f := s.fills[order.Id]; f != nil {
			status.State, status.Problem = f.state, f.problem
		}
		report.Fills = append(report.Fills, status)
	}
	if seal := data.Seal; seal != nil {
		report.Seal = &tugv1.SealStatus{Id: seal.Id, Quiet: m.isQuiet(s.project)}
		for _, o := range m.oneOffs {
			if hasPlace(seal.Places, o.name) {
				report.Seal.Strangers = append(report.Seal.Strangers, "a `tugctl run` container of db")
			}
		}
	}
	for _, swap := range data.Swaps {
		status := &tugv1.SwapStatus{Serial: swap.Serial, State: m.stateOf(swap)}
		if record := m.swaps[swap.Place.GetVolume()][swap.Serial]; record != nil && m.spares[spareID{s.project, swap.Place.GetVolume(), swap.KeepAs}] != nil {
			status.Kept, status.KeptSize = true, new(uint64(1))
		}
		report.Swaps = append(report.Swaps, status)
	}
	for _, doomed := range data.Delete {
		if m.spares[idOf(s.project, doomed)] == nil {
			report.Deleted = append(report.Deleted, doomed)
		}
	}
	for _, order := range data.Backups {
		if run := s.backups[order.Key]; run != nil {
			report.Backups = append(report.Backups, proto.CloneOf(run.progress))
		}
	}
	return report
}
