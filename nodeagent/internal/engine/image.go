package engine

import (
	"context"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/jsonmessage"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Image is an image that the node has.
type Image struct {
	ID string
	// name is what to create containers from.
	name       string
	entrypoint []string
}

// Fetch returns the image with the ID preferID if the node has it. Otherwise it
// returns what the reference stands for, having pulled it if the policy says so.
func (e *Engine) Fetch(ctx context.Context, ref string, policy tugv1.PullPolicy, preferID string) (Image, error) {
	// The reference comes first, since `docker ps` shows what a container was created from.
	tagged, err := e.findImage(ctx, ref)
	if err != nil {
		return Image{}, err
	}
	if preferID != "" {
		if tagged.ID == preferID {
			return tagged, nil
		}
		if preferred, err := e.findImage(ctx, preferID); err != nil || preferred.ID != "" {
			return preferred, err
		}
	}
	switch {
	case tagged.ID != "" && policy != tugv1.PullPolicy_PULL_POLICY_ALWAYS:
		return tagged, nil
	case policy == tugv1.PullPolicy_PULL_POLICY_NEVER:
		return Image{}, fmt.Errorf("the image %s is not on the node, and pull_policy is never; load it there, or allow a pull", ref)
	}
	if err := e.pull(ctx, ref); err != nil {
		return Image{}, fmt.Errorf("cannot pull %s: %w", ref, explain(err))
	}
	if tagged, err = e.findImage(ctx, ref); err == nil && tagged.ID == "" {
		err = fmt.Errorf("the image %s is not on the node after its pull", ref)
	}
	return tagged, err
}

// findImage returns the zero Image if the node has none of that name.
func (e *Engine) findImage(ctx context.Context, name string) (Image, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := e.docker().ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return Image{}, nil
	} else if err != nil {
		return Image{}, fmt.Errorf("image %s: %w", name, explain(err))
	}
	img := Image{ID: found.ID, name: name}
	if found.Config != nil {
		img.entrypoint = found.Config.Entrypoint
	}
	return img, nil
}

func (e *Engine) pull(ctx context.Context, ref string) error {
	e.log.Info("pulling", "image", ref)
	progress, err := e.docker().ImagePull(ctx, ref, image.PullOptions{})
	if err != nil {
		return err
	}
	defer progress.Close()
	// A pull that has begun reports its failure inside the stream.
	return jsonmessage.DisplayJSONMessagesStream(progress, io.Discard, 0, false, nil)
}
