package release

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/images"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// markReruns gives new containers to the replicas that must run again though they are unchanged:
//   - a job whose dependents a deploy changes, or that is owed;
//   - a dependent that asks to restart with its dependency;
//   - a server that has exited;
//   - a service that gains or loses triggers, since a stand-in must not pass for a real container;
//   - a service with a new health check, which if wrong would take the serving containers out of the routes.
//
// It is repeated until the release has reached every service, since a fetch can show that an image has changed.
func markReruns(d *state.Draft) {
	if len(d.State.Active.Next) == 0 {
		return
	}
	unfinished := map[state.SlotID]bool{}
	existing := d.InService()
	for _, c := range existing {
		unfinished[state.SlotOf(c.Replica)] = unfinished[state.SlotOf(c.Replica)] || hasRunSinceBegin(d, c)
	}
	following := followers(d)
	for _, r := range d.State.Active.Next {
		was, now, c := d.BaselineService(r.Service), d.GoalService(r.Service), existing[state.IDOf(r)]
		// A run that was under way when the release began counts for it, and is not cut short.
		follows := following[r.Service] && !(model.IsJob(now) && unfinished[state.SlotOf(r)])
		exited := c.GetPhase() == tugv1.Phase_PHASE_DONE && state.IsServer(now)
		owed := runsJobs(d) && model.IsJob(now) && slices.Contains(d.State.OwedJobs, r.Service)
		if !covers(d.Newest().Selected, r.Service) {
			owed, exited = false, false
		}
		if follows || owed || exited || (was != nil && (!proto.Equal(was.Health, now.Health) || model.IsTriggered(was) != model.IsTriggered(now))) {
			rerun(d, r)
		}
	}
}

// runsJobs reports whether the release under way runs jobs again though they are unchanged.
func runsJobs(d *state.Draft) bool { return !d.SkipsJobs() && len(d.Newest().NewSecrets) == 0 }

// followers returns the unchanged services that get new containers because of those that the release changes.
func followers(d *state.Draft) map[string]bool {
	direct, isDeploy := map[string][]string{}, runsJobs(d)
	for _, service := range d.Definitions[d.State.Release].Services {
		for _, dependency := range service.DependsOn {
			repeats := isDeploy && covers(d.Newest().Selected, dependency.Service) || model.IsReplicaHook(d.GoalService(dependency.Service))
			if dependency.Condition == tugv1.Condition_CONDITION_COMPLETED && repeats {
				direct[service.Name] = append(direct[service.Name], dependency.Service)
			}
			if dependency.Restart {
				direct[dependency.Service] = append(direct[dependency.Service], service.Name)
			}
		}
	}
	if len(direct) == 0 {
		return nil
	}
	changed := changedServices(d)
	all := reachable(changed, direct)
	maps.DeleteFunc(all, func(name string, _ bool) bool { return changed[name] })
	return all
}

// reachable returns a set of services together with all that follow them, directly or not.
func reachable(from map[string]bool, followers map[string][]string) map[string]bool {
	all := maps.Clone(from)
	for queue := slices.Collect(maps.Keys(from)); len(queue) > 0; queue = queue[1:] {
		for _, name := range followers[queue[0]] {
			if !all[name] {
				all[name], queue = true, append(queue, name)
			}
		}
	}
	return all
}

// hasRunSinceBegin reports whether a container had not finished when the release began.
func hasRunSinceBegin(d *state.Draft, c *tugv1.Container) bool {
	return c.Phase != tugv1.Phase_PHASE_DONE || c.Since.AsTime().After(d.Newest().CreatedAt.AsTime())
}

func rerun(d *state.Draft, r *tugv1.Replica) {
	if r.Rerun = d.State.Release; state.Prepared(r) {
		r.ConfigHash = d.World.Hash(d.GoalService(r.Service).Container, r)
	}
}

// changedServices returns those whose definition or image the release is known
// to change. Moving and scaling change neither.
func changedServices(d *state.Draft) map[string]bool {
	before := map[string]string{}
	for _, r := range d.Baseline().Replicas {
		before[images.Key(r)] = r.ImageId
	}
	newImage := func(r *tugv1.Replica) bool {
		old := before[images.Key(r)]
		return r.ImageId != "" && old != "" && old != r.ImageId
	}
	changed := map[string]bool{}
	for name, replicas := range targets.ByService(d.Goal().Replicas) {
		if !proto.Equal(d.BaselineService(name).GetContainer(), d.GoalService(name).Container) || slices.ContainsFunc(replicas, newImage) {
			changed[name] = true
		}
	}
	return changed
}
