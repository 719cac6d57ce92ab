package simulation

import (
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	ruleOneWriter = "the rule that some data never has writers on two copies"
	rulePartial   = "the rule that nothing starts on a partial copy"
	ruleNoReturn  = "the rule that nothing returns to an old copy once the new one has started"
	ruleMove      = "the rule that a move loses no acknowledged write"
	ruleRestored  = "the rule that a restore gives exactly its backup"
	ruleUnasked   = "the rule that data is never moved or replaced unasked"
	ruleKept      = "the rule that a replaced copy is kept and listed until an operator deletes it"
)

// piece is some data as its owner sees it, which goes from copy to copy.
type piece struct {
	// current is the last copy to have had a first start.
	current *volume
}

// consent is a move or a restore that an operator has asked for, and whose new copy has yet to start.
type consent struct {
	change *tugv1.DataChange
	// replaces is the copy that was in use then, and returnsTo is the kept copy that is wanted. Either may be nil.
	replaces, returnsTo *volume
	// claim is the data that its owner expected on the old node, even if that disk is gone.
	claim *claim
}

// copyChecker checks moves and restores. It knows what operators have asked for, and what is on the disks.
type copyChecker struct {
	*cluster
	stored *storedState
	data   *dataChecker

	pieces   map[*volume]*piece
	consents []*consent
	// stranded is the one exception: the containers of a node that was lost when an operator restored their data elsewhere.
	stranded map[*process]bool
	// deletable are the copies that an operator has asked to delete.
	deletable map[*volume]bool
	// forgotten are those that need not be listed.
	forgotten map[*volume]bool
}

func newCopyChecker(cl *cluster, stored *storedState, data *dataChecker) *copyChecker {
	return &copyChecker{
		cluster: cl, stored: stored, data: data,
		pieces: map[*volume]*piece{}, stranded: map[*process]bool{},
		deletable: map[*volume]bool{}, forgotten: map[*volume]bool{},
	}
}

// allow notes what the plan of an operator's call has said that it will do.
func (ch *copyChecker) allow(project string, change *tugv1.DataChange) {
	c := &consent{change: change}
	if change.Kept != "" {
		if kept := ch.machine(change.To).spares[spareID{project, change.Name, change.Kept}]; kept != nil {
			c.returnsTo = kept.volume
		}
	}
	ch.consents = append(ch.consents, c)
	if change.From == "" {
		return
	}
	old := ch.machine(change.From)
	c.replaces, c.claim = old.volumes[change.Name], ch.data.claims[volumeAt{change.Name, old.name}]
	if isMove(change) || change.From == change.To || !model.Lost(ch.stored.nodes[old.name]) {
		return
	}
	if s := old.projects[project]; s != nil {
		for _, container := range s.containers {
			ch.stranded[&container.process] = true
		}
	}
	for _, p := range old.writersOf(c.replaces) {
		ch.stranded[p] = true
	}
}

func isMove(change *tugv1.DataChange) bool { return change.Backup == nil && change.Kept == "" }

// useConsent returns the newest consent that fits a new copy, or nil. Each is good for one copy.
func (ch *copyChecker) useConsent(name string, v *volume, fits func(*consent) bool) *consent {
	for i, c := range slices.Backward(ch.consents) {
		if c.change.Name == name && c.change.To == v.node && fits(c) {
			ch.consents = slices.Delete(ch.consents, i, i+1)
			if c.claim != nil {
				ch.data.noteReplaced(name, c.claim.volume)
			}
			return c
		}
	}
	return nil
}

// checkStart is called when a container starts with a volume.
func (ch *copyChecker) checkStart(name string, p *process) {
	v := p.mounted
	if v.partial {
		ch.fail(rulePartial, "%s starts on %s before it is whole", name, v.node)
	}
	delete(ch.deletable, v)
	if c := ch.useConsent(name, v, func(c *consent) bool { return c.returnsTo == v }); c != nil {
		ch.counts["data: returns to a kept copy"]++
		ch.succeed(name, c.replaces, v)
	}
	switch known := ch.pieces[v]; {
	case known != nil && known.current != v && !ch.stranded[p]:
		ch.fail(ruleNoReturn, "%s starts on its old copy on %s, after it has started on %s", name, v.node, known.current.node)
	case known != nil:
	case v.movedFrom != nil:
		ch.checkMoved(name, v)
	case v.restoredFrom != nil:
		ch.checkRestored(name, v)
	default:
		ch.pieces[v] = &piece{v}
	}
}

func (ch *copyChecker) checkMoved(name string, v *volume) {
	old := v.movedFrom
	if ch.useConsent(name, v, func(c *consent) bool { return isMove(c.change) && c.change.From == old.node }) == nil {
		ch.fail(ruleUnasked, "%s has moved from %s to %s", name, old.node, v.node)
	}
	// It may have moved several times with no start in between.
	for ch.pieces[old] == nil && old.movedFrom != nil {
		old = old.movedFrom
	}
	if known := ch.pieces[old]; known != nil && known.current != old {
		ch.fail(ruleNoReturn, "%s starts on %s with a copy of its old copy on %s", name, v.node, old.node)
	}
	if v.log != old.log {
		ch.fail(ruleMove, "%s starts on %s with %d of the %d writes on %s", name, v.node, v.log.length(), old.log.length(), old.node)
	}
	ch.counts["data: moves"]++
	ch.succeed(name, old, v)
}

