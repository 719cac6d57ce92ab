// Package status describes a project to its operators. It only reads.
package status

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/tugctl/tug/controller/internal/jobs"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/internal/volume"
)

// Project describes a project as it runs now: each container, and each slot of the goal that has none.
func Project(d *state.Draft) *tugv1.ProjectStatus {
	goal := d.Goal()
	status := &tugv1.ProjectStatus{
		Name:            d.State.Name,
		Release:         d.Newest(),
		WaitingFor:      release.Measure(d).WaitingFor(),
		Pins:            pins(d),
		Removed:         d.State.Removed,
		IdleServices:    state.IdleServices(goal),
		BlockedPaths:    blockedPaths(d),
		Transfers:       transfer.Progress(d),
		StoppedServices: d.StoppedServices(),
		Kept:            d.State.Kept,
	}
	status.Jobs = jobs.Summaries(d)
	status.Warnings = warnings(d, status.BlockedPaths)
	addRow := func(r *tugv1.Replica, release uint64) *tugv1.ReplicaStatus {
		row := &tugv1.ReplicaStatus{
			Service: r.Service, Slot: r.Slot, Node: r.Node,
			NodeOffline: !d.World.Online(r.Node), NodeAddress: dialable(d.World.Node(r.Node)),
			NodeSilent: d.World.Silent(r.Node) && !d.Vacating(r.Node),
			Image:      d.Releases[release].GetImages()[r.Service], Release: release,
			Status: &tugv1.ContainerStatus{State: tugv1.ContainerState_CONTAINER_STATE_PENDING},
		}
		status.Replicas = append(status.Replicas, row)
		return row
	}
	occupied := map[state.SlotID]bool{}
	for _, c := range d.State.Containers {
		occupied[state.SlotOf(c.Replica)] = true
		if d.IsStandIn(c) {
			continue
		}
		row := addRow(c.Replica, c.Release)
		row.Run = c.Run.GetId()
		row.Container, row.Phase = model.ContainerName(d.State.Name, d.DefinitionOf(c).Container, c.Replica), c.Phase
		if c.Phase == tugv1.Phase_PHASE_STOPPING {
			row.Status = cmp.Or(d.LastStatus(c), row.Status)
		} else {
			row.Status = cmp.Or(d.Status(c), row.Status)
		}
	}
	for _, r := range goal.Replicas {
		if !occupied[state.SlotOf(r)] && !d.Stopped(model.SlotOwner(d.GoalService(r.Service))) && !model.IsTriggered(d.GoalService(r.Service)) {
			addRow(r, goal.Releases[r.Service])
		}
	}
	slices.SortStableFunc(status.Replicas, func(a, b *tugv1.ReplicaStatus) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Slot, b.Slot))
	})
	return status
}

// dialable returns the node's address or, if it was given none, the first that it has.
func dialable(n *tugv1.Node) string {
	for _, text := range append([]string{n.GetAddress()}, n.GetAddresses()...) {
		if address, err := netip.ParseAddr(text); err == nil && !address.IsUnspecified() {
			return text
		}
	}
	return ""
}

// pins leaves out those that only stand ready on the node to which their data is being copied.
func pins(d *state.Draft) []*tugv1.Pin {
	return slices.DeleteFunc(slices.Clone(d.State.Pins), func(pin *tugv1.Pin) bool {
		same := func(old *tugv1.Pin) bool { return volume.IDOf(old) == volume.IDOf(pin) && old.Node != pin.Node }
		return !pin.Used && slices.ContainsFunc(d.Transfer().GetItems(), func(item *tugv1.TransferItem) bool {
			return item.To == pin.Node && slices.ContainsFunc(item.Pins, same)
		})
	})
}

// Volumes describes a project's data.
func Volumes(d *state.Draft) (all []*tugv1.VolumeStatus) {
	for _, pin := range pins(d) {
		all = append(all, &tugv1.VolumeStatus{
			Project: d.State.Name, Name: volume.Name(pin), Pin: pin,
			Services: volumes.Users(&d.Project, pin), NodeOffline: !d.World.Online(pin.Node),
		})
	}
	return all
}

// Drain says what of a project a draining node still waits for, and what stays on it, a line each.
func Drain(d *state.Draft, node string) (waiting, staying []string) {
	stays, wanted := map[string]bool{}, state.IDs(d.Goal().Replicas)
	for _, s := range d.State.Unschedulable {
		if s.Node == node && !d.InTransfer(s.Service) {
			stays[s.Service], staying = true, append(staying, s.Service+": "+s.Reason)
		}
	}
	moving := map[string]bool{}
	for _, c := range d.State.Containers {
		r := c.Replica
		isStaying := stays[r.Service] && (wanted[state.IDOf(r)] || state.IsRun(c) || d.Deploying())
		if r.Node == node && !isStaying && (!targets.Leaving(c) || d.Lingers(c)) {
			moving[r.Service] = true
		}
	}
	waits := release.Measure(d).WaitingFor()
	for _, name := range slices.Sorted(maps.Keys(moving)) {
		if i := slices.IndexFunc(waits, func(line string) bool { return strings.HasPrefix(line, name+": ") }); i >= 0 {
			waiting = append(waiting, waits[i])
		} else if run := d.RunOf(name); run.GetReplica().GetNode() == node {
			waiting = append(waiting, name+": its run "+run.Run.Id+" has yet to end")
		} else {
			waiting = append(waiting, name+": waits its turn")
		}
	}
	return waiting, staying
}
