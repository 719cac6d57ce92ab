package rollout

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/loss"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// keptReleases is how many releases a project remembers, besides those in use.
const keptReleases = 10

// Request asks for a release.
type Request struct {
	Project *tugv1.Project
	Author  string
	Timeout time.Duration
	// Source is as in tugv1.DeployRequest.
	Source string
	// RollbackTo is the release whose project this is, in a rollback.
	RollbackTo uint64
	// OldValues is as in tugv1.RollbackRequest.
	OldValues bool
	// Pull looks every image up again, and KeepImages none, whatever their pull policies.
	Pull, KeepImages bool
	// Overwrite is as in tugv1.Layout.
	Overwrite bool
	// LeaveData is as in tugv1.DeployRequest.
	LeaveData []string
	// Planned, if set, is given the release's project, and the plans with which it would begin, by node.
	Planned func(*tugv1.Project, map[string]*tugv1.NodePlan)
	// ImageVolumes are those that nodes have told a dry run of, by node.
	ImageVolumes map[string][]*tugv1.ImageVolume
	// Adoption is what a project that runs nothing takes over, and AdoptedPins is where that data is.
	Adoption    *tugv1.Adoption
	AdoptedPins []*tugv1.Pin
	// Scaled, Restarted, ID and NewSecrets are as in tugv1.Release.
	Scaled                map[string]uint32
	Restarted, NewSecrets []string
	ID                    string
	// Limited is the author's credential, if that is limited to projects. The leader then holds
	// the project to the allow-list, and keeps it off the ControllerPorts.
	Limited         *tugv1.Credential
	ControllerPorts []uint32
}

// Begin starts a release, which takes over from any that is under way, and
// returns what it will change. After an error only that takeover has happened.
func (d *Draft) Begin(request Request) ([]*tugv1.Change, error) {
	if err := d.checkPaths(request.Project); err != nil && request.RollbackTo == 0 {
		return nil, err
	}
	d.supersede()
	state := d.State
	if request.Adoption != nil {
		d.adopt(request.Adoption, request.AdoptedPins)
	}
	if err := d.checkAnonymous(request.Project, request.Adoption != nil); err != nil {
		return nil, err
	}
	unpinned := proto.CloneOf(state)
	if unpinned.Settled != nil {
		unpinned.Settled.Pins = d.keepPins(state.Settled.Pins, d.mayHaveStarted)
	}
	from := d.ancestryOf(request)
	layout, err := d.world.Place(request.Project, unpinned, from.openPorts)
	if err != nil {
		return nil, err
	}
	change := loss.Change{Was: d.Running(), Now: request.Project, Pins: state.Settled.GetPins()}
	if state.Removed {
		// It runs nothing, and still has its data.
		change.Was = d.Definitions[state.LastGood]
	}
	if err := change.CheckWriters(state.Settled, layout); err != nil {
		return nil, err
	}

	state.Release++
	state.Attempt++
	state.Removed = false
	state.Wanted = proto.CloneOf(layout)
	state.Wanted.Releases, state.Wanted.Pull = map[string]uint64{}, request.Pull
	state.Wanted.Overwrite = request.Overwrite
	release := &tugv1.Release{
		Project:    state.Name,
		Number:     state.Release,
		State:      tugv1.ReleaseState_RELEASE_STATE_DEPLOYING,
		CreatedAt:  timestamppb.New(d.world.Now),
		Deadline:   timestamppb.New(d.world.Now.Add(request.Timeout)),
		Author:     request.Author,
		RollbackTo: request.RollbackTo,
		Images:     map[string]string{},
		Scaled:     request.Scaled,
		Restarted:  request.Restarted,
		RequestId:  request.ID,
		NewSecrets: request.NewSecrets,
		Source:     from.source,

		PortsClosedByDefault: from.portsClosedByDefault,
		VacatedPaths:         change.VacatedPaths(request.LeaveData),
	}
	for _, service := range request.Project.Services {
		state.Wanted.Releases[service.Name] = state.Release
		release.Images[service.Name] = service.Container.Image
	}
	d.Releases[state.Release], d.Definitions[state.Release] = release, request.Project
	d.inherit(state.Wanted, !request.KeepImages)
	d.markReruns(d.changedServices())
	for _, r := range state.Wanted.Replicas {
		if _, restarted := slices.BinarySearch(request.Restarted, r.Service); restarted {
			d.rerun(r)
		}
	}
	changes := d.changes()
	for _, change := range changes {
		if change.Action != tugv1.Action_ACTION_CHECK_IMAGE {
			release.Changed = append(release.Changed, change.Service)
		}
	}
	release.Changed = slices.Compact(release.Changed)
	d.forgetOldReleases()
	return changes, nil
}

// Extend gives the release that is under way at least this much more time.
func (d *Draft) Extend(timeout time.Duration) {
	if deadline := d.world.Now.Add(timeout); deadline.After(d.Newest().Deadline.AsTime()) {
		release := proto.CloneOf(d.Newest())
		release.Deadline = timestamppb.New(deadline)
		d.Releases[release.Number] = release
	}
}

// inherit gives each replica of a new layout what its slot already has. One that
// comes out the same as a container that exists needs no preparation.
func (d *Draft) inherit(layout *tugv1.Layout, lookAgain bool) {
	reruns := map[slot]uint64{}
	for _, r := range d.State.Settled.GetReplicas() {
		reruns[slotOf(r)] = r.Rerun
	}
	existing, known := d.serving(), d.knownImages()
	for _, r := range layout.Replicas {
		service := d.service(layout, r.Service)
		kept := d.imageToKeep(service, r, known, lookAgain)
		r.Rerun, r.ImageId, r.ImageDigest = reruns[slotOf(r)], kept.id, kept.digest
		if r.ConfigHash = d.world.Hash(service.Container, r); existing[placeOf(r)] == nil {
			r.ConfigHash = ""
		}
	}
}

func (d *Draft) forgetOldReleases() {
	used := map[uint64]bool{d.State.LastGood: true, d.rollbackTo(): true}
	for _, number := range d.State.Settled.GetReleases() {
		used[number] = true
	}
	for _, c := range d.State.Containers {
		used[c.Release] = true
	}
	for number := range d.Releases {
		if !used[number] && number+keptReleases <= d.State.Release {
			delete(d.Releases, number)
			delete(d.Definitions, number)
		}
	}
}
