package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/store"
)

// action is something that an operator does through a controller, or a fault.
type action struct {
	weight int
	do     func(*world, *controller)
}

var actions = []action{
	{20, func(w *world, c *controller) {
		name := w.anyProject()
		w.files[name] = w.generator.withEdit(w.files[name])
		w.deploy(c, w.files[name])
	}},
	{7, func(w *world, c *controller) {
		w.deploy(c, w.generator.withBadImage(w.generator.withEdit(w.files[w.anyProject()])))
	}},
	{3, func(w *world, c *controller) { w.rollBack(c, w.anyProject()) }},
	{6, func(w *world, c *controller) { w.adjust(c, w.files[w.anyProject()]) }},
	{2, func(w *world, c *controller) { w.remove(c, w.anyProject(), w.random.oneIn(2)) }},
	{3, (*world).removeAnyVolume},
	{6, func(w *world, c *controller) { w.runJob(c, w.anyProject(), nightly) }},
	{4, func(w *world, c *controller) { w.setDraining(c, w.anyMachine(), true) }},
	{4, func(w *world, c *controller) {
		draining := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !w.stored.nodes[m.name].GetDraining() })
		if m := pick(w.random, draining); m != nil {
			w.setDraining(c, m, false)
		}
	}},
	{2, func(w *world, c *controller) { w.toggleLabel(c, w.anyMachine()) }},
	{1, func(w *world, c *controller) { w.removeNode(c, w.anyMachine(), w.random.oneIn(2)) }},
	{2, func(w *world, _ *controller) { w.reinstall(w.anyMachine(), !w.random.oneIn(3)) }},

	{10, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.cutUntil = w.fault(m, "cut off", m.cutUntil)
	}},
	{2, func(w *world, _ *controller) {
		w.counts["faults: most nodes cut off"]++
		until := w.random.within(30 * time.Second)
		for _, i := range w.random.Perm(len(w.machines))[w.random.IntN((len(w.machines)+1)/2):] {
			m := w.machines[i]
			m.cutUntil = later(m.cutUntil, until.Add(w.random.upTo(3*time.Second)))
			w.note("%s is cut off with most others, for %s", m.name, time.Until(m.cutUntil))
		}
	}},
	{3, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.powerOff(w.fault(m, "down", m.downUntil))
	}},
	{7, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.frozenUntil = w.fault(m, "frozen", m.frozenUntil)
	}},
	{4, func(w *world, _ *controller) {
		from, to := w.anyMachine(), w.anyMachine()
		to.block(from, w.fault(to, "deaf to one other", time.Time{}))
		w.note("that other is %s", from.name)
	}},
	{4, func(w *world, _ *controller) {
		m := w.anyMachine()
		until := w.fault(m, "behind a blocked port", time.Time{})
		for _, from := range w.machines {
			m.block(from, until)
		}
	}},
	{2, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.liesUntil, m.claimsReach = w.fault(m, "reporting falsely", m.liesUntil), w.random.oneIn(3)
	}},
	{3, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.slowUntil = w.fault(m, "slow", m.slowUntil)
	}},
	{2, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.noRegistryUntil = w.fault(m, "without a registry", m.noRegistryUntil)
	}},

	{4, func(w *world, c *controller) {
		c.diesIn.Store(int32(1 + w.random.IntN(8)))
		c.lastApplied = w.random.oneIn(2)
		w.note("%s is to die at write %d; applied: %t", c.name, c.diesIn.Load(), c.lastApplied)
	}},
	{1, func(w *world, c *controller) {
		w.counts["faults: leader killed"]++
		w.control.electAt = w.random.within(30 * time.Second)
		w.note("%s is killed, and none is elected for %s", c.name, time.Until(w.control.electAt))
		w.control.call(c.kill)
	}},
	{2, func(w *world, c *controller) {
		if c == w.leader {
			w.counts["faults: leader deposed"]++
			w.control.depose(w.random.upTo(lease))
		}
	}},
	{3, func(w *world, c *controller) {
		c.stallFor = time.Second + w.random.upTo(2*lease)
		w.note("%s is to stall for %s", c.name, c.stallFor)
	}},
	{3, func(w *world, _ *controller) { w.takeBackup() }},
	{2, (*world).restoreIfPossible},
	{2, (*world).confirm},
}

func (w *world) act() {
	total, all := 0, actions
	if w.generator.movesData {
		all = slices.Concat(actions, dataActions)
	}
	for _, a := range all {
		total += a.weight
	}
	c, draw := w.anyController(), w.random.IntN(total)
	for _, a := range all {
		if draw -= a.weight; draw < 0 && c != nil {
			a.do(w, c)
			return
		}
	}
}

// fault returns when one ends: well within the grace, about at its end, or long after.
func (w *world) fault(m *machine, what string, present time.Time) time.Time {
	w.counts["faults: node "+what]++
	until := later(present, pick(w.random, []time.Time{w.random.within(grace), w.random.within(3 * time.Second).Add(grace - time.Second), w.random.within(time.Minute)}))
	w.note("%s is %s for %s", m.name, what, time.Until(until))
	return until
}

// reinstall has the machine join again under its old name, which takes a `node rm`.
func (w *world) reinstall(m *machine, emptyDisk bool) {
	w.counts["faults: node reinstalled"]++
	w.note("%s is reinstalled; empty disk: %t", m.name, emptyDisk)
	m.powerOff(later(m.downUntil, w.random.within(15*time.Second)))
	if w.agents.install(m); emptyDisk {
		m.disk = newDisk()
	}
}

func (w *world) takeBackup() {
	w.note("backup")
	w.backup, w.backupAt = w.etcd.backup(), time.Now()
}

// restoreIfPossible waits until every lost node has heard that its data was restored elsewhere. Before that only the
// new node knows, and a random operator would confirm without it, which docs/reference/moves.md warns against.
func (w *world) restoreIfPossible(*controller) {
	if w.backup != nil && !slices.ContainsFunc(w.controllers, (*controller).stalled) && !w.check.copies.anyUnaware() {
		w.restore()
		// Scenarios check that kept copies are listed again. Here an operator may confirm before their node is back.
		for _, m := range w.machines {
			w.check.copies.forgetCopies(m)
		}
	}
}

// restore replaces etcd with the backup.
func (w *world) restore() {
	w.note("restore of the backup of %s ago", time.Since(w.backupAt))
	w.counts["faults: restore"]++
	w.control.stopControllers()
	w.control.waitForLeaders()
	w.etcd = w.backup.backup()
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	w.must(store.MarkRestored(ctx, (&connection{etcd: w.etcd}).client(ctx), w.backupAt))
	w.control.watcher.reloadStored()
}
