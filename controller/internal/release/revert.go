package release

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

const nothingChanged = "Nothing was changed."

// fate is what becomes of a service when its release ends early.
type fate int

const (
	untouched fate = iota // The release has launched nothing for it.
	redefined             // It needed no new container, and returns to its previous routes and replicas.
	goesBack              // It did not become ready, and returns to its previous targets.
	unchanged             // The release has reached it, and leaves its containers as they are.
	moved                 // The release leaves it as it is, but some of it has changed nodes meanwhile.
	updated               // All its new containers have been ready.
	stays                 // It did not become ready, and is left so.
)

// keepsTargets reports whether a service stays on the release that has ended.
func (f fate) keepsTargets() bool { return f > goesBack }

// reversal sets back the targets of a release that ends early.
type reversal struct {
	d              *state.Draft
	baseline, goal *tugv1.Layout
	inService      map[state.ContainerID]*tugv1.Container
	// fates has each service that has replicas in the goal.
	fates map[string]fate
	// wroteData has the services whose new version may have changed their data.
	wroteData map[string]bool
	// kept are the release's replicas that stay targets.
	kept []*tugv1.Replica
}

// revert decides the fate of each service, sets the targets to match, and says in sentences what runs as a result.
// failure is nil for a release that is superseded.
func revert(d *state.Draft, failure *tugv1.Failure) (outcome []string) {
	v := &reversal{
		d: d, baseline: d.Baseline(), goal: d.Goal(), inService: d.InService(),
		fates: map[string]fate{}, wroteData: map[string]bool{},
	}
	launchedAny := v.decideFates(failure)
	if stoppedAny := v.returnStopped(); launchedAny || stoppedAny {
		v.settleRoutes()
		outcome = v.outcome()
	} else {
		outcome = v.leftovers()
	}
	v.setTargets()
	v.dropFailedJobs()
	v.chooseHomeAndSubnets()
	return outcome
}

// keep lists the replicas that stay, as the fates are now.
func (v *reversal) keep() {
	v.hooksFollow()
	v.kept = slices.DeleteFunc(slices.Clone(v.goal.Replicas), func(r *tugv1.Replica) bool { return !v.fates[r.Service].keepsTargets() })
}

// decideFates reports whether the release has launched any container.
func (v *reversal) decideFates(failure *tugv1.Failure) (launchedAny bool) {
	culprit := failure.GetService()
	d, before, beforeIDs := v.d, state.BySlot(v.baseline.Replicas), state.IDs(v.baseline.Replicas)
	finished := map[state.SlotID]*tugv1.Container{}
	for _, c := range d.State.Containers {
		if c.Phase == tugv1.Phase_PHASE_DONE && c.Release == d.State.Release {
			finished[state.SlotOf(c.Replica)] = c
		}
	}
	for name, replicas := range targets.ByService(v.goal.Replicas) {
		service := d.GoalService(name)
		launched, started, present, ready := false, false, true, name != culprit
		for _, r := range replicas {
			// A job that has run keeps that record while its target moves to another node.
			c := cmp.Or(v.inService[state.IDOf(r)], finished[state.SlotOf(r)])
			if c != nil && (!beforeIDs[state.IDOf(c.Replica)] || slices.Contains(d.State.Active.Starts, name) || (model.IsJob(service) && hasRunSinceBegin(d, c))) {
				launched, started = true, started || d.MayHaveStarted(c)
			}
			present, ready = present && c != nil, ready && state.EverReady(c)
		}
		v.wroteData[name] = started && !service.Rollout.GetRolling() &&
			volumes.HasData(&d.Project, &tugv1.Target{Release: d.State.Release, Replica: replicas[0]})
		switch {
		case d.State.Services[name] != d.State.Release:
			v.fates[name], launched = untouched, false
		// It has only a stand-in, and goes on with the last good release.
		case model.IsTriggered(service) && (d.BaselineService(name) == nil || model.IsTriggered(d.BaselineService(name))):
			v.fates[name], launched = untouched, false
		// A release that supersedes this one most likely wants the same routes.
		case !launched && present && name != culprit && failure != nil && !proto.Equal(d.BaselineService(name), service):
			v.fates[name] = redefined
		case !launched && present && name != culprit:
			v.fates[name] = unchanged
		case !launched:
			v.fates[name] = untouched
		case onlyMoves(d, replicas, before):
			v.fates[name] = moved
		case ready:
			v.fates[name] = updated
		// A failed first deploy is left to be looked at.
		case model.IsJob(service), v.wroteData[name], len(v.baseline.Replicas) == 0:
			v.fates[name] = stays
		default:
			v.fates[name] = goesBack
		}
		launchedAny = launchedAny || launched
	}
	return launchedAny
}