func (ch *copyChecker) checkRestored(name string, v *volume) {
	c := ch.useConsent(name, v, func(c *consent) bool { return c.change.Backup != nil })
	if c == nil {
		ch.fail(ruleUnasked, "%s has been restored on %s", name, v.node)
	}
	// The consent of a restore that a restored controller has taken up again may not be the newest.
	if v.restoredFrom.mark.Id != c.change.Backup.Id {
		asked := c.change.Backup.Id
		ch.consents = append(ch.consents, c)
		if c = ch.useConsent(name, v, func(c *consent) bool { return c.change.Backup.GetId() == v.restoredFrom.mark.Id }); c == nil {
			ch.fail(ruleRestored, "%s starts on %s with the backup %s, not %s", name, v.node, v.restoredFrom.mark.Id, asked)
		}
	}
	ch.counts["data: restores"]++
	ch.succeed(name, c.replaces, v)
}

// succeed makes a copy the current one in place of another, which may be nil.
func (ch *copyChecker) succeed(name string, old, v *volume) {
	known := ch.pieces[old]
	if known == nil {
		known = &piece{}
	}
	known.current, ch.pieces[v] = v, known
	if old != nil {
		ch.pieces[old] = known
		ch.data.noteReplaced(name, old)
		for _, p := range ch.machine(old.node).writersOf(old) {
			ch.checkWrite(name, p)
		}
	}
}

// checkWrite is called with every write.
func (ch *copyChecker) checkWrite(name string, p *process) {
	if current := ch.pieces[p.mounted].current; current != p.mounted && !ch.stranded[p] {
		ch.fail(ruleOneWriter, "%s is written on %s, and has started on a newer copy on %s", name, p.mounted.node, current.node)
	}
}

// abandonArrival notes that an operator gives up some data on the node to which it had been switched, before its first start.
func (ch *copyChecker) abandonArrival(name, node string) {
	for _, c := range ch.consents {
		if c.change.Name == name && c.change.To == node && c.claim != nil && !ch.stored.pinned(volumeAt{name, c.change.From}) {
			ch.data.noteReplaced(name, c.claim.volume)
		}
	}
}

// allowDeletion notes that an operator has asked to delete a kept copy.
func (ch *copyChecker) allowDeletion(m *machine, id spareID) {
	if kept := m.spares[id]; kept != nil {
		ch.deletable[kept.volume] = true
	}
}

// allowDeletions notes that an operator has asked to delete all of a project's data.
func (ch *copyChecker) allowDeletions(project string) {
	for _, m := range ch.machines {
		for _, id := range m.spareIDs(project) {
			ch.allowDeletion(m, id)
		}
		if v := m.volumes[volumeOf(project)]; v != nil {
			ch.deletable[v] = true
		}
	}
}

// checkDeletion is called when an agent deletes a kept copy.
func (ch *copyChecker) checkDeletion(id spareID, v *volume) {
	if !ch.deletable[v] {
		ch.fail(ruleKept, "%s@%s is deleted on %s, and no one asked for that", id.volume, id.id, v.node)
	}
	ch.counts["data: kept copies deleted"]++
}

// unsettled names a spare copy that is staged, or that is kept and not listed, or returns "". It is for a cluster at rest.
func (ch *copyChecker) unsettled() string {
	for _, name := range projectNames {
		for _, m := range ch.machines {
			for _, id := range m.spareIDs(name) {
				listed := slices.ContainsFunc(ch.stored.project(name).state.GetKept(), func(kept *tugv1.KeptCopy) bool {
					return kept.Node == m.name && idOf(name, kept.Spare) == id
				})
				if sp := m.spares[id]; !sp.kept || !listed && !ch.forgotten[sp.volume] {
					return fmt.Sprintf("%s has the copy %s@%s, which is not listed; kept: %t", m.name, id.volume, id.id, sp.kept)
				}
			}
		}
	}
	return ""
}

// forgetCopies notes that a node's copies need not be listed any more, as when an operator has removed it.
func (ch *copyChecker) forgetCopies(m *machine) {
	for _, sp := range m.spares {
		ch.forgotten[sp.volume] = true
	}
	for _, v := range m.volumes {
		ch.forgotten[v] = true
	}
}

// anyUnaware reports whether some machine would still start a container on a copy that has been replaced.
func (ch *copyChecker) anyUnaware() bool {
	return slices.ContainsFunc(ch.machines, func(m *machine) bool {
		return slices.ContainsFunc(projectNames, func(project string) bool {
			v := m.volumes[volumeOf(project)]
			return ch.pieces[v] != nil && ch.pieces[v].current != v && m.admits(project, volumeOf(project))
		})
	})
}
