package project

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// summarise tells a restored controller what a plan runs, and what data it has here.
func summarise(plan *tugv1.NodePlan) *tugv1.SavedPlan {
	summary := &tugv1.SavedPlan{Project: plan.GetProject()}
	anonymous := map[string]*tugv1.Pin{}
	for _, c := range plan.GetContainers() {
		key := c.GetKey()
		summary.Containers, summary.Release = append(summary.Containers, key), max(summary.Release, c.GetRelease())
		for _, m := range c.GetAnonymous() {
			anonymous[m.GetSource()] = &tugv1.Pin{Service: key.GetService(), Slot: key.GetSlot(), Target: model.PinTargetAt(c.GetSpec(), m.GetTarget())}
		}
		if slices.ContainsFunc(c.GetSpec().GetMounts(), func(m *tugv1.Mount) bool {
			return m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && model.HoldsData(m)
		}) {
			summary.Pins = append(summary.Pins, &tugv1.Pin{Service: key.GetService(), Slot: key.GetSlot()})
		}
	}
	for _, v := range plan.GetVolumes() {
		pin := anonymous[v.GetVolume().GetName()]
		if pin == nil {
			pin = &tugv1.Pin{}
		}
		pin.Volume, pin.External = v.GetVolume().GetName(), v.GetVolume().GetExternal()
		summary.Pins = append(summary.Pins, pin)
	}
	for _, path := range plan.GetPaths() {
		summary.Pins = append(summary.Pins, &tugv1.Pin{Path: path.GetName()})
	}
	return summary
}
