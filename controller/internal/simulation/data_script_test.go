package simulation

import (
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// The steps and the conditions of scenarios about the shop's data.

// deployWithData starts three nodes, and runs web and db, with the data on the source and a backup of it.
func (s *scenario) deployWithData() {
	s.startNodes(3)
	s.w.dataTimeout = 30 * time.Second
	s.w.initBackups(s.w.leader)
	s.deploy(s.file(service("db", "app:1", withVolume, onNodes(source)), web("app:1", needsDB)))
	s.deploy(s.file(service("db", "app:1", withVolume), web("app:1", needsDB)))
	s.w.backUp(s.w.leader, shop)
	s.waitUntil(hasGoodBackup)
	s.wait(time.Second)
}

func (s *scenario) accepted(response *tugv1.DeployResponse) uint64 {
	if response == nil {
		s.w.fail(ruleScenario, "the call is refused")
	}
	return response.Release.Number
}

// move and restoreData return the number of their release, once the leader has accepted it.
func (s *scenario) move(to string) uint64 {
	return s.accepted(s.w.move(s.w.leader, shop, s.w.machine(to)))
}

func (s *scenario) restoreData(from, node string) uint64 {
	return s.accepted(s.w.restoreData(s.w.leader, shop, from, node))
}

func (s *scenario) runWithData(lasts time.Duration) { s.w.runWithData(s.w.leader, shop, lasts) }

// strikeWhen strikes as soon as a condition holds, before the next machine acts.
func (s *scenario) strikeWhen(c condition, strike func(*scenario)) {
	struck := false
	s.w.afterMachine = func() {
		if !struck && c.holds(s.w) {
			struck = true
			s.w.note("now %s", c.text)
			strike(s)
		}
	}
	s.w.afterMachine()
	s.waitUntil(condition{c.text, func(*world) bool { return struck }})
}

// killLeaderAtWrite ends the leader's term at its next write.
func (s *scenario) killLeaderAtWrite(applied bool) {
	s.w.leader.diesIn.Store(1)
	s.w.leader.lastApplied = applied
}

func (s *scenario) killAgent(node string, d time.Duration) {
	s.w.note("the agent of %s is killed", node)
	s.w.machine(node).killAgent(time.Now().Add(d))
}

func (s *scenario) reboot(node string) {
	s.w.note("%s reboots", node)
	s.w.machine(node).powerOff(time.Now().Add(3 * time.Second))
}

// replaceMachine removes a node, and has a machine with an empty disk join under its name.
func (s *scenario) replaceMachine(node string) {
	s.removeNode(node)
	s.heal(node)
	s.w.reinstall(s.w.machine(node), true)
}

func (s *scenario) fillDisk(node string) {
	s.w.note("%s is short of room", node)
	s.w.machine(node).fullUntil = time.Now().Add(untilHealed)
}

// refuseStarts has a node's Docker start no container with a volume.
func (s *scenario) refuseStarts(node string, d time.Duration) {
	s.w.note("%s refuses to start containers with data", node)
	s.w.machine(node).refusesUntil = time.Now().Add(d)
}

func transferIn(phase tugv1.TransferPhase) condition {
	return condition{fmt.Sprint("the transfer is in ", phase), func(w *world) bool {
		t := transferOf(w.stored.project(shop).state)
		return t != nil && t.Phase == phase
	}}
}

func hasPartialCopy(node string) condition {
	return condition{node + " has a partial copy", func(w *world) bool {
		m := w.machine(node)
		return slices.ContainsFunc(m.spareIDs(shop), func(id spareID) bool { return m.spares[id].partial })
	}}
}

func hasSwap(node string, states ...tugv1.SwapState) condition {
	return condition{fmt.Sprintf("%s has a swap in %s", node, states), func(w *world) bool {
		for _, record := range w.machine(node).swaps[volumeOf(shop)] {
			if slices.Contains(states, record.state) {
				return true
			}
		}
		return false
	}}
}

// backupIs takes one of the steps of a backup on the source, or "" for its end.
func backupIs(doing string) condition {
	return condition{fmt.Sprintf("a backup on %s is %q", source, doing), func(w *world) bool {
		for _, run := range w.machine(source).projects[shop].backups {
			if run.progress.Doing == doing {
				return true
			}
		}
		return false
	}}
}

var hasGoodBackup = condition{"the catalog has a good backup", func(w *world) bool {
	return slices.ContainsFunc(w.backupsOf(w.leader, shop), func(b *tugv1.Backup) bool { return b.Snapshot != "" })
}}

var servesFromOneCopy = condition{"db is ready on the only copy that is in use", func(w *world) bool {
	inUse := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.volumes[volumeOf(shop)] == nil })
	return len(inUse) == 1 && readyOn("db", inUse[0].name).holds(w) && len(containersOf(w, "db", "")) == 1 &&
		w.check.convergence.unconverged() == ""
}}

func listsKeptCopies(count int) condition {
	return condition{fmt.Sprintf("the disks have %d kept copies, and the record lists just those", count), func(w *world) bool {
		onDisks := 0
		for _, m := range w.machines {
			onDisks += len(m.spareIDs(shop))
		}
		state := w.stored.project(shop).state
		return onDisks == count && len(state.Kept) == count && !slices.ContainsFunc(state.Kept, func(kept *tugv1.KeptCopy) bool {
			return w.machine(kept.Node).spares[idOf(shop, kept.Spare)] == nil
		})
	}}
}
