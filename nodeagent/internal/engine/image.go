package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/jsonmessage"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Image is an image that the node has.
type Image struct {
	// ID is Docker's: the digest of the config in its classic store, and of the manifest or index in containerd's.
	ID string
	// Tags and Digests are its references, as `docker images` writes them.
	Tags, Digests []string
	// Volumes are the paths that it declares as a VOLUME, in order.
	Volumes []string
	// name is what to create containers from.
	name, user string
	entrypoint []string
	platform   ocispec.Platform
}

// Suits reports whether the node has the image for a platform, which may be empty.
func (e *Engine) Suits(ctx context.Context, img Image, platform string) bool {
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

// FindImage returns the zero Image if the node has none of that name.
func (e *Engine) FindImage(ctx context.Context, name string) (Image, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := e.docker().ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return Image{}, nil
	} else if err != nil {
		return Image{}, fmt.Errorf("image %s: %w", name, explain(err))
	}
	img := Image{ID: found.ID, name: name, platform: ocispec.Platform{OS: found.Os, Architecture: found.Architecture, Variant: found.Variant}}
	// The containerd store lists what was pulled by digest among the tags too.
	img.Tags = slices.DeleteFunc(found.RepoTags, func(tag string) bool { return strings.Contains(tag, "@") })
	img.Digests = found.RepoDigests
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

// ImageIDs returns the ID of every image on the node.
func (e *Engine) ImageIDs(ctx context.Context) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all, err := e.docker().ImageList(ctx, image.ListOptions{All: true})
	ids := map[string]bool{}
	for _, img := range all {
		ids[img.ID] = true
	}
	return ids, explain(err)
}

// PullImage pulls, anonymously if login is nil, and returns the digest that the registry gave.
func (e *Engine) PullImage(ctx context.Context, ref, platform string, login *tugv1.Login) (digest string, err error) {
	options := image.PullOptions{Platform: platform}
	if login != nil {
		auth := registry.AuthConfig{ServerAddress: login.GetRegistry(), Username: login.GetUsername(), Password: login.GetPassword(), IdentityToken: login.GetIdentityToken()}
		if auth.ServerAddress == "docker.io" {
			auth.ServerAddress = "https://index.docker.io/v1/"
		}
		if options.RegistryAuth, err = registry.EncodeAuthConfig(auth); err != nil {
			return "", err
		}
	}
	progress, err := e.docker().ImagePull(ctx, ref, options)
	if err != nil {
		return "", explain(err)
	}
	return follow(progress)
}

// LoadImage streams an archive, in the format of `docker save`, to Docker.
func (e *Engine) LoadImage(ctx context.Context, archive io.Reader) error {
	response, err := e.docker().ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	if err != nil {
		return explain(err)
	}
	_, err = follow(response.Body)
	return err
}

// follow reads a pull or a load to its end. Once begun, they report failure inside the stream.
func follow(progress io.ReadCloser) (digest string, err error) {
	defer progress.Close()
	for messages := json.NewDecoder(progress); ; {
		var message jsonmessage.JSONMessage
		switch err := messages.Decode(&message); {
		case errors.Is(err, io.EOF):
			return digest, nil
		case err != nil:
			return "", explain(err)
		case message.Error != nil:
			return "", explain(message.Error)
		}
		if stated, ok := strings.CutPrefix(message.Status, "Digest: "); ok {
			digest = stated
		}
	}
}

// TagImage returns the image under a tag, from which containers are then created.
func (e *Engine) TagImage(ctx context.Context, img Image, tag string) (Image, error) {
	img.name = tag
	if slices.Contains(img.Tags, tag) {
		return img, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return img, explain(e.docker().ImageTag(ctx, img.ID, tag))
}

// ImageInUse reports whether anyone's container, running or not, is of the image.
func (e *Engine) ImageInUse(ctx context.Context, img Image) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	users, err := e.docker().ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("ancestor", img.ID))})
	return len(users) > 0, explain(err)
}

// RemoveImage removes a reference or an ID without force. An image goes with its last reference.
func (e *Engine) RemoveImage(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := e.docker().ImageRemove(ctx, name, image.RemoveOptions{})
	return explain(unlessGone(err))
}
