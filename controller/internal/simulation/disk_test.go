package simulation

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	swapPending = tugv1.SwapState_SWAP_STATE_UNSPECIFIED
	swapDone    = tugv1.SwapState_SWAP_STATE_DONE
	swapUndone  = tugv1.SwapState_SWAP_STATE_UNDONE
	swapInUse   = tugv1.SwapState_SWAP_STATE_IN_USE
)

// write is an acknowledged write, and stands for the whole log that ends with it. Nil is the empty log.
type write struct {
	previous *write
	number   int
}

func (w *write) length() int {
	if w == nil {
		return 0
	}
	return w.number
}

// volume is one copy of some data, in use or spare.
type volume struct {
	node string
	// written means that a container has started with it, or with what it is a copy of.
	written bool
	log     *write
	// partial means that a fill has begun, and has not finished.
	partial bool
	// movedFrom or restoredFrom is what a fill has read.
	movedFrom    *volume
	restoredFrom *snapshot
}

func (v *volume) append() { v.log = &write{v.log, v.log.length() + 1} }

// spareID names a spare copy on one machine.
type spareID struct{ project, volume, id string }

// spare is a copy that no container mounts. It is staged unless it is kept.
type spare struct {
	*volume
	kept bool
}

// swapRecord is what a machine remembers of a swap.
type swapRecord struct {
	swap  *tugv1.Swap
	state tugv1.SwapState
	// kept means that the place held something, and tookKept that the copy which took its place was a kept one.
	kept, tookKept bool
}

// disk is a machine's data. It outlives the agent, and a reboot.
type disk struct {
	// volumes are the copies in use, by name.
	volumes map[string]*volume
	spares  map[spareID]*spare
	// swaps are by volume and serial.
	swaps map[string]map[uint64]*swapRecord
}

func newDisk() disk {
	return disk{volumes: map[string]*volume{}, spares: map[spareID]*spare{}, swaps: map[string]map[uint64]*swapRecord{}}
}

func (d disk) spareIDs(project string) []spareID {
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(d.spares)), func(id spareID) bool { return id.project != project })
	slices.SortFunc(ids, func(a, b spareID) int { return cmp.Or(cmp.Compare(a.volume, b.volume), cmp.Compare(a.id, b.id)) })
	return ids
}

// stateOf returns how far a swap of a plan has come.
func (d disk) stateOf(swap *tugv1.Swap) tugv1.SwapState {
	record := d.swaps[swap.Place.GetVolume()][swap.Serial]
	if record == nil || swap.Undo && record.state == swapDone {
		return swapPending
	}
	return record.state
}

func (d disk) record(swap *tugv1.Swap, record *swapRecord) {
	name := swap.Place.GetVolume()
	if d.swaps[name] == nil {
		d.swaps[name] = map[uint64]*swapRecord{}
	}
	record.swap = proto.CloneOf(swap)
	record.swap.Undo, d.swaps[name][swap.Serial] = false, record
}

func (m *machine) histories() (all []*tugv1.DataHistory) {
	for _, project := range projectNames {
		history, records := &tugv1.DataHistory{Project: project, Plan: m.dataPlan(project)}, m.swaps[volumeOf(project)]
		for _, serial := range slices.Sorted(maps.Keys(records)) {
			history.Swaps = append(history.Swaps, &tugv1.PastSwap{Swap: records[serial].swap, State: records[serial].state})
		}
		all = append(all, history)
	}
	return all
}

// hasNewerSwap reports whether a later swap has been done at a swap's place.
func (d disk) hasNewerSwap(swap *tugv1.Swap) bool {
	for serial, record := range d.swaps[swap.Place.GetVolume()] {
		if serial > swap.Serial && record.state != swapUndone {
			return true
		}
	}
	return false
}

// noteStart makes the swaps at a place final.
func (d disk) noteStart(name string) {
	for _, record := range d.swaps[name] {
		if record.state == swapDone {
			record.state = swapInUse
		}
	}
}

// admits reports whether a project's saved plan lets a container start with a volume.
func (m *machine) admits(project, name string) bool {
	data := m.dataPlan(project)
	if data.GetSeal().GetClosed() && hasPlace(data.Seal.Places, name) {
		return false
	}
	return !slices.ContainsFunc(data.GetSwaps(), func(swap *tugv1.Swap) bool {
		return swap.Place.GetVolume() == name && (m.stateOf(swap) == swapPending || swap.Undo && m.stateOf(swap) != swapInUse)
	})
}

func (m *machine) dataPlan(project string) *tugv1.DataPlan {
	if s := m.projects[project]; s != nil {
		return s.plan.GetData()
	}
	return nil
}

