package release

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/jobs"
	"github.com/tugctl/tug/controller/internal/reconcile"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// changes says what the release that has just begun will do.
func changes(d *state.Draft) []*tugv1.Change {
	type kind struct {
		service  string
		action   tugv1.Action
		downtime bool
	}
	grouped := map[kind]*tugv1.Change{}
	var changes []*tugv1.Change
	add := func(c *tugv1.Change) {
		key := kind{c.Service, c.Action, c.Downtime}
		if grouped[key] == nil {
			grouped[key] = &tugv1.Change{Service: c.Service, Action: c.Action, Rolling: c.Rolling, Downtime: c.Downtime}
			grouped[key].Triggered, grouped[key].NextRun = c.Triggered, c.NextRun
			changes = append(changes, grouped[key])
		}
		group := grouped[key]
		group.Replicas++
		group.Nodes = state.Union(group.Nodes, c.Nodes)
		group.FromNodes = state.Union(group.FromNodes, c.FromNodes)
		group.Fields = state.Union(group.Fields, c.Fields)
		group.RemovedFields = state.Union(group.RemovedFields, c.RemovedFields)
		group.BlankFields = state.Union(group.BlankFields, c.BlankFields)
	}

	// Of a slot's two containers, the one that has been serving is what changes.
	before := map[state.SlotID]*tugv1.Container{}
	for _, c := range d.WithoutRuns() {
		if !targets.Leaving(c) && !state.EverReady(before[state.SlotOf(c.Replica)]) {
			before[state.SlotOf(c.Replica)] = c
		}
	}
	overlaps := reconcile.Overlaps(d)
	for _, r := range d.State.Active.Next {
		if change := slotChange(d, before[state.SlotOf(r)], r, overlaps); change.Action != tugv1.Action_ACTION_UNSPECIFIED {
			add(change)
		}
		delete(before, state.SlotOf(r))
	}
	for _, c := range before {
		add(&tugv1.Change{
			Service: c.Replica.Service, Action: tugv1.Action_ACTION_STOP, Nodes: []string{c.Replica.Node}, Triggered: d.IsStandIn(c),
		})
	}
	slices.SortStableFunc(changes, func(a, b *tugv1.Change) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Action, b.Action))
	})
	return changes
}

// slotChange says what becomes of one slot. Its action is unspecified if nothing does.
func slotChange(d *state.Draft, old *tugv1.Container, r *tugv1.Replica, overlaps reconcile.OverlapTest) *tugv1.Change {
	change := &tugv1.Change{Service: r.Service, Nodes: []string{r.Node}, Action: tugv1.Action_ACTION_START}
	if d.NeedsNoContainer(d.GoalService(r.Service)) {
		return &tugv1.Change{}
	}
	if old != nil {
		compare(d, change, old, r)
	}
	launching := []tugv1.Action{tugv1.Action_ACTION_START, tugv1.Action_ACTION_REPLACE, tugv1.Action_ACTION_MOVE}
	newContainer := slices.Contains(launching, change.Action)
	due := model.IsJob(d.GoalService(r.Service)) && (newContainer || old.Phase != tugv1.Phase_PHASE_DONE)
	switch {
	case model.IsTriggered(d.GoalService(r.Service)):
		change.Triggered, change.NextRun = true, jobs.FirstDue(&d.Project, r.Service, d.World.Now)
	case due && d.SkipsJobs() && !model.IsReplicaHook(d.GoalService(r.Service)):
		change.Action = tugv1.Action_ACTION_SKIP
	case due:
		change.Action = tugv1.Action_ACTION_RUN
	case old != nil && newContainer:
		change.Rolling = overlaps(old, r) && !d.InTransfer(r.Service)
		change.Downtime = !change.Rolling && old.Phase == tugv1.Phase_PHASE_RUNNING
	}
	return change
}

// compare sets a change's action and fields for a slot that has a container.
func compare(d *state.Draft, change *tugv1.Change, old *tugv1.Container, r *tugv1.Replica) {
	was, now := d.DefinitionOf(old), d.GoalService(r.Service)
	fixed := differing(was.Container.ProtoReflect(), now.Container.ProtoReflect())
	fixed = append(fixed, changedSecretFiles(was.Container, now.Container)...)
	change.RemovedFields, change.BlankFields = lostVariables(was.Container, now.Container)
	moved := old.Replica.Node != r.Node
	// The hash as it would be if the image were the same.
	sameImage := proto.CloneOf(r)
	sameImage.ImageId = old.Replica.ImageId
	if !moved && r.ImageId != "" && r.ImageId != old.Replica.ImageId {
		fixed = append(fixed, "image")
	}
	if !moved && !slices.EqualFunc(old.Replica.Bindings, r.Bindings, func(a, b *tugv1.Binding) bool { return proto.Equal(a, b) }) {
		fixed = append(fixed, "ports")
	}
	if state.NetworkRemade(old.Replica, r) {
		fixed = append(fixed, "networks")
	}
	settings := slices.DeleteFunc(differing(was.ProtoReflect(), now.ProtoReflect()), func(name string) bool {
		return name == "container" || name == "env_files" || name == "deliveries" || name == "build_key" || name == "kind" ||
			name == fileKeys["placement"] || name == fileKeys["routes"]
	})
	settings = append(settings, changedRoutes(d.Definitions[old.Release], d.Definitions[d.State.Release], now.Name)...)
	if inheritedBackupDiffers(d.Definitions[old.Release], d.Definitions[d.State.Release], now) {
		settings = append(settings, fileKeys["backup"])
	}
	change.Fields = state.Union(fixed, settings)

	switch {
	case moved:
		change.Action, change.FromNodes = tugv1.Action_ACTION_MOVE, []string{old.Replica.Node}
	case len(fixed) > 0 || d.World.Hash(now.Container, sameImage) != old.Replica.ConfigHash:
		change.Action = tugv1.Action_ACTION_REPLACE
	case !state.Prepared(r):
		change.Action = tugv1.Action_ACTION_CHECK_IMAGE
	case len(settings) > 0:
		change.Action = tugv1.Action_ACTION_UPDATE
	default:
		change.Action = tugv1.Action_ACTION_UNSPECIFIED
	}
}
