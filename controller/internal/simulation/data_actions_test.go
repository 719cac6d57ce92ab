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
	{14, func(w *world, c *controller) { w.move(c, pick(w.random, projectNames), w.anyMachine()) }},
	{3, func(w *world, c *controller) { w.moveOff(c, w.anyMachine()) }},
	{7, func(w *world, c *controller) {
		name := pick(w.random, projectNames)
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
		name := pick(w.random, projectNames)
		w.restoreData(c, name, pick(w.random, append(w.backupsOf(c, name), nil)).GetId(), "")
	}},
	{5, func(w *world, c *controller) { w.restoreData(c, pick(w.random, projectNames), "", w.anyMachine().name) }},
	{8, func(w *world, c *controller) {
		for _, name := range projectNames {
			if slices.ContainsFunc(pins(w.stored.project(name).state), func(pin *tugv1.Pin) bool { return model.Lost(w.stored.nodes[pin.Node]) }) {
				w.restoreData(c, name, "", w.anyMachine().name)
			}
		}
	}},
	{5, func(w *world, c *controller) {
		name := pick(w.random, projectNames)
		if kept := pick(w.random, w.stored.project(name).state.GetKept()); kept != nil && w.random.oneIn(3) {
			w.removeKept(c, name, kept)
		} else if kept != nil {
			w.restoreData(c, name, kept.Spare.Id, "")
		}
	}},
	{4, func(w *world, c *controller) {
		w.runWithData(c, pick(w.random, projectNames), time.Second+w.random.upTo(30*time.Second))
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

// transferUnderWay reports whether any project's data is being moved or restored.
func (w *world) transferUnderWay() bool {
	return slices.ContainsFunc(projectNames, func(name string) bool { return transferOf(w.stored.project(name).state) != nil })
}
