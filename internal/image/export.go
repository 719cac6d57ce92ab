package image

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/renameio/v2/maybe"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
)

// remembered is how long the cache keeps an image's contents.
const remembered = 30 * 24 * time.Hour

// contents is what an image consists of.
type contents struct {
	Platform ocispec.Platform
	// Blobs is the config, then the layers, the lowest first.
	Blobs []part
}

type part struct {
	Digest string
	Size   int64
}

// Export describes a local image as a Delivery, and adds its config and layers to
// a set, which parallel calls may share. An image that has been exported before is
// not saved until one of its blobs is opened, so ctx must last as long as the set is read.
func (d *Docker) Export(ctx context.Context, ref, platform string, into blob.Set) (*tugv1.Delivery, error) {
	api, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	found, err := api.ImageInspect(ctx, ref)
	if errdefs.IsNotFound(err) {
		return nil, fmt.Errorf("your Docker has no image %s", ref)
	} else if err != nil {
		return nil, fmt.Errorf("image %s: %w", ref, err)
	}
	want := parsePlatform(platform)
	key := digest.FromString(found.ID + " " + platform).Encoded()
	a := &archive{api: api, id: found.ID, dir: d.env.cacheDir()}
	// Only the containerd store has a descriptor, and there an image can have several platforms.
	if found.Descriptor != nil {
		a.platforms = []ocispec.Platform{want}
	}
	d.mu.Lock()
	if d.archives[key] == nil {
		d.archives[key] = a
	}
	a = d.archives[key]
	d.mu.Unlock()

	mend := "build or pull it with --platform " + platform
	if have := (ocispec.Platform{OS: found.Os, Architecture: found.Architecture}); found.Descriptor == nil && have.Architecture != "" {
		if err := checkPlatform("the image "+ref, have, want, mend); err != nil {
			return nil, err
		}
	}
	image, known := d.recall(key)
	if !known {
		if image, err = a.save(ctx); err != nil {
			return nil, fmt.Errorf("cannot save the image %s for %s: %w", ref, platform, err)
		}
		if err := checkPlatform("the image "+ref, image.Platform, want, mend); err != nil {
			return nil, err
		}
		d.remember(key, image)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	var digests []string
	for _, p := range image.Blobs {
		digests = append(digests, p.Digest)
		// Of two images with one layer, the one that is saved already serves it.
		if _, offered := into[p.Digest]; offered && known {
			continue
		}
		into[p.Digest] = blob.Source{Size: p.Size, Name: "the image " + ref, Open: func() (io.ReadCloser, error) {
			saved, err := a.save(ctx)
			if err != nil {
				return nil, fmt.Errorf("cannot save the image %s: %w", ref, err)
			}
			content, ok := a.open(p.Digest)
			if !ok {
				d.remember(key, saved)
				return nil, fmt.Errorf("your Docker now saves the image %s differently; deploy again", ref)
			}
			return io.NopCloser(content), nil
		}}
	}
	return &tugv1.Delivery{Platform: platformName(want), ConfigDigest: digests[0], Layers: digests[1:]}, nil
}

func (d *Docker) recall(key string) (image contents, ok bool) {
	dir := d.env.cacheDir()
	if dir == "" {
		return contents{}, false
	}
	text, err := os.ReadFile(filepath.Join(dir, key+".json"))
	if err != nil || json.Unmarshal(text, &image) != nil {
		return contents{}, false
	}
	for _, p := range image.Blobs {
		if blob.CheckDigest(p.Digest) != nil {
			return contents{}, false
		}
	}
	return image, len(image.Blobs) > 0
}

// remember writes to the cache, and drops what is old. A failure only costs the next deploy a save.
func (d *Docker) remember(key string, image contents) {
	dir := d.env.cacheDir()
	text, err := json.Marshal(image)
	if dir == "" || err != nil {
		return
	}
	_ = maybe.WriteFile(filepath.Join(dir, key+".json"), text, 0o600)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > remembered {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