// onlyMoves reports whether the release under way leaves some replicas of one service as they were, but for their nodes.
func onlyMoves(d *state.Draft, replicas []*tugv1.Replica, before map[state.SlotID]*tugv1.Replica) bool {
	service := d.GoalService(replicas[0].Service)
	starts := slices.Contains(d.State.Active.Starts, service.Name)
	if starts || model.IsJob(service) || !proto.Equal(d.BaselineService(service.Name), service) {
		return false
	}
	identity := func(r *tugv1.Replica) *tugv1.Replica { return &tugv1.Replica{Addresses: r.Addresses, Rerun: r.Rerun} }
	return !slices.ContainsFunc(replicas, func(r *tugv1.Replica) bool {
		old := before[state.SlotOf(r)]
		if old == nil || !proto.Equal(identity(old), identity(r)) {
			return true
		}
		// A replica that was moving when the release began may not have had its image yet.
		newImage := old.ImageId != "" && old.ImageId != r.ImageId
		return newImage || (old.Node == r.Node && state.Prepared(old) && old.ConfigHash != r.ConfigHash)
	})
}

func (v *reversal) setTargets() {
	s := v.d.State
	s.Targets, s.Services = nil, map[string]uint64{}
	add := func(r *tugv1.Replica, release uint64) {
		t := &tugv1.Target{Release: release, Replica: r}
		if v.inService[state.IDOf(r)] == nil {
			t.ChangedAt = timestamppb.New(v.d.World.Now)
		}
		s.Targets, s.Services[r.Service] = append(s.Targets, t), release
	}
	for _, r := range v.kept {
		add(r, s.Release)
	}
	for _, r := range v.baseline.Replicas {
		switch {
		case v.displacer(r) != "":
		case s.Services[r.Service] != s.Release:
			add(r, v.baseline.Releases[r.Service])
		case v.leftOut(r):
			add(r, s.Release)
		}
	}
	for _, name := range state.IdleServices(v.baseline) {
		if s.Services[name] == 0 {
			s.Services[name] = v.baseline.Releases[name]
		}
	}
	targets.Sort(s.Targets)
}

// displacer says what keeps a previous replica from coming back beside the new ones that stay, or returns "".
func (v *reversal) displacer(old *tugv1.Replica) string {
	was := &tugv1.Target{Release: v.baseline.Releases[old.Service], Replica: old}
	for _, r := range v.kept {
		switch {
		case state.PortsClash(r, old):
			return r.Service + " now has its host port"
		case !model.IsJob(v.d.GoalService(r.Service)) && v.d.TakesData(&tugv1.Target{Release: v.d.State.Release, Replica: r}, was):
			return r.Service + " now has its data"
		case volumes.BegunElsewhere(v.d, was, &tugv1.Target{Release: v.d.State.Release, Replica: r}, v.goal.Replicas):
			return r.Service + " now has its data on " + r.Node
		}
	}
	return ""
}

// leftOut reports whether a previous replica still runs, and the release has no place
// for it only because of its node, as when a global service's node was lost.
func (v *reversal) leftOut(old *tugv1.Replica) bool {
	if v.inService[state.IDOf(old)] == nil || !proto.Equal(v.d.BaselineService(old.Service), v.d.GoalService(old.Service)) {
		return false
	}
	return !slices.ContainsFunc(v.kept, func(r *tugv1.Replica) bool {
		newImage := r.ImageDigest != "" && r.ImageDigest != old.ImageDigest
		return r.Service == old.Service && (r.Slot == old.Slot || r.Node == old.Node || newImage)
	})
}

