package release

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/images"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

func succeed(d *state.Draft) {
	// Only now is it known which of the images that were looked up again differ.
	changed := slices.Collect(maps.Keys(changedServices(d)))
	s, goal, previous := d.State, d.Goal(), d.Releases[d.State.LastGood]
	s.LastGood, s.Home, s.Subnets = s.Release, goal.Home, goal.Subnets
	if runsJobs(d) {
		s.OwedJobs = slices.DeleteFunc(s.OwedJobs, func(job string) bool { return covers(d.Newest().Selected, job) })
	}
	if s.Adoption != nil {
		s.Adoption.Complete = true
	}
	release := end(d, tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED, nil)
	release.Changed = state.Union(release.Changed, changed)
	images.Record(release, previous, goal)
}

// Fail ends the release under way, sets targets back, and begins the rollback that its file may ask for.
func Fail(d *state.Draft, cluster *placement.Cluster, failure *tugv1.Failure) {
	transfer.Settle(d)
	data := transfer.Outcome(d)
	failure.Outcome = slices.Concat(revert(d, failure), abandonAdoption(d))
	release := end(d, tugv1.ReleaseState_RELEASE_STATE_FAILED, failure)
	d.State.Attempt++
	// A release that only transfers data has changed nothing that a rollback would bring back.
	if !release.DataOnly {
		rollBackAfter(d, cluster, release)
		failure.Outcome = slices.Concat(failure.Outcome, lostGuards(&d.Project, release), RollbackAdvice(&d.Project), newSecretsAdvice(&d.Project, release))
	}
	if len(data) > 0 {
		failure.Outcome = slices.Concat(data, slices.DeleteFunc(failure.Outcome, func(line string) bool { return line == nothingChanged }))
	}
	placement.LimitOverlap(cluster, d.State)
}

// lostGuards names the requests that a failed release guards, and that the project now serves without that guard.
func lostGuards(p *state.Project, failed *tugv1.Release) (sentences []string) {
	now, guarded := p.Definitions[p.State.LastGood], []string(nil)
	if failed.RolledBackBy == 0 {
		now = p.Running()
		// The containers that stay on the failed release keep its guards, also those of a service that is gone.
		for name, number := range p.State.Services {
			if number == failed.Number {
				guarded = append(guarded, name)
			}
		}
	}
	for _, guard := range placement.RemovedGuards([]*tugv1.Project{p.Definitions[failed.Number]}, now, guarded...) {
		sentences = append(sentences, fmt.Sprintf("%s is served without %s, since release %d failed.",
			guard.Route, strings.Join(guard.Keys, " and "), failed.Number))
	}
	return sentences
}

// Supersede ends the release under way, if there is one, and sets targets back as a failure does.
func Supersede(d *state.Draft) {
	if d.Deploying() {
		transfer.Settle(d)
		revert(d, nil)
		abandonAdoption(d)
		end(d, tugv1.ReleaseState_RELEASE_STATE_SUPERSEDED, nil)
	}
}

// end frees what only the release held. It returns the release, which its caller may still add to.
func end(d *state.Draft, outcome tugv1.ReleaseState, failure *tugv1.Failure) *tugv1.Release {
	release := proto.CloneOf(d.Newest())
	release.State, release.Failure, release.FinishedAt = outcome, failure, timestamppb.New(d.World.Now)
	d.Releases[release.Number] = release
	settleStopped(d)
	d.State.Active = nil
	var hosts []string
	for name := range d.State.Services {
		for _, route := range d.GoalService(name).Routes {
			hosts = append(hosts, model.HostsOf(route)...)
		}
	}
	d.State.Hosts = state.Union(hosts, nil)
	volumes.Prune(d)
	return release
}
