package reconciler

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
)

// summarise tells a restored controller what a plan runs, and what data it has here. The pins name no node.
func summarise(plan *tugv1.NodePlan) *tugv1.SavedPlan {
	summary := &tugv1.SavedPlan{Project: plan.GetProject()}
	anonymous := map[string]*tugv1.Pin{}
	for _, c := range plan.GetContainers() {
		key := c.GetKey()
		// Runs come and go, so they say nothing of whether the restored state is current.
		if c.GetRun() == nil {
			summary.Containers, summary.Release = append(summary.Containers, key), max(summary.Release, c.GetRelease())
		}
		for _, m := range c.GetAnonymous() {
			target := volume.TargetAt(c.GetSpec(), m.GetTarget())
			anonymous[m.GetSource()] = volume.NewAnonymous(m.GetSource(), key.GetService(), key.GetSlot(), target, "")
		}
		if slices.ContainsFunc(c.GetSpec().GetMounts(), func(m *tugv1.Mount) bool {
			return m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && model.HoldsData(m)
		}) {
			summary.Pins = append(summary.Pins, volume.NewHostPaths(key.GetService(), key.GetSlot(), ""))
		}
	}
	for _, v := range plan.GetVolumes() {
		pin := anonymous[v.GetVolume().GetName()]
		if pin == nil {
			pin = volume.NewNamed(v.GetVolume().GetName(), "")
		}
		pin.External = v.GetVolume().GetExternal()
		summary.Pins = append(summary.Pins, pin)
	}
	for _, path := range plan.GetPaths() {
		summary.Pins = append(summary.Pins, volume.NewDirectory(path.GetName(), ""))
	}
	return summary
}
