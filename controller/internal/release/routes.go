package release

import (
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// settleRoutes changes fates, and v.kept with them, until each route that changes hands has a service. It would have none if only the
// service that gave it up stayed on the release. If only the one that took it stays, both serve it, unless the first
// can give it up with the containers that it has.
func (v *reversal) settleRoutes() {
	givers, takers := routeOwners(v.d, v.baseline), routeOwners(v.d, v.goal)
	before := targets.ByService(v.baseline.Replicas)
	stays := func(name string) bool { return v.fates[name].keepsTargets() }
	returns := func(name string) bool {
		return !stays(name) && slices.ContainsFunc(before[name], func(r *tugv1.Replica) bool { return v.displacer(r) == "" })
	}
	for changed := true; changed; {
		changed = false
		v.keep()
		for _, at := range slices.Sorted(maps.Keys(givers)) {
			from, to := givers[at], takers[at]
			switch taken := slices.ContainsFunc(to, stays); {
			case len(to) == 0 || slices.Equal(from, to):
			case !taken && !slices.ContainsFunc(from, returns):
				changed = v.keepOne(to) || v.returnOne(from) || changed
			// Several services may have a pooled route.
			case taken && len(from) == 1 && len(to) == 1:
				changed = v.keepOne(from) || changed
			}
		}
	}
}

// keepOne leaves one of some services on the release, if it serves there with the containers that it had.
func (v *reversal) keepOne(names []string) (found bool) {
	i := slices.IndexFunc(names, func(name string) bool { return v.fates[name] == redefined })
	if i >= 0 {
		v.fates[names[i]] = unchanged
	}
	return i >= 0
}

// returnOne sets one of some services back, unless its new version may have changed its data.
func (v *reversal) returnOne(names []string) (found bool) {
	i := slices.IndexFunc(names, func(name string) bool { return v.fates[name].keepsTargets() && !v.wroteData[name] })
	switch {
	case i < 0:
	case v.fates[names[i]] == unchanged:
		v.fates[names[i]] = untouched
	default:
		v.fates[names[i]] = goesBack
	}
	return i >= 0
}

// routeOwners returns the services that have each host and path in a layout, in name order.
func routeOwners(d *state.Draft, layout *tugv1.Layout) map[string][]string {
	owners := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(layout.Releases)) {
		for _, route := range model.Service(d.Definitions[layout.Releases[name]], name).GetRoutes() {
			for _, host := range route.Hosts {
				owners[host+route.Path] = append(owners[host+route.Path], name)
			}
		}
	}
	return owners
}
