package image

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/tugctl/tug/internal/imagesource"
)

// Local is what the user's Docker knows of an image that it has.
type Local struct {
	// ID is Docker's.
	ID string
	// Created is when it was built, and Tagged when it last got a name here. Either may be zero.
	Created, Tagged time.Time
	// InRegistry says that it was pulled from, or pushed to, the repository that its name gives.
	InRegistry bool
}

// Has reports whether the user's Docker has an image. It is false if there is no Docker.
func (d *Docker) Has(ctx context.Context, ref string) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := d.inspect(ctx, ref)
	return err == nil
}

// ConfigDigest returns an image's identity for a platform. Unlike Describe, it saves no image that it has seen before.
func (d *Docker) ConfigDigest(ctx context.Context, ref, platform string) (string, error) {
	found, err := d.inspect(ctx, ref)
	if err != nil || !found.containerd {
		return found.ID, err
	}
	whole, _, err := d.contents(ctx, found, platform)
	if err != nil {
		return "", err
	}
	return whole.Blobs[0].Digest, nil
}

// Describe describes an image for a platform. In the containerd store that takes a save, which Export then shares.
func (d *Docker) Describe(ctx context.Context, ref, platform string) (Local, error) {
	found, err := d.inspect(ctx, ref)
	if err != nil {
		return Local{}, err
	}
	named, _ := reference.ParseNormalizedNamed(ref) // An ID has no repository.
	local := Local{ID: found.ID, Tagged: found.Metadata.LastTagTime}
	if !found.containerd {
		local.Created, _ = time.Parse(time.RFC3339Nano, found.Created)
		local.InRegistry = named != nil && slices.ContainsFunc(found.RepoDigests, func(origin string) bool {
			other, err := reference.ParseNormalizedNamed(origin)
			return err == nil && other.Name() == named.Name()
		})
		return local, nil
	}
	// This store makes up a RepoDigest for every tag. Only its archives name the repositories that have had an image.
	_, saved, err := d.contents(ctx, found, platform)
	if err != nil {
		return Local{}, err
	}
	// The cache will not do, since a push or a pull adds a repository and leaves the ID as it is.
	whole, err := saved.save(ctx)
	if err != nil {
		return Local{}, fmt.Errorf("cannot save the image %s: %w", ref, err)
	}
	local.Created = whole.Created
	if named != nil {
		host := url.URL{Host: reference.Domain(named)}
		local.InRegistry = slices.Contains(whole.Sources, host.Hostname()+"/"+reference.Path(named))
	}
	// BuildKit notes the same of an image that it uses as a base, wherever that came from.
	if local.InRegistry && !strings.Contains(reference.FamiliarName(named), "/") {
		local.InRegistry = !d.madeHere(ctx, found)
	}
	return local, nil
}

// madeHere tells an image that was built or loaded from one of Docker's official ones, to whose names no user can
// push. A pull gives a descriptor no annotations, and fetches only one of the platforms that an index lists.
func (d *Docker) madeHere(ctx context.Context, found inspected) bool {
	if found.Descriptor == nil {
		return false
	}
	if !isIndex(found.Descriptor.MediaType) {
		own := ocispec.Index{Manifests: []ocispec.Descriptor{*found.Descriptor}}
		return len(found.Descriptor.Annotations) > 0 && len(imagesource.InIndex(own)) == 0
	}
	listed, err := d.api.ImageInspect(ctx, found.ID, client.ImageInspectWithManifests(true))
	return err == nil && !slices.ContainsFunc(listed.Manifests, func(m image.ManifestSummary) bool { return !m.Available })
}

// NoteSent records that this Docker has had an image under a name, and a cluster has been sent it.
func (d *Docker) NoteSent(ref, configDigest string) { d.note("sent", ref, configDigest) }

// HasSent reports whether NoteSent was called in the last 30 days.
func (d *Docker) HasSent(ref, configDigest string) bool { return d.noted("sent", ref, configDigest) }
