// Package release owns the release that is under way: it begins one, advances the slots' targets in dependency order,
// gives the verdict, and sets targets back after a failure.
//
// It starts and stops no container; package reconcile does that, for whatever the targets are. It does no I/O and has no
// clock. All that it remembers is in ProjectState.active, so any leader can go on where another stopped.
package release

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/images"
	"github.com/tugctl/tug/controller/internal/loss"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement"
)

// Kept is how many releases a project remembers, besides those in use.
const Kept = 10

// Plan is what a release that has just begun will do.
type Plan struct {
	// Layout is placement's answer, and Notices are its remarks on that.
	Layout  *tugv1.Layout
	Notices []string
	Changes []*tugv1.Change
	Routes  []*tugv1.RouteChange
	// RemovedGuards compares the release with the files of the routes that run without it.
	RemovedGuards []*tugv1.RemovedGuard
}

// Begin starts a release, which supersedes any that is under way. It changes no target yet.
// After an error, the draft is to be thrown away unless no release was under way.
func Begin(d *state.Draft, cluster *placement.Cluster, request Request) (plan Plan, err error) {
	if err := volumes.CheckPaths(d, request.Project); err != nil && request.RollbackTo == 0 {
		return plan, err
	}
	if request.RollbackTo != 0 {
		request.Project = keepJobs(request.Project, d.Definitions[d.State.Release])
	}
	Supersede(d)
	if request.Adoption != nil {
		adopt(d, request.Adoption, request.AdoptedPins)
	}
	if err := volumes.CheckAnonymous(d, request.Project, request.Adoption != nil); err != nil {
		return plan, err
	}
	from := originOf(&d.Project, request)
	plan, items, err := place(d, cluster, request, from.openPorts)
	if err != nil {
		return plan, err
	}
	plan.Notices = append(plan.Notices, addressNotices(d, request.Project)...)
	plan.Routes = routeChanges(d, request.Project)
	plan.RemovedGuards = placement.RemovedGuards(routedFiles(d), request.Project)
	change := loss.Change{Was: d.Running(), Now: request.Project, Pins: d.State.Pins}
	if d.State.Removed {
		change.Was = d.Definitions[d.State.LastGood] // It runs nothing, and still has its data.
	}
	if err := change.CheckWriters(d.Baseline(), plan.Layout); err != nil {
		return plan, err
	}
	if request.RollbackTo != 0 {
		plan.Notices = append(plan.Notices, change.OldData()...)
	}

	release := newRelease(d, request, from)
	release.VacatedPaths = change.VacatedPaths(request.LeaveData)
	d.Releases[release.Number], d.Definitions[release.Number] = release, request.Project
	activate(d, request, proto.CloneOf(plan.Layout), items)
	plan.Changes, plan.Notices = changes(d), append(plan.Notices, stoppedNotices(d)...)
	for _, change := range plan.Changes {
		if change.Action != tugv1.Action_ACTION_CHECK_IMAGE {
			release.Changed = append(release.Changed, change.Service)
		}
	}
	release.Changed = slices.Compact(release.Changed)
	forgetOldReleases(d)
	return plan, nil
}

// routedFiles returns the files that define the baseline's services with routes.
func routedFiles(d *state.Draft) (files []*tugv1.Project) {
	for name, number := range d.Baseline().Releases {
		if file := d.Definitions[number]; len(d.BaselineService(name).GetRoutes()) > 0 && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	return files
}

// addressNotices warns of a project that would have service addresses, if etcd could store them.
func addressNotices(d *state.Draft, p *tugv1.Project) []string {
	rolls := slices.ContainsFunc(p.Services, func(s *tugv1.Service) bool { return s.Rollout.GetRolling() })
	if d.World.StoresAddresses || p.NetworkMode != tugv1.NetworkMode_NETWORK_MODE_OVERLAY || len(p.Services) < 2 || !rolls {
		return nil
	}
	return []string{"there are no service addresses until every controller is upgraded, so a caller that resolves " +
		"a rolling service's name only once, as nginx does, loses that service until then"}
}

func newRelease(d *state.Draft, request Request, from origin) *tugv1.Release {
	release := &tugv1.Release{
		Project:    d.State.Name,
		Number:     d.State.Release + 1,
		State:      tugv1.ReleaseState_RELEASE_STATE_DEPLOYING,
		CreatedAt:  timestamppb.New(d.World.Now),
		Deadline:   timestamppb.New(d.World.Now.Add(request.Timeout)),
		Author:     request.Author,
		RollbackTo: request.RollbackTo,
		Images:     map[string]string{},
		Scaled:     request.Scaled,
		Restarted:  request.Restarted,
		RequestId:  request.ID,
		NewSecrets: request.NewSecrets,
		Source:     from.source,
		Revision:   from.revision,
		Selected:   request.Selected,
		DataOnly:   request.DataOnly,

		PortsClosedByDefault: from.portsClosedByDefault,
	}
	for _, service := range request.Project.Services {
		release.Images[service.Name] = service.Container.Image
	}
	return release
}

// activate makes a layout the next targets. Each replica gets what its slot already has,
// so one that comes out the same as a container that exists needs no preparation.
func activate(d *state.Draft, request Request, layout *tugv1.Layout, items []*tugv1.TransferItem) {
	s := d.State
	if s.Release == 0 || s.Removed {
		s.Id = state.NewID(d.World.Now)
	}
	s.Release++
	s.Attempt++
	s.Removed, s.DeleteLogs = false, false
	layout.Releases, layout.Pull, layout.Overwrite = map[string]uint64{}, request.Pull, request.Overwrite
	for _, service := range request.Project.Services {
		layout.Releases[service.Name] = s.Release
	}
	targets.Begin(s, layout)
	s.Active.Starts = Starts(&d.Project, request)
	volumes.Add(d, layout.Pins)

	known, before := images.Learn(d), state.BySlot(d.Baseline().Replicas)
	for _, r := range s.Active.Next {
		r.Rerun = before[state.SlotOf(r)].GetRerun()
		known.ForRelease(d.GoalService(r.Service), r, !request.KeepImages && request.covers(r.Service))
	}
	markReruns(d)
	for _, r := range s.Active.Next {
		if _, restarted := slices.BinarySearch(request.Restarted, r.Service); restarted {
			rerun(d, r)
		}
	}
	if request.DataOnly {
		oweJobs(d)
	}
	if len(items) > 0 {
		beginTransfer(d, items)
	}
	pauseTargets(d)
}

// Extend gives the release that is under way at least this much more time.
func Extend(d *state.Draft, timeout time.Duration) {
	if deadline := d.World.Now.Add(timeout); deadline.After(d.Newest().Deadline.AsTime()) {
		release := proto.CloneOf(d.Newest())
		release.Deadline = timestamppb.New(deadline)
		d.Releases[release.Number] = release
	}
}

func forgetOldReleases(d *state.Draft) {
	used := map[uint64]bool{d.State.LastGood: true, d.RollingBackTo(): true}
	for _, number := range d.State.Services {
		used[number] = true
	}
	for _, c := range d.State.Containers {
		used[c.Release] = true
	}
	for number := range d.Releases {
		if !used[number] && number+Kept <= d.State.Release {
			delete(d.Releases, number)
			delete(d.Definitions, number)
		}
	}
}
