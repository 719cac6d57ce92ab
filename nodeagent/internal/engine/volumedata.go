package engine

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/volume"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Storage is how a volume keeps its data.
type Storage int

const (
	// Plain is a folder among Docker's own.
	Plain Storage = iota
	// Bound is a folder that its options tie it to, as `o: bind` with a `device` does.
	Bound
	// Mounted is a file system that Docker mounts while a container uses it, such as NFS.
	Mounted
	// Plugin is in the hands of another driver.
	Plugin
)

// Volume says where a volume's data is.
type Volume struct {
	Storage Storage
	// Path holds the data: always if it is Plain or Bound, and otherwise only while a container uses it.
	Path string
}

func volumeOf(v volume.Volume) Volume {
	options := strings.Split(v.Options["o"], ",")
	switch {
	case v.Driver != "local":
		return Volume{Storage: Plugin, Path: v.Mountpoint}
	case len(v.Options) == 0:
		return Volume{Storage: Plain, Path: v.Mountpoint}
	case (slices.Contains(options, "bind") || slices.Contains(options, "rbind")) && filepath.IsAbs(v.Options["device"]):
		return Volume{Storage: Bound, Path: v.Options["device"]}
	case v.Options["device"] == "":
		// It has a quota, which belongs to its folder.
		return Volume{Storage: Bound, Path: v.Mountpoint}
	default:
		return Volume{Storage: Mounted, Path: v.Mountpoint}
	}
}

// Find returns a volume, whoever made it. For one that does not exist, it returns where Create would put it.
func (vs *Volumes) Find(ctx context.Context, name string) (v Volume, exists bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := vs.conn.client().VolumeInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return Volume{Path: filepath.Join(vs.conn.daemon.Load().root, "volumes", name, "_data")}, false, nil
	} else if err != nil {
		return Volume{}, false, fmt.Errorf("volume %s: %w", name, explain(err))
	}
	return volumeOf(found), true, nil
}

// Create makes a plain volume for a project, unless the project has it already.
func (vs *Volumes) Create(ctx context.Context, project *tugv1.NodePlan, name string, labels map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return vs.ensure(ctx, project, &tugv1.VolumePlan{Volume: &tugv1.Volume{Name: name, Labels: labels}})
}

// RemoveShell removes a volume that holds no data, whoever made it. It fails while any container refers to the volume.
func (vs *Volumes) RemoveShell(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return explain(unlessGone(vs.conn.client().VolumeRemove(ctx, name, false)))
}
