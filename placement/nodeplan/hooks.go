package nodeplan

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// fillFrom returns the ContainerPlan.fill_from of a container whose plan is otherwise complete, or nil.
func fillFrom(in Input, c *tugv1.Container, plan *tugv1.ContainerPlan) *tugv1.ContainerPlan {
	hook := in.Releases.Service(c)
	service := model.Service(in.Releases.Project(c), hook.GetPreStart().GetService())
	if service == nil || plan.GetDone() || service.GetContainer().GetImage() == hook.GetContainer().GetImage() {
		return nil
	}
	r := &tugv1.Replica{Service: service.GetName(), Slot: c.GetReplica().GetSlot(), Node: c.GetReplica().GetNode()}
	for _, layout := range in.State.Layouts() {
		for _, placed := range layout.Replicas {
			if layout.Releases[r.Service] == c.GetRelease() && placed.GetService() == r.Service && placed.GetNode() == r.Node {
				r.ImageId, r.ImageDigest = placed.GetImageId(), placed.GetImageDigest()
			}
		}
	}
	spec := service.GetContainer()
	shared := slices.DeleteFunc(slices.Clone(spec.GetMounts()), func(m *tugv1.Mount) bool {
		sameSource := func(own *tugv1.Mount) bool { return own.GetSource() == m.GetSource() }
		return m.GetType() != tugv1.MountType_MOUNT_TYPE_VOLUME || !slices.ContainsFunc(plan.GetSpec().GetMounts(), sameSource)
	})
	if len(shared)+len(plan.GetAnonymous()) == 0 {
		return nil
	}
	return &tugv1.ContainerPlan{
		Key:         model.KeyOf(r).Proto(),
		Release:     c.GetRelease(),
		Spec:        &tugv1.ContainerSpec{Image: spec.GetImage(), Platform: spec.GetPlatform(), Mounts: shared},
		Anonymous:   plan.GetAnonymous(),
		ImageId:     r.ImageId,
		ImageDigest: r.ImageDigest,
		PullPolicy:  service.GetPullPolicy(),
		Delivery:    delivery(in, &tugv1.Container{Release: c.GetRelease(), Replica: r}),
	}
}
