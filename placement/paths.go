package placement

import (
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// describePaths tells each node what it may delete and overwrite in its lasting folders.
func (pr *projection) describePaths() {
	var releases []uint64
	for _, plan := range pr.plans {
		for _, p := range slices.Concat(plan.GetPaths(), plan.GetPreparation().GetPaths()) {
			if releases == nil {
				releases = releasesInUse(pr.state)
			}
			// Of two releases with the same tree, the newer knows better.
			byTree := map[string]*tugv1.Tracking{}
			for _, number := range releases {
				if t := model.Path(pr.releases[number], p.GetName()).GetTracking(); t != nil {
					byTree[t.GetTree()] = t
				}
			}
			p.Tracking, p.Overwrite = model.InKeyOrder(byTree), pr.state.GetWanted().GetOverwrite()
		}
	}
}

// releasesInUse returns the releases that run or are under way, the oldest first.
func releasesInUse(state *tugv1.ProjectState) []uint64 {
	numbers := slices.AppendSeq(slices.Collect(maps.Values(state.GetSettled().GetReleases())), maps.Values(state.GetWanted().GetReleases()))
	for _, container := range state.GetContainers() {
		numbers = append(numbers, container.GetRelease())
	}
	return slices.Compact(slices.Sorted(slices.Values(numbers)))
}

// prepareMount adds a mount to a preparation, if the node has something to fetch or check for it.
func (pr *projection) prepareMount(prep *tugv1.Preparation, m *tugv1.Mount) {
	releasing, shipped := pr.state.GetWanted() != nil, m.GetType() == tugv1.MountType_MOUNT_TYPE_SHIPPED
	if shipped || releasing && model.InLastingFolder(m) {
		prep.Mounts = append(prep.Mounts, m)
	}
	// Someone may have filled the folder by hand, or in a release that is forgotten.
	if shipped && releasing && !m.GetLasting() && model.Unwritten(pr.state, pr.releases, m.GetSource()) {
		prep.Paths = append(prep.Paths, &tugv1.PathPlan{Name: m.GetSource(), MustBeEmpty: true})
	}
}
