// Package images decides which image each replica runs: the one that it has had, or the one that its node has fetched.
// A replica gets its config hash here, once its image is known.
package images

import (
	"cmp"
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// image is an image's identity on a node, and its digest in its registry. Either may be empty.
type image struct{ id, digest string }

// origin is a service's image reference, on one node or, with none, on any.
type origin struct{ service, reference, node string }

// Known is what each image reference of a project has stood for, and the containers that exist.
type Known struct {
	d        *state.Draft
	images   map[origin]image
	existing map[state.ContainerID]*tugv1.Container
}

// Learn reads a project's history. An image that has never worked is left
// out during a release, so that fixing it under the same tag works.
func Learn(d *state.Draft) *Known {
	k := &Known{d: d, images: map[origin]image{}, existing: d.InService()}
	good, baseline := d.Releases[d.State.LastGood], d.Baseline()
	for _, r := range slices.Concat(baseline.Replicas, recordedReplicas(good, state.IdleServices(baseline))) {
		k.note(r, good.GetImages()[r.Service], recordedImage(good, r))
	}
	for _, c := range d.WithoutRuns() {
		if (state.EverReady(c) || !d.Deploying()) && !targets.Leaving(c) {
			k.note(c.Replica, d.DefinitionOf(c).Container.Image, image{c.Replica.ImageId, c.Replica.ImageDigest})
		}
	}
	return k
}

func (k *Known) note(r *tugv1.Replica, reference string, found image) {
	if found.id != "" {
		k.images[origin{r.Service, reference, r.Node}] = found
	}
	if found.digest != "" {
		k.images[origin{r.Service, reference, ""}] = found
	}
}

// Keep gives a replica the image that its service has had, as far as that is known.
func (k *Known) Keep(service *tugv1.Service, r *tugv1.Replica) {
	k.assign(service, r, k.lookUp(service, r))
}

// ForRelease is Keep for a replica of the release that has just begun. A rollback
// takes the images of its target. With lookAgain, a pull policy or --pull leaves the image to the node.
func (k *Known) ForRelease(service *tugv1.Service, r *tugv1.Replica, lookAgain bool) {
	switch target := k.d.RollingBackTo(); {
	case len(service.Deliveries) > 0:
		k.Keep(service, r)
	case target != 0:
		k.assign(service, r, recordedImage(k.d.Releases[target], r))
	// Under "never" the node's own tag is the only source, so a deploy looks at it again.
	case lookAgain && (service.PullPolicy != tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED || k.d.State.Active.Pull):
		k.assign(service, r, image{})
	default:
		k.Keep(service, r)
	}
}

func (k *Known) lookUp(service *tugv1.Service, r *tugv1.Replica) image {
	reference := service.Container.Image
	had := func(name string) image {
		return cmp.Or(k.images[origin{name, reference, r.Node}], k.images[origin{name, reference, ""}])
	}
	// A hook with its service's reference runs the same image, even if the tag has moved since.
	kept := cmp.Or(had(model.SlotOwner(service)), had(r.Service))
	if len(service.Deliveries) == 0 {
		return kept
	}
	if slices.ContainsFunc(service.Deliveries, func(delivery *tugv1.Delivery) bool { return delivery.ConfigDigest == kept.id }) {
		return image{id: kept.id}
	}
	// The node answers with the one for its platform.
	return image{id: service.Deliveries[0].ConfigDigest}
}

func (k *Known) assign(service *tugv1.Service, r *tugv1.Replica, chosen image) {
	r.ImageId, r.ImageDigest = chosen.id, chosen.digest
	k.Rehash(service, r)
}

// Rehash gives a replica its config hash if it comes out the same as a container that exists.
// Otherwise the replica is left for its node to prepare.
func (k *Known) Rehash(service *tugv1.Service, r *tugv1.Replica) {
	r.ConfigHash = k.d.World.Hash(service.Container, r)
	if !k.Exists(r) {
		r.ConfigHash = ""
	}
}

// Exists reports whether a replica has a container in service.
func (k *Known) Exists(r *tugv1.Replica) bool { return k.existing[state.IDOf(r)] != nil }
