package release

import (
	"slices"

	"github.com/tugctl/tug/controller/internal/reconcile"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// returnStopped has each service that was stopped for a hook go back, though the release never reached it.
func (v *reversal) returnStopped() (stoppedAny bool) {
	serving := map[string]int{}
	for _, c := range v.inService {
		serving[c.Replica.Service]++
	}
	before := targets.ByService(v.baseline.Replicas)
	for _, hook := range v.d.State.Targets {
		name := v.d.DefinitionOf(hook).GetPreStart().GetService()
		excluded := func(r *tugv1.Replica) bool {
			return reconcile.Excludes(&v.d.Project, hook, &tugv1.Target{Release: v.baseline.Releases[name], Replica: r})
		}
		if hook.Release == v.d.State.Release && v.fates[name] == untouched &&
			serving[name] < len(before[name]) && slices.ContainsFunc(before[name], excluded) {
			v.fates[name], stoppedAny = goesBack, true
		}
	}
	return stoppedAny
}

// hooksFollow gives each pre_start hook the fate of its service, so that the two stay of one release.
func (v *reversal) hooksFollow() {
	for name := range v.fates {
		v.fates[name] = v.fates[model.SlotOwner(v.d.GoalService(name))]
	}
}
