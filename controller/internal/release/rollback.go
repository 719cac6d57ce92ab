package release

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/loss"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/variables"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// minRollbackTime keeps a short deploy timeout from failing its rollback too.
const minRollbackTime = 5 * time.Minute

// RollbackTarget checks the release to which a rollback is to return, or chooses one for zero.
func RollbackTarget(p *state.Project, number uint64) (uint64, error) {
	name, newest := p.State.Name, p.Newest()
	if newest == nil {
		return 0, fmt.Errorf("the controller knows of no release of %s; deploy it", name)
	}
	if number != 0 {
		switch release := p.Releases[number]; {
		case release == nil:
			return 0, fmt.Errorf("%s has no release %d; `tugctl history` lists those that are kept", name, number)
		case release.State != tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED:
			return 0, fmt.Errorf("release %d of %s has not succeeded, so there is nothing to return to; "+
				"`tugctl history` shows which did", number, name)
		}
		return number, nil
	}
	if p.State.LastGood != 0 && (p.State.LastGood != newest.Number || p.State.Removed) {
		return p.State.LastGood, nil
	}
	running := whatRuns(p.Definitions[newest.Number])
	for _, number := range slices.Backward(slices.Sorted(maps.Keys(p.Releases))) {
		release := p.Releases[number]
		same := proto.Equal(whatRuns(p.Definitions[number]), running) && maps.Equal(release.ImageIds, newest.ImageIds)
		if release.State == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED && !same {
			return number, nil
		}
	}
	return 0, fmt.Errorf("%s has no earlier good release to return to", name)
}

// whatRuns returns a project without what changes no container: its logins, and what it says of the files that it was
// read from. Those differ between machines, and between versions of tugctl.
func whatRuns(project *tugv1.Project) *tugv1.Project {
	project = proto.CloneOf(project)
	project.Logins, project.SetVariables, project.BlankVariables = nil, nil, nil
	for _, service := range project.Services {
		service.EnvFiles, service.BuildKey = nil, ""
	}
	for _, path := range project.Paths {
		path.Tracking, path.KeepUntracked = nil, false
	}
	return project
}

// keepJobs returns a rollback's project, in which the newest release's jobs are still jobs unless they look like servers.
// The first release stored Swarm's jobs as ordinary services, and a rollback would run those old migrations.
func keepJobs(old, newest *tugv1.Project) *tugv1.Project {
	old = proto.CloneOf(old)
	for _, s := range old.Services {
		if !model.IsJob(s) && !model.IsServer(s) && model.IsJob(model.Service(newest, s.Name)) {
			s.Kind, s.Container.Restart = tugv1.ServiceKind_SERVICE_KIND_JOB, model.JobPolicy(s.Container.Restart)
		}
	}
	return old
}

// rollBackAfter starts the rollback that a failed release asks for, unless all
// still runs as the last good one had it. A failed rollback starts no other.
func rollBackAfter(d *state.Draft, cluster *placement.Cluster, failed *tugv1.Release) {
	good := d.State.LastGood
	if !d.Definitions[failed.Number].AutoRollback || failed.RollbackTo != 0 || good == 0 || !strayedFrom(d, good) {
		return
	}
	change := loss.Change{Was: d.Running(), Now: d.Definitions[good], Pins: d.State.Pins}
	oldData, err := change.OldData(), change.CheckRollback()
	if err == nil {
		_, err = Begin(d, cluster, Request{
			Project: d.Definitions[good], RollbackTo: good, Author: failed.Author,
			Timeout: max(failed.Deadline.AsTime().Sub(failed.CreatedAt.AsTime()), minRollbackTime),
		})
	}
	if err != nil {
		failed.Failure.Outcome = append(failed.Failure.Outcome, fmt.Sprintf("The rollback to release %d cannot start: %v.", good, err))
		return
	}
	failed.RolledBackBy = d.State.Release
	failed.Failure.Outcome = []string{fmt.Sprintf("The whole project goes back to release %d, as release %d.", good, d.State.Release)}
	for _, line := range oldData {
		failed.Failure.Outcome = append(failed.Failure.Outcome, line+".")
	}
	old, tried := d.Definitions[good], d.Definitions[failed.Number]
	stored := variables.UsedBy(tried)
	names := state.Union(variables.OtherVersions(old, stored), variables.Superseded(old, old, []*tugv1.Project{tried}, stored))
	if len(names) > 0 {
		failed.Failure.Outcome = append(failed.Failure.Outcome,
			fmt.Sprintf("It has its earlier value of %s again; the next deploy takes the stored one.", strings.Join(names, ", ")))
	}
}

// newSecretsAdvice names the stored secrets for which a failed release has another value than the last good one.
func newSecretsAdvice(p *state.Project, failed *tugv1.Release) []string {
	names := variables.OtherVersions(p.Definitions[p.State.LastGood], variables.UsedBy(p.Definitions[failed.Number]))
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Release %d had a new value of %s, which a deploy or `tugctl rollback` would use again; %s.",
		failed.Number, strings.Join(names, ", "), variables.RollbackAdvice(names))}
}

// KeptSecretsNotices names the stored secrets for which a rollback does not return to the values that its target had.
func KeptSecretsNotices(target, bound *tugv1.Project, number uint64) []string {
	names := variables.OtherVersions(target, variables.UsedBy(bound))
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("release %d had another value of %s, but a rollback keeps today's; %s",
		number, strings.Join(names, ", "), variables.RollbackAdvice(names))}
}

// RollbackAdvice names the services that differ from the last good release because of one that failed, and the way back.
// It gives the release's number, since a scale or a restart makes what runs the last good release.
func RollbackAdvice(p *state.Project) []string {
	good := p.State.LastGood
	if good == 0 || p.Deploying() {
		return nil
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(p.State.Services)) {
		if now := p.GoalService(name); !model.IsJob(now) && !proto.Equal(now, model.Service(p.Definitions[good], name)) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("A failed release has changed %s; `tugctl rollback %d` returns the project, but not its data, to the last good one.",
		strings.Join(names, ", "), good)}
}

// strayedFrom reports whether a later release has reached any container.
func strayedFrom(d *state.Draft, release uint64) bool {
	return slices.ContainsFunc(d.State.Containers, func(c *tugv1.Container) bool { return c.Release > release })
}
