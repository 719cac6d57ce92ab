package reschedule

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// move is some targets that have left one node for another, which has yet to prepare for them.
type move struct {
	from, to string
	// old has the container that each still has on the first node.
	old map[*tugv1.Target]*tugv1.Container
}

// callOffMoves gives slots back to their old containers if those containers' node is in service again before the new
// node has the images. The containers have then lost nothing, and the images may never come.
func (s *scheduler) callOffMoves() {
	for _, m := range s.pendingMoves() {
		if !s.canReturn(m) {
			continue
		}
		for t, c := range m.old {
			t.Replica, s.changed = proto.CloneOf(c.Replica), true
		}
		s.returnHome(m)
	}
}

func (s *scheduler) pendingMoves() (moves []*move) {
	d := s.d
	back := map[state.SlotID]*tugv1.Container{}
	for _, c := range d.WithoutRuns() {
		node, slot := c.Replica.Node, state.SlotOf(c.Replica)
		if !targets.Leaving(c) && d.World.Online(node) && !d.Vacating(node) && !state.EverReady(back[slot]) {
			back[slot] = c
		}
	}
	for _, t := range d.State.Targets {
		r, c := t.Replica, back[state.SlotOf(t.Replica)]
		if state.Prepared(r) || c.GetRelease() != t.Release || c.Replica.Node == r.Node {
			continue
		}
		i := slices.IndexFunc(moves, func(m *move) bool { return m.from == c.Replica.Node && m.to == r.Node })
		if i < 0 {
			i, moves = len(moves), append(moves, &move{from: c.Replica.Node, to: r.Node, old: map[*tugv1.Target]*tugv1.Container{}})
		}
		moves[i].old[t] = c
	}
	return moves
}

// canReturn reports whether a move's host ports are still free, and it leaves behind nothing that must be beside it.
func (s *scheduler) canReturn(m *move) bool {
	staying := slices.DeleteFunc(slices.Concat(s.d.State.Targets, targets.Next(s.d.State)), func(t *tugv1.Target) bool {
		return t.Replica.Node != m.to || m.old[t] != nil
	})
	for t, c := range m.old {
		service := s.d.DefinitionOf(t)
		colocated := func(other *tugv1.Target) bool {
			// The release's own replicas have moved together, and a target is no part of that.
			if s.ofRelease(other) != s.ofRelease(t) {
				return false
			}
			return slices.Contains(model.SharesWith(service.Container), other.Replica.Service) ||
				slices.Contains(model.SharesWith(s.d.DefinitionOf(other).Container), service.Name)
		}
		if s.portTaken(c.Replica) || slices.ContainsFunc(staying, colocated) {
			return false
		}
	}
	return true
}

// returnHome undoes the move of a project's home, once none of the services that went with it is left there.
func (s *scheduler) returnHome(m *move) {
	d, home := s.d, &s.d.State.Home
	if d.Deploying() {
		home = &d.State.Active.Home
	}
	isHomeOf := func(node string) bool {
		return slices.ContainsFunc(slices.Concat(d.State.Targets, targets.Next(d.State)), func(t *tugv1.Target) bool {
			return t.Replica.Node == node && state.BelongsAtHome(d.DefinitionOf(t))
		})
	}
	if *home == m.to && !isHomeOf(m.to) && isHomeOf(m.from) {
		*home = m.from
	}
}
