package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// dataActions are added in the seeds whose data moves.
var dataActions = []action{
	{25, func(w *world, c *controller) {
		// Most files keep db on some node, or have no db, so an operator looks for a move that is accepted.
		for tries := 0; tries < 4 && c.answers() && w.move(c, w.anyProject(), w.anyMachine()) == nil; tries++ {
			w.counts["data: moves refused or unanswered"]++
		}
	}},
	{4, func(w *world, c *controller) {
		m := w.anyMachine()
		m.refusesUntil = w.fault(m, "refusing to start containers with data", m.refusesUntil).Add(30 * time.Second)
		w.move(c, w.anyProject(), m)
	}},
	{10, func(w *world, c *controller) {
		name := w.anyProject()
		file := proto.CloneOf(w.files[name])
		if db := model.Service(file, "db"); db != nil {
			db.Placement = nil
		} else {
			file.Services = append(file.Services, w.generator.newService(name, "db"))
		}
		w.files[name] = complete(file)
		w.deploy(c, file)
	}},
	{4, func(w *world, _ *controller) { w.takeBackup() }},
	{3, (*world).restoreIfPossible},
	{3, (*world).confirm},
	{3, func(w *world, c *controller) { w.moveOff(c, w.anyMachine()) }},
	{7, func(w *world, c *controller) {
		name := w.anyProject()
		file := proto.CloneOf(w.generator.withEdit(w.files[name]))
		if db := model.Service(file, "db"); db != nil {
			db.Placement = &tugv1.Placement{Nodes: []string{w.anyMachine().name}}
		}
		if w.random.oneIn(4) {
			file = w.generator.withBadImage(file)
		} else {
			w.files[name] = file
		}
		w.deployMoving(c, file)
	}},
	{5, func(w *world, c *controller) {
		name := w.anyProject()
		w.restoreData(c, name, pick(w.random, append(w.backupsOf(c, name), nil)).GetId(), "")
	}},
	{5, func(w *world, c *controller) { w.restoreData(c, w.anyProject(), "", w.anyMachine().name) }},
	{8, func(w *world, c *controller) {
		for _, name := range projectNames {
			if slices.ContainsFunc(pins(w.stored.project(name).state), func(pin *tugv1.Pin) bool { return model.Lost(w.stored.nodes[pin.Node]) }) {
				w.restoreData(c, name, "", w.anyMachine().name)
			}
		}
	}},
	{5, func(w *world, c *controller) {
		name := w.anyProject()
		if kept := pick(w.random, w.stored.project(name).state.GetKept()); kept != nil && w.random.oneIn(3) {
			w.removeKept(c, name, kept)
		} else if kept != nil {
			w.restoreData(c, name, kept.Spare.Id, "")
		}
	}},
	{5, func(w *world, c *controller) { w.backUp(c, w.anyProject()) }},
	{6, (*world).keepRepositories},
	{1, func(w *world, _ *controller) {
		w.damagesUntil = w.random.within(4 * time.Minute)
		w.note("the repository damages snapshots for %s", time.Until(w.damagesUntil))
	}},
	{4, func(w *world, c *controller) {
		w.runWithData(c, w.anyProject(), time.Second+w.random.upTo(30*time.Second))
	}},
	{4, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.killAgent(w.fault(m, "without an agent", m.frozenUntil))
	}},
	{2, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.fullUntil = w.fault(m, "short of room", m.fullUntil)
	}},
	{2, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.noRepositoryUntil = w.fault(m, "without the repository", m.noRepositoryUntil)
	}},
	{4, func(w *world, _ *controller) {
		m := w.anyMachine()
		m.refusesUntil = w.fault(m, "refusing to start containers with data", m.refusesUntil)
	}},
}

// actOnTransfers adds actions for as long as some data is being moved or restored, which takes only seconds.
// Most of them are aimed at that project, or at one of its two nodes.
func (w *world) actOnTransfers() {
	for !w.random.oneIn(4) {
		w.run(w.random.upTo(4 * time.Second))
		i := slices.IndexFunc(projectNames, func(name string) bool { return transferOf(w.stored.project(name).state) != nil })
		if i < 0 {
			return
		}
		item := transferOf(w.stored.project(projectNames[i]).state).Items[0]
		if !w.random.oneIn(4) {
			w.aim = aim{projectNames[i], []*machine{w.machine(item.Pins[0].Node), w.machine(item.To)}}
		}
		w.act()
		w.aim = aim{}
	}
}
