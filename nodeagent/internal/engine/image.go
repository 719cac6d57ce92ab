package engine

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/jsonmessage"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Image is an image that the node has.
type Image struct {
	ID string
	// Volumes are the paths that it declares as a VOLUME, in order.
	Volumes []string
	// name is what to create containers from.
	name, user string
	entrypoint []string
	platform   ocispec.Platform
}

// Source is all that decides the outcome of a Fetch.
type Source struct {
	Reference, Platform, PreferID string
	Policy                        tugv1.PullPolicy
}

// Fetch returns the preferred image if the node has it. Otherwise it returns
// what the reference stands for, having pulled it if the policy says so.
func (e *Engine) Fetch(ctx context.Context, from Source) (Image, error) {
	// The reference comes first, since `docker ps` shows what a container was created from.
	ref := from.Reference
	tagged, err := e.findImage(ctx, ref)
	if err != nil {
		return Image{}, err
	}
	if from.PreferID != "" {
		preferred := tagged
		if tagged.ID != from.PreferID {
			preferred, err = e.findImage(ctx, from.PreferID)
		}
		if err != nil || preferred.ID != "" && e.suits(ctx, preferred, from.Platform) {
			return preferred, err
		}
	}
	what := strings.TrimSuffix(ref+" for "+from.Platform, " for ")
	switch {
	case tagged.ID != "" && from.Policy != tugv1.PullPolicy_PULL_POLICY_ALWAYS && e.suits(ctx, tagged, from.Platform):
		return tagged, nil
	case from.Policy == tugv1.PullPolicy_PULL_POLICY_NEVER:
		return Image{}, fmt.Errorf("the image %s is not on the node, and pull_policy is never; load it there, or allow a pull", what)
	}
	if err := e.pull(ctx, ref, from.Platform); err != nil {
		return Image{}, fmt.Errorf("cannot pull %s: %w", what, explain(err))
	}
	if tagged, err = e.findImage(ctx, ref); err == nil && tagged.ID == "" {
		err = fmt.Errorf("the image %s is not on the node after its pull", ref)
	}
	return tagged, err
}

// suits reports whether the node has the image for a platform, which may be empty.
func (e *Engine) suits(ctx context.Context, img Image, platform string) bool {
	want, have := parsePlatform(platform), img.platform
	if want == nil || want.OS == have.OS && (want.Architecture == "" || want.Architecture == have.Architecture) &&
		(want.Variant == "" || have.Variant == "" || want.Variant == have.Variant) {
		return true
	}
	// In the containerd store an image has several platforms, and shows the node's own.
	// Before API 1.49 that cannot be asked, and the client says so.
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := e.docker().ImageInspect(ctx, img.ID, client.ImageInspectWithPlatform(want))
	return err == nil && found.Architecture == want.Architecture && found.Variant == cmp.Or(want.Variant, found.Variant)
}

// parsePlatform reads [OS/]ARCHITECTURE[/VARIANT] or an OS alone, and returns nil for no text.
func parsePlatform(text string) *ocispec.Platform {
	if text == "" {
		return nil
	}
	parts := strings.Split(strings.ToLower(text), "/")
	if len(parts) == 1 && parts[0] != "linux" {
		parts = []string{"linux", parts[0]}
	}
	parts = append(parts, "", "")
	synonyms := map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}
	return &ocispec.Platform{OS: parts[0], Architecture: cmp.Or(synonyms[parts[1]], parts[1]), Variant: parts[2]}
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
	img := Image{ID: found.ID, name: name, platform: ocispec.Platform{OS: found.Os, Architecture: found.Architecture, Variant: found.Variant}}
	if found.Config != nil {
		img.entrypoint, img.user = found.Config.Entrypoint, found.Config.User
		for target := range found.Config.Volumes {
			img.Volumes = append(img.Volumes, path.Join("/", target))
		}
		slices.Sort(img.Volumes)
		img.Volumes = slices.Compact(img.Volumes)
	}
	return img, nil
}

func (e *Engine) pull(ctx context.Context, ref, platform string) error {
	e.log.Info("pulling", "image", ref)
	progress, err := e.docker().ImagePull(ctx, ref, image.PullOptions{Platform: platform})
	if err != nil {
		return err
	}
	defer progress.Close()
	// A pull that has begun reports its failure inside the stream.
	return jsonmessage.DisplayJSONMessagesStream(progress, io.Discard, 0, false, nil)
}