// dropFailedJobs takes out the jobs of failed releases that have left no record of a run.
// Outside a release they would be put back as done, and a deploy would not repeat them.
func (v *reversal) dropFailedJobs() {
	s, recorded := v.d.State, map[string]bool{}
	for _, c := range v.inService {
		recorded[c.Replica.Service] = true
	}
	maps.DeleteFunc(s.Services, func(name string, release uint64) bool {
		succeeded := v.d.Releases[release].GetState() == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED
		return !recorded[name] && !succeeded && model.IsJob(model.Service(v.d.Definitions[release], name))
	})
	s.Targets = slices.DeleteFunc(s.Targets, func(t *tugv1.Target) bool { return s.Services[t.Replica.Service] == 0 })
}

// chooseHomeAndSubnets keeps the release's home, and its subnets, where a target is on them.
func (v *reversal) chooseHomeAndSubnets() {
	s := v.d.State
	movedHome := slices.ContainsFunc(s.Targets, func(t *tugv1.Target) bool {
		return t.Replica.Node == v.goal.Home && state.BelongsAtHome(v.d.DefinitionOf(t))
	})
	if movedHome || (s.Home == "" && len(s.Targets) > 0) {
		s.Home = v.goal.Home
	}
	s.Subnets = targets.Current(s).Subnets
	if len(s.Services) == 0 && len(s.Containers) == 0 {
		s.Subnets = nil
	}
}

// leftovers is the outcome of a release that launched nothing. One that it superseded may have.
func (v *reversal) leftovers() (sentences []string) {
	wanted := state.IDs(v.baseline.Replicas)
	for _, c := range v.d.WithoutRuns() {
		name := c.Replica.Service
		superseded := c.Release != v.baseline.Releases[name] && c.Release != v.d.State.Release
		if superseded && !targets.Leaving(c) && !wanted[state.IDOf(c.Replica)] {
			sentences = append(sentences, fmt.Sprintf("%s had not finished the superseded release %d, which is undone.", name, c.Release))
		}
	}
	if len(sentences) == 0 {
		return []string{nothingChanged}
	}
	return slices.Compact(sentences)
}

func (v *reversal) outcome() (sentences []string) {
	named := map[fate][]string{}
	for _, name := range slices.Sorted(maps.Keys(v.fates)) {
		if !model.IsHook(v.d.GoalService(name)) {
			named[v.fates[name]] = append(named[v.fates[name]], name)
		}
	}
	var down []string
	for _, r := range v.baseline.Replicas {
		if cause := v.displacer(r); cause != "" && !v.fates[r.Service].keepsTargets() && !slices.Contains(down, r.Service) {
			down, sentences = append(down, r.Service), append(sentences, fmt.Sprintf("%s stays down, since %s.", r.Service, cause))
		}
	}
	for _, name := range named[goesBack] {
		switch release := v.baseline.Releases[name]; {
		case slices.Contains(down, name):
		case slices.Contains(v.d.State.Stopped, name):
			sentences = append(sentences, name+" is stopped again.")
		case release == 0:
			sentences = append(sentences, name+" is new, and is removed again.")
		case v.d.GoalService(name).Rollout.GetRolling():
			sentences = append(sentences, fmt.Sprintf("%s goes on serving release %d.", name, release))
		default:
			sentences = append(sentences, fmt.Sprintf("%s goes back to release %d.", name, release))
		}
	}
	for _, name := range named[stays] {
		if v.d.BaselineService(name) != nil && !model.IsJob(v.d.GoalService(name)) {
			sentences = append(sentences, name+" has data that the new version may have changed, so it stays as it is.")
		} else {
			sentences = append(sentences, name+" stays as it is.")
		}
	}
	if names := named[updated]; len(names) > 0 {
		sentences = append(sentences, fmt.Sprintf("Already on release %d: %s.", v.d.State.Release, strings.Join(names, ", ")))
	}
	isDown := func(name string) bool { return slices.Contains(down, name) }
	if names := slices.DeleteFunc(state.Union(named[untouched], named[redefined]), isDown); len(names) > 0 {
		sentences = append(sentences, fmt.Sprintf("Not touched: %s.", strings.Join(names, ", ")))
	}
	return sentences
}
