package rollout

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// discardedVolume returns why a deploy fails whose new containers would write to a VOLUME of their image that goes with
// them, or that is empty where a mount with data was, or nil. Only a node knows an image's volumes, and it tells of
// them before anything stops.
func (d *Draft) discardedVolume() *tugv1.Failure {
	return d.firstDiscarded(func(r *tugv1.Replica) []*tugv1.ImageVolume {
		if !prepared(r) {
			return nil
		}
		return d.preparation(r.Node).GetImageVolumes()
	})
}

// ForeseeDiscardedVolume is discardedVolume for a release that has just begun, given what each node knows of its images.
func (d *Draft) ForeseeDiscardedVolume(byNode map[string][]*tugv1.ImageVolume) *tugv1.Failure {
	return d.firstDiscarded(func(r *tugv1.Replica) []*tugv1.ImageVolume {
		was, now := d.service(d.State.Settled, r.Service), d.service(d.State.Wanted, r.Service)
		// Its image is only looked up again, and its container may well stay.
		if !prepared(r) && proto.Equal(was.GetContainer(), now.GetContainer()) {
			return nil
		}
		return byNode[r.Node]
	})
}

func (d *Draft) firstDiscarded(volumesFor func(*tugv1.Replica) []*tugv1.ImageVolume) *tugv1.Failure {
	if release := d.Newest(); !d.Deploying() || release.RollbackTo != 0 || len(release.Scaled)+len(release.Restarted)+len(release.NewSecrets) > 0 {
		return nil
	}
	existing := d.serving()
	for _, r := range d.State.Wanted.Replicas {
		if existing[placeOf(r)] != nil {
			continue
		}
		service := d.service(d.State.Wanted, r.Service)
		for _, volume := range volumesFor(r) {
			if volume.Service != r.Service || d.onlyMoves(r.Service, []*tugv1.Replica{r}) {
				continue
			}
			if slices.ContainsFunc(d.Newest().VacatedPaths, func(path *tugv1.ImageVolume) bool { return proto.Equal(path, volume) }) {
				message := fmt.Sprintf("it would start without its data at %s, where its image's VOLUME would be empty; "+
					"mount the data there again, or deploy with --leave-data %s, which deletes nothing", volume.Target, r.Service)
				return &tugv1.Failure{Service: r.Service, Node: r.Node, Diagnosis: &tugv1.Diagnosis{Message: message}}
			}
			if why := d.whyDiscarded(service, volume.Target); why != "" {
				message := fmt.Sprintf("its image has a VOLUME at %s, which would be lost with each container, since %s", volume.Target, why)
				return &tugv1.Failure{Service: r.Service, Node: r.Node, Diagnosis: &tugv1.Diagnosis{Message: message}}
			}
		}
	}
	return nil
}

// whyDiscarded returns the cause and the fix if what a service writes to its image's VOLUME would not last, or "".
func (d *Draft) whyDiscarded(service *tugv1.Service, target string) string {
	const orTmpfs = ", or a tmpfs if it keeps nothing there"
	spec := service.Container
	switch {
	case mountsAt(spec, target), model.IsScratch(target):
		return ""
	case slices.ContainsFunc(spec.VolumesFrom, func(from string) bool { return d.mayLend(from, target) }):
		return ""
	case service.GetRollout().GetRolling():
		return "the service rolls; use the recreate strategy, or mount a volume with x-tug.shared there" + orTmpfs
	case len(spec.VolumesFrom) > 0:
		return "the service has volumes_from; mount a named volume there" + orTmpfs
	}
	return ""
}

func mountsAt(spec *tugv1.ContainerSpec, target string) bool {
	return model.Covers(spec, target) || slices.ContainsFunc(spec.GetMounts(), func(m *tugv1.Mount) bool { return m.Target == target })
}

// mayLend reports whether an entry of volumes_from may bring a mount at a path.
func (d *Draft) mayLend(from, target string) bool {
	name, isService := strings.CutPrefix(from, "service:")
	name, _, _ = strings.Cut(name, ":")
	lender := d.service(d.State.Wanted, name).GetContainer()
	return !isService || len(lender.GetVolumesFrom()) > 0 || mountsAt(lender, target) ||
		slices.ContainsFunc(d.State.Wanted.Pins, func(pin *tugv1.Pin) bool { return pin.Service == name && pin.Target == target })
}