func hasPlace(places []*tugv1.DataPlace, name string) bool {
	return slices.ContainsFunc(places, func(place *tugv1.DataPlace) bool { return place.GetVolume() == name })
}

// doSwaps does, or undoes, those swaps of the saved plan that nothing holds up.
func (a *agents) doSwaps(m *machine, s *nodeProject) {
	if s.holding {
		return
	}
	swaps := s.plan.GetData().GetSwaps()
	tooLate := slices.ContainsFunc(swaps, func(swap *tugv1.Swap) bool { return swap.Undo && m.stateOf(swap) == swapInUse })
	for _, swap := range swaps {
		switch {
		case m.stateOf(swap) != swapPending:
		case swap.Undo && !tooLate:
			a.undoSwap(m, s.project, swap)
		case !a.doSwap(m, s.project, swap):
			return
		}
		if tooLate && swap.Undo {
			m.noteStart(swap.Place.GetVolume())
		}
	}
}

// doSwap reports whether the swap is done.
func (a *agents) doSwap(m *machine, project string, swap *tugv1.Swap) bool {
	name := swap.Place.GetVolume()
	takeID, keepID := spareID{project, name, swap.Take}, spareID{project, name, swap.KeepAs}
	taken, old := m.spares[takeID], m.volumes[name]
	switch {
	case m.swaps[name][swap.Serial] != nil:
		return true
	case m.hasNewerSwap(swap) && (taken == nil || taken.kept):
		m.record(swap, &swapRecord{state: swapInUse})
		return true
	case swap.Take != "" && taken == nil, len(m.writersOf(old)) > 0:
		return false
	}
	a.note("%s swaps %s: takes %q, keeps %q", m.name, name, swap.Take, swap.KeepAs)
	delete(m.spares, takeID)
	delete(m.volumes, name)
	if old != nil {
		if overwritten := m.spares[keepID]; overwritten != nil && overwritten.kept {
			a.check.copies.checkDeletion(keepID, overwritten.volume)
		}
		m.spares[keepID] = &spare{old, true}
	}
	if swap.MovedTo != "" {
		a.check.data.noteRetired(name, m.name, swap.MovedTo)
	}
	if taken != nil {
		m.volumes[name] = taken.volume
	}
	m.record(swap, &swapRecord{state: swapDone, kept: old != nil, tookKept: taken != nil && taken.kept})
	return true
}

func (a *agents) undoSwap(m *machine, project string, swap *tugv1.Swap) {
	name := swap.Place.GetVolume()
	if record := m.swaps[name][swap.Serial]; record != nil {
		if m.hasNewerSwap(swap) {
			record.state = swapInUse
			return
		}
		a.note("%s undoes the swap of %s", m.name, name)
		a.counts["swaps undone"]++
		keepID, taken := spareID{project, name, swap.KeepAs}, m.volumes[name]
		delete(m.volumes, name)
		if old := m.spares[keepID]; record.kept && old != nil {
			m.volumes[name] = old.volume
			delete(m.spares, keepID)
		}
		if taken != nil {
			m.spares[spareID{project, name, swap.Take}] = &spare{taken, record.tookKept}
		}
	}
	m.record(swap, &swapRecord{state: swapUndone})
}

// deleteSpares deletes the staged copies that the saved plan does not name, and the kept copies that it says to.
func (a *agents) deleteSpares(m *machine, s *nodeProject) {
	data := s.plan.GetData()
	for _, id := range m.spareIDs(s.project) {
		named := slices.ContainsFunc(data.GetFills(), func(f *tugv1.Fill) bool { return f.Copy == id.id }) ||
			slices.ContainsFunc(data.GetSwaps(), func(swap *tugv1.Swap) bool { return swap.Take == id.id })
		ordered := slices.ContainsFunc(data.GetDelete(), func(d *tugv1.Spare) bool { return idOf(s.project, d) == id })
		if sp := m.spares[id]; sp.kept && ordered {
			a.note("%s deletes the kept copy %s@%s", m.name, id.volume, id.id)
			a.check.copies.checkDeletion(id, sp.volume)
			delete(m.spares, id)
		} else if !sp.kept && !named {
			a.note("%s deletes the staged copy %s@%s", m.name, id.volume, id.id)
			delete(m.spares, id)
		}
	}
}

// sweep deletes the staged copies of projects that the agent does not know, as dataops.Runner.Sweep does.
func (a *agents) sweep(m *machine) {
	for _, name := range projectNames {
		if m.projects[name] == nil {
			a.deleteSpares(m, &nodeProject{project: name})
		}
	}
}

func idOf(project string, s *tugv1.Spare) spareID { return spareID{project, s.Place.GetVolume(), s.Id} }
