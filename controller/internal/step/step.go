// Package step puts in order all that the controller decides about one project: what the reports have made certain,
// then the targets, then the containers, then the verdict on a release. It does no I/O and has no clock.
package step

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/images"
	"github.com/tugctl/tug/controller/internal/reconcile"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/reschedule"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement"
)

// Run does all that can be done now. nodesChanged says that the cluster differs from when the targets were placed.
// It returns when to run again even if no node reports, or the zero time.
func Run(d *state.Draft, cluster *placement.Cluster, nodesChanged bool) (again time.Time) {
	requested := images.Requested(d)
	observe(d)
	fetched := images.Take(d)
	for _, f := range fetched {
		volumes.PinImageVolumes(d, f.Target, f.Volumes)
	}
	if failure := release.DiscardedVolume(d, fetched); failure != nil {
		release.Fail(d, cluster, failure)
		nodesChanged = true
	}
	for {
		staleChanged := reschedule.MarkStale(d)
		failed, transferAt := release.JudgeTransfer(d, cluster)
		if nodesChanged || staleChanged || failed {
			reschedule.Run(d, cluster)
		}
		again = state.Earliest(transferAt, converge(d, cluster))
		requested.Renew(d)
		ended, verdictAt := release.Judge(d, cluster)
		// A release follows the nodes only in part, and holds on to what its failure would need.
		if nodesChanged = ended; !ended && !reconcile.ForgetGone(d) {
			again = state.Earliest(again, verdictAt)
			break
		}
	}
	volumes.ConfirmDeletions(d)
	if d.Vacated() {
		d.State.Subnets = nil
	}
	updateAddresses(d, cluster)
	return again
}

// updateAddresses gives out and frees stable addresses and shared names, to match the targets and containers.
func updateAddresses(d *state.Draft, cluster *placement.Cluster) {
	if d.World.StoresAddresses {
		d.State.StableAddresses = placement.StableAddresses(cluster, d.State, d.Definitions)
		d.State.YieldedNames = placement.YieldedNames(cluster, d.ForPlacement())
	}
}

func observe(d *state.Draft) {
	volumes.Observe(d)
	transfer.Observe(d)
	reconcile.ForgetRemovedNodes(d)
	reconcile.Observe(d)
	// A node of the same name may join, and will not have the image.
	existing := d.InService()
	for _, r := range targets.Replicas(d.State) {
		if d.World.Node(r.Node) == nil && existing[state.IDOf(r)] == nil {
			r.ConfigHash = ""
		}
	}
}

// converge alternates between targets and containers until neither changes.
func converge(d *state.Draft, cluster *placement.Cluster) time.Time {
	for {
		advanced := release.Advance(d, cluster)
		changed, slotsAt := reconcile.Slots(d)
		if advanced || changed {
			continue
		}
		updateAddresses(d, cluster) // From here on, plans are compared with those that the nodes follow.
		if stopped, drainAt := reconcile.Drain(d); !stopped {
			return state.Earliest(slotsAt, drainAt)
		}
	}
}

// Begin is [release.Begin]. The targets of a release that it supersedes are set back, and some may have to move again.
func Begin(d *state.Draft, cluster *placement.Cluster, request release.Request) (release.Plan, error) {
	superseding := d.Deploying()
	plan, err := release.Begin(d, cluster, request)
	if err == nil && superseding {
		reschedule.Run(d, cluster)
	}
	if err == nil {
		plan.Notices = append(plan.Notices, placement.SharingNotices(cluster, d.ForPlacement())...)
	}
	return plan, err
}

// AfterRestore brings a restored state in line with what its nodes have said:
// it learns of their data, and forgets the containers that they no longer run.
func AfterRestore(d *state.Draft, history transfer.History, gone func(*tugv1.Container) bool) {
	transfer.Conclude(d, history)
	release.Supersede(d)
	reconcile.Forget(d, gone)
	volumes.CancelDeletions(d)
	volumes.Learn(d, history.Mounted)
	transfer.CatchUp(d, history)
	volumes.FollowMoves(d, history.Mounted)
	volumes.Rejoin(d)
}

// AfterLateNode is AfterRestore for a node that connects with data closed once the restored state is in force.
// It reports whether the data turns out to have left that node.
func AfterLateNode(d *state.Draft, history transfer.History, node string) (moved bool) {
	trial := state.NewDraft(&d.Project, d.World)
	if transfer.FollowSeal(trial, history, node); proto.Equal(trial.State, d.State) {
		return false
	}
	release.Supersede(d)
	transfer.FollowSeal(d, history, node)
	return true
}

// ForgetData gives up some data, and lets the services that mount it start empty, on any node.
func ForgetData(d *state.Draft, cluster *placement.Cluster, pin *tugv1.Pin) error {
	mounting, err := volumes.Forget(d, pin)
	if err == nil {
		reconcile.Discard(d, mounting)
		reschedule.Run(d, cluster)
	}
	return err
}
