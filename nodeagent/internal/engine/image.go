package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/jsonmessage"
	"github.com/opencontainers/go-digest"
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
	// TaggedAt is when it last got a reference, as by a pull.
	TaggedAt time.Time
	// name is what to create containers from.
	name, user string
	entrypoint []string
	command    []string
	platform   ocispec.Platform
	// content is a digest of its layers and settings for that platform, or empty if Docker does not show them.
	content string
}

// RunsLike reports whether two images make the same containers. In the containerd store their IDs may still differ,
// since an ID also covers attestations and the images of other platforms.
func (img Image) RunsLike(other Image) bool { return img.content != "" && img.content == other.content }

// Images is Docker's image store.
type Images struct {
	conn *connection
	node Node
}

// Find returns the zero Image if the node has none of that name.
func (is *Images) Find(ctx context.Context, name string) (Image, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := is.conn.client().ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return Image{}, nil
	} else if err != nil {
		return Image{}, fmt.Errorf("image %s: %w", name, explain(err))
	}
	img := Image{
		ID: found.ID, TaggedAt: found.Metadata.LastTagTime, name: name,
		platform: ocispec.Platform{OS: found.Os, Architecture: found.Architecture, Variant: found.Variant},
	}
	// The containerd store lists what was pulled by digest among the tags too.
	img.Tags = slices.DeleteFunc(found.RepoTags, func(tag string) bool { return strings.Contains(tag, "@") })
	img.Digests = found.RepoDigests
	if found.Config != nil && (found.RootFS.Type != "" || found.Os != "") {
		img.entrypoint, img.user, img.Volumes = found.Config.Entrypoint, found.Config.User, volumePaths(found.Config.Volumes)
		img.command = found.Config.Cmd
		settings, err := json.Marshal(found.Config)
		if err != nil {
			return Image{}, err
		}
		img.content = digest.FromString(fmt.Sprint(img.platform, found.Created, found.RootFS.Layers, string(settings))).String()
	}
	return img, nil
}

func volumePaths(declared map[string]struct{}) (paths []string) {
	for target := range declared {
		paths = append(paths, path.Join("/", target))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// lostContent is how the containerd store fails a listing when an image is removed meanwhile.
var lostContent = regexp.MustCompile(`content digest \S+: not found`)

const listTries = 3

// IDs returns the ID of every image on the node.
func (is *Images) IDs(ctx context.Context) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list := func() ([]image.Summary, error) { return is.conn.client().ImageList(ctx, image.ListOptions{All: true}) }
	all, err := list()
	for tries := 1; tries < listTries && err != nil && lostContent.MatchString(err.Error()); tries++ {
		all, err = list()
	}
	ids := map[string]bool{}
	for _, img := range all {
		ids[img.ID] = true
	}
	return ids, explain(err)
}

// Pull pulls, anonymously if login is nil, and returns the digest that the registry gave.
func (is *Images) Pull(ctx context.Context, ref, platform string, login *tugv1.Login) (_ string, err error) {
	options := image.PullOptions{Platform: platform}
	if login != nil {
		if options.RegistryAuth, err = registry.EncodeAuthConfig(authOf(login)); err != nil {
			return "", err
		}
	}
	progress, err := is.conn.client().ImagePull(ctx, ref, options)
	if err != nil {
		return "", explainPull(err)
	}
	return follow(progress)
}

// explainPull gives a registry's refusal the word that the classic store starts it with.
// The containerd store has only the registry's own message, and the reason as its HTTP status.
func explainPull(err error) error {
	cause := explain(err)
	message := strings.TrimPrefix(cause.Error(), "error from registry: ")
	switch {
	case errdefs.IsUnauthorized(err):
		return errors.New("unauthorized: " + strings.TrimPrefix(message, "unauthorized: "))
	case errdefs.IsPermissionDenied(err):
		return errors.New("denied: " + strings.TrimPrefix(message, "denied: "))
	}
	return cause
}

// CheckLogin returns nil if the login's registry accepts it. Docker stores nothing.
func (is *Images) CheckLogin(ctx context.Context, login *tugv1.Login) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := is.conn.client().RegistryLogin(ctx, authOf(login))
	return explain(err)
}

func authOf(login *tugv1.Login) registry.AuthConfig {
	auth := registry.AuthConfig{
		ServerAddress: login.GetRegistry(), Username: login.GetUsername(), Password: login.GetPassword(),
		IdentityToken: login.GetIdentityToken(),
	}
	if auth.ServerAddress == "docker.io" {
		auth.ServerAddress = "https://index.docker.io/v1/"
	}
	return auth
}

// Load streams an archive, in the format of `docker save`, to Docker.
func (is *Images) Load(ctx context.Context, archive io.Reader) error {
	response, err := is.conn.client().ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	if err != nil {
		return explain(err)
	}
	_, err = follow(response.Body)
	return err
}

// follow reads a pull or a load to its end. Once begun, they report failure inside the stream.
func follow(progress io.ReadCloser) (pulled string, err error) {
	defer progress.Close()
	for messages := json.NewDecoder(progress); ; {
		var message jsonmessage.JSONMessage
		switch err := messages.Decode(&message); {
		case errors.Is(err, io.EOF):
			return pulled, nil
		case err != nil:
			return "", explain(err)
		case message.Error != nil:
			return "", explain(message.Error)
		case strings.HasPrefix(message.Stream, "Error unpacking image"):
			// The containerd store says this as mere output, and keeps the image that it cannot run.
			return "", explain(errors.New(message.Stream))
		}
		if stated, ok := strings.CutPrefix(message.Status, "Digest: "); ok {
			pulled = stated
		}
	}
}

// Tag returns the image under a tag, from which containers are then created.
func (is *Images) Tag(ctx context.Context, img Image, tag string) (Image, error) {
	img.name = tag
	if slices.Contains(img.Tags, tag) {
		return img, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return img, explain(is.conn.client().ImageTag(ctx, img.ID, tag))
}

// InUse reports whether anyone's container, running or not, is of the image.
func (is *Images) InUse(ctx context.Context, img Image) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	options := container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("ancestor", img.ID))}
	users, err := is.conn.client().ContainerList(ctx, options)
	return len(users) > 0, explain(err)
}

// Remove removes a reference or an ID without force. An image goes with its last reference.
func (is *Images) Remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := is.conn.client().ImageRemove(ctx, name, image.RemoveOptions{})
	return explain(unlessGone(err))
}
