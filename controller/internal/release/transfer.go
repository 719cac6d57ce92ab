package release

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/transfer"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement"
)

// place lays out a request's project, and returns what must be transferred for that.
func place(
	d *state.Draft, cluster *placement.Cluster, request Request, ports placement.OpenPorts,
) (plan Plan, items []*tugv1.TransferItem, err error) {
	placer, items := transfer.NewPlacer(d, cluster, request.Project, ports), request.Transfer
	if plan.Layout, plan.Notices, err = placer.Place(items); err == nil || !request.MoveData {
		return plan, items, err
	}
	if items, err = placer.ForFile(); err != nil {
		return plan, nil, err
	}
	plan.Layout, plan.Notices, err = placer.Place(items)
	return plan, items, err
}

// NewPlacer returns the placer with which to choose the items of a release that only transfers data.
func NewPlacer(d *state.Draft, cluster *placement.Cluster, current *tugv1.Project) *transfer.Placer {
	return transfer.NewPlacer(d, cluster, current, originOf(&d.Project, Request{KeepImages: true}).openPorts)
}

// beginTransfer has the release that has just begun carry some items. A replica whose data is replaced
// where it is gets a new container.
func beginTransfer(d *state.Draft, items []*tugv1.TransferItem) {
	transfer.Begin(d, items)
	existing, running := d.InService(), map[string]bool{}
	for _, c := range existing {
		running[c.Replica.Service] = running[c.Replica.Service] || c.Phase != tugv1.Phase_PHASE_DONE
	}
	d.Newest().Data = transfer.Changes(items, running)
	for _, r := range d.State.Active.Next {
		finished := existing[state.IDOf(r)].GetPhase() == tugv1.Phase_PHASE_DONE
		if state.Prepared(r) && !finished && d.Arrives(r) {
			rerun(d, r)
		}
	}
}

// oweJobs notes the jobs that a release which runs none is about to record as done.
func oweJobs(d *state.Draft) {
	owed := map[string]bool{}
	for _, c := range d.WithoutRuns() {
		if model.IsJob(d.DefinitionOf(c)) && !targets.Leaving(c) && c.Phase != tugv1.Phase_PHASE_DONE {
			owed[c.Replica.Service] = true
		}
	}
	d.State.OwedJobs = state.Union(d.State.OwedJobs, slices.Collect(maps.Keys(owed)))
}

// advanceTransfer takes the transfer a step further, and reports whether it did. due are the services that the release
// could reach now. Those with the data stop when the first of them is due, so that they are down no longer than need be.
func advanceTransfer(d *state.Draft, due []string, prepared bool) bool {
	if d.Transfer() == nil {
		return false
	}
	wasCopying := transfer.Copying(d)
	mayStop := prepared && (slices.ContainsFunc(due, d.InTransfer) || !slices.ContainsFunc(d.State.Active.Pending, d.InTransfer))
	if !transfer.Advance(d, mayStop) {
		return false
	}
	if wasCopying {
		release := proto.CloneOf(d.Newest())
		release.Deadline = timestamppb.New(release.Deadline.AsTime().Add(d.World.Now.Sub(release.CreatedAt.AsTime())))
		d.Releases[release.Number] = release
	}
	return true
}

// JudgeTransfer fails the release under way if its transfer cannot succeed, or has been undone. It must precede any
// change of the targets' nodes, which would give the release's replicas a node without their data.
func JudgeTransfer(d *state.Draft, cluster *placement.Cluster) (ended bool, again time.Time) {
	failure, again := transfer.Failure(d)
	if d.Transfer().GetPhase() == tugv1.TransferPhase_TRANSFER_PHASE_UNDOING && !transfer.Undoing(d) {
		failure = proto.CloneOf(d.Newest().Failure)
	}
	if failure != nil {
		Fail(d, cluster, failure)
	}
	return failure != nil, again
}

// failOrUndo fails the release, unless the nodes are first to put the old copies of its data back. The failure is then
// stored for when they have answered.
func failOrUndo(d *state.Draft, cluster *placement.Cluster, failure *tugv1.Failure) {
	if !transfer.BeginUndo(d) {
		Fail(d, cluster, failure)
		return
	}
	release := proto.CloneOf(d.Newest())
	release.Failure = failure
	d.Releases[release.Number] = release
}
