package rollout

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// image is an image's identity on a node, and its digest in its registry. Either may be empty.
type image struct{ id, digest string }

// origin is a service's image reference, on one node or, with none, on any.
type origin struct{ service, reference, node string }

// knownImages returns what each reference has stood for. An image that has never
// worked is left out of a release, so that mending it under the same tag works.
func (d *Draft) knownImages() map[origin]image {
	known := map[origin]image{}
	note := func(r *tugv1.Replica, reference string, found image) {
		if found.id != "" {
			known[origin{r.Service, reference, r.Node}] = found
		}
		if found.digest != "" {
			known[origin{r.Service, reference, ""}] = found
		}
	}
	good := d.Releases[d.State.LastGood]
	for _, r := range d.State.Settled.GetReplicas() {
		note(r, good.GetImages()[r.Service], imageIn(good, r))
	}
	for r := range lastReplicas(good, idle(d.State.Settled)) {
		note(r, good.Images[r.Service], imageIn(good, r))
	}
	for _, c := range d.State.Containers {
		if (proven(c) || !d.Deploying()) && !leaving(c) {
			note(c.Replica, d.definitionOf(c).Container.Image, image{c.Replica.ImageId, c.Replica.ImageDigest})
		}
	}
	return known
}

// imageIn returns the image that a release which succeeded had for a replica's service and node.
func imageIn(release *tugv1.Release, r *tugv1.Replica) image {
	return image{release.GetImageIds()[imageKey(r)], release.GetImageDigests()[r.Service]}
}

// lastReplicas yields the service and node of each image that a release, which may be nil, has for some services.
func lastReplicas(release *tugv1.Release, services []string) iter.Seq[*tugv1.Replica] {
	return func(yield func(*tugv1.Replica) bool) {
		for _, key := range slices.Sorted(maps.Keys(release.GetImageIds())) {
			service, node, _ := strings.Cut(key, "@")
			if _, found := slices.BinarySearch(services, service); found && !yield(&tugv1.Replica{Service: service, Node: node}) {
				return
			}
		}
	}
}

// keepIdleImages hands down the images of services without replicas, so that they come back as they were.
func keepIdleImages(release, previous *tugv1.Release, idle []string) {
	for r := range lastReplicas(previous, idle) {
		if kept := imageIn(previous, r); previous.Images[r.Service] == release.Images[r.Service] {
			release.ImageIds[imageKey(r)] = kept.id
			if kept.digest != "" {
				release.ImageDigests[r.Service] = kept.digest
			}
		}
	}
}

// imageKey is a replica's key in Release.image_ids.
func imageKey(r *tugv1.Replica) string { return r.Service + "@" + r.Node }

// imageToKeep returns the image that a replica is to stay with, as far as that
// is known. With lookAgain, the service's pull policy or --pull may end that.
func (d *Draft) imageToKeep(service *tugv1.Service, r *tugv1.Replica, known map[origin]image, lookAgain bool) image {
	reference := service.Container.Image
	kept := cmp.Or(known[origin{r.Service, reference, r.Node}], known[origin{r.Service, reference, ""}])
	switch {
	case len(service.Deliveries) > 0:
		if slices.ContainsFunc(service.Deliveries, func(delivery *tugv1.Delivery) bool { return delivery.ConfigDigest == kept.id }) {
			return image{id: kept.id}
		}
		// The node answers with the one for its platform.
		return image{id: service.Deliveries[0].ConfigDigest}
	case d.rollbackTo() != 0:
		return imageIn(d.Releases[d.rollbackTo()], r)
	// Under "never" the node's own tag is the only source, so a deploy looks at it again.
	case lookAgain && (service.PullPolicy != tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED || d.goal().Pull):
		return image{}
	}
	return kept
}

// takeImages completes the replicas whose nodes have prepared. The first digest
// that a node reports for a service is its pin, and a node that has another
// under the same tag is asked again, for that one.
func (d *Draft) takeImages() {
	d.dropFalsePins()
	goal := d.goal()
	pins := map[string]image{}
	for _, r := range goal.GetReplicas() {
		if prepared(r) && r.ImageDigest != "" {
			pins[r.Service] = image{r.ImageId, r.ImageDigest}
		}
	}
	askAgain := false
	for _, r := range goal.GetReplicas() {
		outcome := d.preparation(r.Node)
		found := image{outcome.GetImageIds()[r.Service], cmp.Or(r.ImageDigest, outcome.GetImageDigests()[r.Service])}
		if prepared(r) || found.id == "" || outcome.Problem != "" {
			continue
		}
		service := d.service(goal, r.Service)
		if service.PullPolicy == tugv1.PullPolicy_PULL_POLICY_NEVER {
			found.digest = ""
		}
		if pin, pinned := pins[r.Service]; !pinned && found.digest != "" {
			pins[r.Service] = found
		} else if found.digest != "" && found.digest != pin.digest && found.id != pin.id {
			r.ImageId, r.ImageDigest, askAgain = pin.id, pin.digest, true
			continue
		}
		r.ImageId, r.ImageDigest = found.id, found.digest
		r.ConfigHash = d.world.Hash(service.Container, r)
		d.pinImageVolumes(r, outcome.ImageVolumes)
	}
	if askAgain {
		d.State.Attempt++
	}
}

// LocalImages returns the references under which the project runs, or has run, an image with no registry behind it.
// Such an image stays on its node while a service is scaled to zero, and for a rollback.
func (p *Project) LocalImages() (references []string) {
	for _, c := range p.State.Containers {
		if r := c.Replica; r.ImageId != "" && r.ImageDigest == "" {
			references = append(references, p.Releases[c.Release].GetImages()[r.Service])
		}
	}
	for _, release := range p.Releases {
		for key := range release.ImageIds {
			if service, _, _ := strings.Cut(key, "@"); release.ImageDigests[service] == "" {
				references = append(references, release.Images[service])
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(references)))
}

// FetchFailed reports whether a replica outside any release waits for a node
// that could not prepare for it. The node tries again only after FetchAgain.
func (d *Draft) FetchFailed() bool {
	return !d.Deploying() && slices.ContainsFunc(d.State.Settled.GetReplicas(), func(r *tugv1.Replica) bool {
		return !prepared(r) && d.preparation(r.Node).GetProblem() != ""
	})
}

// FetchAgain has the nodes repeat their preparations.
func (d *Draft) FetchAgain() { d.State.Attempt++ }
