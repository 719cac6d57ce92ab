package placement

import (
	"cmp"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// fetch asks a container's node for its image.
func (pr *projection) fetch(container *tugv1.Container) *tugv1.Fetch {
	r, def := container.GetReplica(), pr.definition(container)
	fetch := &tugv1.Fetch{
		Service:    r.GetService(),
		Image:      def.GetContainer().GetImage(),
		PullPolicy: def.GetPullPolicy(),
		PreferId:   r.GetImageId(),
		Digest:     r.GetImageDigest(),
		Platform:   def.GetContainer().GetPlatform(),
		Delivery:   pr.delivery(container),
	}
	switch {
	case fetch.Delivery != nil:
		fetch.PreferId, fetch.Release = "", container.GetRelease()
	case pr.state.GetWanted().GetPull() && fetch.PullPolicy != tugv1.PullPolicy_PULL_POLICY_NEVER:
		fetch.PullPolicy = tugv1.PullPolicy_PULL_POLICY_ALWAYS
	}
	return fetch
}

// delivery returns the image that travels to a container's node, or nil if it is pulled.
// With none for the node's platform it is the first, which the node may be able to emulate.
func (pr *projection) delivery(container *tugv1.Container) *tugv1.Delivery {
	deliveries := pr.definition(container).GetDeliveries()
	if len(deliveries) == 0 {
		return nil
	}
	platform := model.Platform(pr.cluster.node(container.GetReplica().GetNode()).Node)
	return deliveries[max(0, slices.IndexFunc(deliveries, func(d *tugv1.Delivery) bool { return d.GetPlatform() == platform }))]
}

// addSecrets gives a plan the values that one of its containers uses, in order of name and version.
func (pr *projection) addSecrets(plan *tugv1.NodePlan, container *tugv1.Container) {
	for name := range pr.definition(container).GetContainer().GetSecrets() {
		secret := model.Secret(pr.releases[container.GetRelease()], name)
		i, found := slices.BinarySearchFunc(plan.Secrets, secret, func(a, b *tugv1.Secret) int {
			return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetVersion(), b.GetVersion()))
		})
		if !found {
			plan.Secrets = slices.Insert(plan.Secrets, i, secret)
		}
	}
}
