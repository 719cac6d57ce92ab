package rollout

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// keptReleases is how many releases a project remembers, besides those in use.
const keptReleases = 20

// Request asks for a release.
type Request struct {
	Project *tugv1.Project
	Author  string
	Timeout time.Duration
}

// Place lays out a project, given the state of what runs.
type Place func(project *tugv1.Project, state *tugv1.ProjectState) (*tugv1.Layout, error)

// Begin starts a release, which takes over from any that is under way. After an
// error the draft must be thrown away.
func (d *Draft) Begin(request Request, place Place) error {
	d.supersede()
	state := d.State
	unpinned := proto.CloneOf(state)
	if unpinned.Settled != nil {
		unpinned.Settled.Pins = d.keepPins(state.Settled.Pins, d.mayHaveStarted)
	}
	layout, err := place(request.Project, unpinned)
	if err != nil {
		return err
	}

	state.Release++
	state.Attempt++
	state.Removed = false
	state.Wanted = proto.CloneOf(layout)
	state.Wanted.Releases = map[string]uint64{}
	release := &tugv1.Release{
		Project:   state.Name,
		Number:    state.Release,
		State:     tugv1.ReleaseState_RELEASE_STATE_DEPLOYING,
		CreatedAt: timestamppb.New(d.world.Now),
		Deadline:  timestamppb.New(d.world.Now.Add(request.Timeout)),
		Author:    request.Author,
		Images:    map[string]string{},
	}
	for _, service := range request.Project.Services {
		state.Wanted.Releases[service.Name] = state.Release
		release.Images[service.Name] = service.Container.Image
	}
	d.Releases[state.Release], d.Definitions[state.Release] = release, request.Project
	d.inherit(state.Wanted)
	d.forgetOldReleases()
	return nil
}

// Follow replaces the settled layout with one that fits a changed cluster.
func (d *Draft) Follow(layout *tugv1.Layout) {
	before := d.State.Settled
	layout = proto.CloneOf(layout)
	layout.Releases = before.Releases
	d.inherit(layout)
	if !proto.Equal(layout, before) {
		d.State.Settled = layout
		d.State.Attempt++
	}
}

// inherit gives each replica of a new layout what its slot already has. One that
// comes out the same as a container that exists needs no preparation.
func (d *Draft) inherit(layout *tugv1.Layout) {
	type origin struct {
		service, node, image string
	}
	images, reruns := map[origin]string{}, map[slot]uint64{}
	for _, r := range d.State.Settled.GetReplicas() {
		reruns[slotOf(r)] = r.Rerun
	}
	for _, c := range d.State.Containers {
		// An image that has never worked is not worth keeping when its tag has moved.
		if proven(c) || !d.Deploying() {
			images[origin{c.Replica.Service, c.Replica.Node, d.definitionOf(c).Container.Image}] = c.Replica.ImageId
		}
	}

	existing := d.serving()
	for _, r := range layout.Replicas {
		service := d.service(layout, r.Service)
		r.Rerun = reruns[slotOf(r)]
		// Under "never" the node's own tag is the only source, so a deploy looks at it again.
		if service.PullPolicy == tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED || !d.Deploying() {
			r.ImageId = images[origin{r.Service, r.Node, service.Container.Image}]
		}
		if r.ConfigHash = d.world.Hash(service.Container, r); existing[placeOf(r)] == nil {
			r.ConfigHash = ""
		}
	}
}

// markReruns replaces the replicas that must run again though they are unchanged:
// a run-once service whose dependents change, a dependent that asks to restart
// with its dependency, and a server that has exited. It needs every image's ID.
func (d *Draft) markReruns() {
	wanted := d.State.Wanted
	replicas, existing := byService(wanted), d.serving()
	changed := d.changedServices()
	followers := map[string][]string{}
	for _, service := range d.Definitions[d.State.Release].Services {
		for _, dependency := range service.DependsOn {
			if dependency.Condition == tugv1.Condition_CONDITION_COMPLETED {
				followers[service.Name] = append(followers[service.Name], dependency.Service)
			}
			if dependency.Restart {
				followers[dependency.Service] = append(followers[dependency.Service], service.Name)
			}
		}
	}
	for queue := slices.Collect(maps.Keys(changed)); len(queue) > 0; queue = queue[1:] {
		for _, name := range followers[queue[0]] {
			if !changed[name] {
				changed[name], queue = true, append(queue, name)
				for _, r := range replicas[name] {
					d.rerun(r)
				}
			}
		}
	}

	once := model.RunOnce(d.Definitions[d.State.Release])
	for _, r := range wanted.Replicas {
		c := existing[placeOf(r)]
		if c.GetPhase() == tugv1.Phase_PHASE_DONE && c.Attempt < d.State.Attempt && !once[r.Service] && isServer(d.service(wanted, r.Service)) {
			d.rerun(r)
		}
	}
}

func (d *Draft) rerun(r *tugv1.Replica) {
	r.Rerun = d.State.Release
	r.ConfigHash = d.world.Hash(d.service(d.State.Wanted, r.Service).Container, r)
}

// isServer reports whether a service is plainly meant to stay up.
func isServer(s *tugv1.Service) bool {
	return len(s.Ports) > 0 || len(s.Routes) > 0 || len(s.Container.Expose) > 0 || s.Health != nil || s.Container.Healthcheck != nil
}

// changedServices returns those whose definition or image the release changes.
// Moving and scaling change neither.
func (d *Draft) changedServices() map[string]bool {
	settled, wanted := d.State.Settled, d.State.Wanted
	images := map[[2]string]string{}
	for _, r := range settled.GetReplicas() {
		images[[2]string{r.Service, r.Node}] = r.ImageId
	}
	changed := map[string]bool{}
	for name, replicas := range byService(wanted) {
		newImage := func(r *tugv1.Replica) bool {
			old := images[[2]string{r.Service, r.Node}]
			return old != "" && old != r.ImageId
		}
		if !proto.Equal(d.service(settled, name).GetContainer(), d.service(wanted, name).Container) || slices.ContainsFunc(replicas, newImage) {
			changed[name] = true
		}
	}
	return changed
}

func (d *Draft) forgetOldReleases() {
	used := map[uint64]bool{d.State.LastGood: true}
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
