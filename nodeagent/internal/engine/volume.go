package engine

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/volume"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// labelPreview tells a preview's volumes from those that an earlier project of its name has left.
const labelPreview = "tug.preview"

// Volumes are the volumes of the node's projects.
type Volumes struct {
	conn *connection
	node Node
	log  *slog.Logger
}

// Check says whether a volume exists, or else why the project can neither use nor create it.
func (vs *Volumes) Check(ctx context.Context, project string, plan *tugv1.VolumePlan) (exists bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	name, external := plan.GetVolume().GetName(), plan.GetVolume().GetExternal()
	found, err := vs.conn.client().VolumeInspect(ctx, name)
	missing := errdefs.IsNotFound(err)
	switch {
	case missing && external:
		return false, fmt.Errorf("the external volume %s does not exist on the node; "+
			"create it there with `docker volume create %[1]s`", name)
	case missing && plan.GetMustExist():
		return false, fmt.Errorf("the volume %s has held data and is missing from the node; "+
			"use `tugctl restore`, put it back, or start empty with `tugctl volume rm --forget %[1]s`", name)
	case missing:
		return false, nil
	case err != nil:
		return false, fmt.Errorf("volume %s: %w", name, explain(err))
	}
	// As in Compose, a volume that was made by hand is used.
	cluster := found.Labels[labelCluster]
	if !external && cluster != "" && (cluster != vs.node.Cluster || found.Labels[labelProject] != project) {
		return true, fmt.Errorf("the volume %s belongs to %s; "+
			"give this one another name, or declare it external to use that data", name, vs.node.owner(found.Labels))
	}
	return true, nil
}

func (vs *Volumes) ensure(ctx context.Context, project *tugv1.NodePlan, plan *tugv1.VolumePlan) error {
	if exists, err := vs.Check(ctx, project.GetProject(), plan); exists || err != nil {
		return err
	}
	v := plan.GetVolume()
	options := volume.CreateOptions{
		Name:       v.GetName(),
		Driver:     v.GetDriver(),
		DriverOpts: v.GetDriverOpts(),
		Labels:     vs.node.labels(project.GetProject(), v.GetLabels()),
	}
	if id := project.GetPreviewId(); id != "" {
		options.Labels[labelPreview] = id
	}
	if _, err := vs.conn.client().VolumeCreate(ctx, options); err != nil {
		return fmt.Errorf("volume %s: %w", v.GetName(), explain(err))
	}
	return nil
}

// Delete deletes a volume that the project made. It keeps any other,
// and that is no error. preview is the plan's preview_id.
func (vs *Volumes) Delete(ctx context.Context, project, preview, name string) (kept bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := vs.conn.client().VolumeInspect(ctx, name)
	if err != nil {
		return false, explain(unlessGone(err))
	}
	if vs.node.projectOf(found.Labels) != project || preview != "" && found.Labels[labelPreview] != preview {
		vs.log.Warn("keeping a volume that the project did not create",
			"project", project, "volume", name, "owner", vs.node.owner(found.Labels))
		return true, nil
	}
	return false, explain(unlessGone(vs.conn.client().VolumeRemove(ctx, name, false)))
}
