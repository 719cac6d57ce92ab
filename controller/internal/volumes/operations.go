package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
)

var errDeploying = errors.New("a release is under way; try again when it has ended")

// Delete has a node delete one of the project's volumes, which nothing may mount.
func Delete(d *state.Draft, listed *tugv1.Pin) error {
	const forget = "--forget makes Tug forget it, and deletes nothing"
	pin := find(d, listed)
	switch users := Users(&d.Project, pin); {
	case d.Deploying():
		return errDeploying
	case !d.World.Online(pin.Node):
		return fmt.Errorf("%s is not online to delete it; %s", pin.Node, forget)
	case len(users) > 0:
		return fmt.Errorf("it is mounted by %s; deploy without it, or remove the project, first", strings.Join(users, ", "))
	case volume.KindOf(pin) == volume.Directory:
		return errors.New("a project's directories are deleted together, by `tugctl rm --volumes`; " + forget)
	case !volume.Deletable(pin):
		return errors.New("Tug did not create it, and so does not delete it; " + forget) //nolint:staticcheck // A name.
	}
	pin.Deleting = true
	return nil
}

// Forget gives up some of the project's data, so that the services that mount it can start empty, on any node.
// If another node has data of that name which nothing mounts, as after a restore, they go there instead.
// It returns their containers, which are to be replaced.
func Forget(d *state.Draft, listed *tugv1.Pin) (mounting []*tugv1.Container, err error) {
	pin, node := find(d, listed), listed.Node
	if d.Deploying() {
		return nil, errDeploying
	}
	if !d.World.Online(node) && !d.World.Lost(node) {
		return nil, fmt.Errorf("%[1]s is silent, but not yet taken for lost; wait, or say that it is with `tugctl node drain %[1]s`", node)
	}
	for _, c := range d.State.Containers {
		if !volume.MountedBy(pin, d.DefinitionOf(c), c.Replica) {
			continue
		}
		if d.World.Online(node) && (!d.World.Heard(node) || d.Status(c).GetStartedAt() != nil) {
			return nil, fmt.Errorf("it is not lost: %s has it mounted on %s", c.Replica.Service, node)
		}
		mounting = append(mounting, c)
	}
	if !isPerNode(d, pin) {
		node = cmp.Or(unusedCopy(d, pin, Written(d)), node)
	}
	DropSwaps(d, pin.Node, volume.PlaceOf(pin))
	retarget(d, pin, node)
	return mounting, nil
}

// isPerNode reports whether a file says that each node has its own data under a pin's name.
func isPerNode(d *state.Draft, pin *tugv1.Pin) bool {
	return slices.ContainsFunc(d.State.Targets, func(t *tugv1.Target) bool {
		service := d.DefinitionOf(t)
		return volume.MountedBy(pin, service, t.Replica) &&
			(service.Placement.GetGlobal() || service.Placement.GetPerNode() ||
				model.Volume(d.Definitions[t.Release], pin.Volume).GetPerNode())
	})
}

// DeleteAll has the nodes delete all the data of a project that is being removed.
// Host paths and external volumes are not Tug's to delete, so they are only forgotten.
func DeleteAll(d *state.Draft) {
	d.State.Pins = slices.DeleteFunc(d.State.Pins, func(pin *tugv1.Pin) bool { return !volume.Deletable(pin) })
	d.State.RemoveVolumes, d.State.Paths = true, nil
}

// ConfirmDeletions drops the pins whose data is gone. A volume that its node would not delete
// turns out to be external. It stays listed, so that the user is told.
func ConfirmDeletions(d *state.Draft) {
	all := d.State.RemoveVolumes
	d.State.Pins = slices.DeleteFunc(d.State.Pins, func(pin *tugv1.Pin) bool {
		if !all && !pin.Deleting {
			return false
		}
		report := d.Reports[pin.Node]
		if slices.Contains(report.GetKeptVolumes(), pin.Volume) {
			pin.Deleting, pin.External = false, true
		}
		// No one is there to be told, and its record must not stay for ever.
		if all && pin.External && d.IsPreview() {
			return true
		}
		return isDeleted(pin, report) || (all && d.World.Node(pin.Node) == nil)
	})
	d.State.RemoveVolumes = all && (slices.ContainsFunc(d.State.Pins, volume.Deletable) || len(d.State.Kept) > 0)
}

// isDeleted reports whether a node says that it has deleted a pin's data.
func isDeleted(pin *tugv1.Pin, report *tugv1.Report) bool {
	switch volume.KindOf(pin) {
	case volume.Named, volume.Anonymous:
		return slices.Contains(report.GetDeletedVolumes(), pin.Volume)
	case volume.Directory:
		return report.GetPathsDeleted()
	case volume.HostPaths:
	}
	return false
}

// RecordOneOff makes the volumes and data directories with which a one-off container has started the project's data.
func RecordOneOff(d *state.Draft, pins []*tugv1.Pin) {
	Learn(d, pins)
	for _, pin := range pins {
		if _, recorded := d.State.Paths[pin.Path]; !recorded && volume.KindOf(pin) == volume.Directory {
			setPathKind(d, pin.Path, tugv1.PathKind_PATH_KIND_DATA)
		}
	}
}

// Spare forgets some of the data of a project that is being removed, so that it is not deleted.
func Spare(d *state.Draft, spared func(*tugv1.Pin) bool) {
	d.State.Pins = slices.DeleteFunc(d.State.Pins, spared)
}
