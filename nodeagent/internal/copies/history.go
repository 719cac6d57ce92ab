package copies

import (
	"cmp"
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// Histories tells a controller, which may have been restored from a backup, what has become of each project's data.
// They are in order of project. It does no I/O.
func (s *Store) Histories() []*tugv1.DataHistory {
	s.mu.Lock()
	defer s.mu.Unlock()
	histories := map[string]*tugv1.DataHistory{}
	of := func(project string) *tugv1.DataHistory {
		histories[project] = cmp.Or(histories[project], &tugv1.DataHistory{Project: project})
		return histories[project]
	}
	for project, in := range s.intents {
		if data := in.plan.GetData(); data.GetSeal().GetClosed() || len(data.GetSwaps())+len(data.GetFills()) > 0 {
			of(project).Plan = &tugv1.DataPlan{Fills: data.Fills, Seal: data.Seal, Swaps: data.Swaps}
		}
	}
	for _, r := range s.records {
		for _, done := range r.Swaps {
			of(done.Project).Swaps = append(of(done.Project).Swaps, &tugv1.PastSwap{State: done.state(), Swap: &tugv1.Swap{
				Serial: done.Serial, Place: r.Key.place(), Take: done.Take, KeepAs: done.KeepAs,
				MovedFrom: done.MovedFrom, MovedTo: done.MovedTo, Successor: done.Successor,
			}})
		}
	}
	return slices.SortedFunc(maps.Values(histories), func(a, b *tugv1.DataHistory) int { return cmp.Compare(a.Project, b.Project) })
}

func (done swapRecord) state() tugv1.SwapState {
	switch {
	case done.Undone:
		return swapUndone
	case done.InUse || done.Starts > 0:
		return swapInUse
	}
	return swapDone
}

// recordOf returns the record of a swap that has yet to change anything.
func recordOf(project string, swap *tugv1.Swap) swapRecord {
	return swapRecord{
		Project: project, Serial: swap.GetSerial(), Take: swap.GetTake(), KeepAs: swap.GetKeepAs(),
		MovedFrom: swap.GetMovedFrom(), MovedTo: swap.GetMovedTo(), Successor: swap.GetSuccessor(),
	}
}

func (k key) place() *tugv1.DataPlace {
	switch k.Kind {
	case directoryKind:
		return volume.AtPath(k.Name)
	case hostPathKind:
		return volume.AtHostPath(k.Name)
	default:
		return volume.AtVolume(k.Name)
	}
}
