// Package image builds, exports and pushes images with the user's own Docker.
package image

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
)

// patience bounds the calls that a working Docker answers at once.
const patience = 20 * time.Second

// Docker is the daemon that the user's docker command would talk to. It is safe for concurrent use.
type Docker struct {
	env environment

	connecting sync.Mutex
	api        *client.Client

	mu       sync.Mutex
	archives map[string]*archive
	attempts []*attempt
	// superseded has the IDs of the images whose tags builds have taken.
	superseded []string
}

// New returns the Docker that an environment names. It touches nothing until it is used.
func New(environ []string) *Docker {
	return &Docker{env: environ, archives: map[string]*archive{}}
}

// Close removes temporary files, and the earlier builds that no tag or container
// holds any more. The blobs that Export offered cannot be read afterwards.
func (d *Docker) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	for _, a := range d.archives {
		errs = append(errs, a.close())
	}
	if d.api != nil {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		for _, id := range d.superseded {
			if found, err := d.api.ImageInspect(ctx, id); err == nil && len(found.RepoTags) == 0 {
				// Docker refuses if the image is in use, and then it should stay.
				_, _ = d.api.ImageRemove(ctx, id, image.RemoveOptions{})
			}
		}
		errs = append(errs, d.api.Close())
	}
	d.superseded = nil
	return errors.Join(errs...)
}

// connect returns a client whose daemon has answered.
func (d *Docker) connect(ctx context.Context) (*client.Client, error) {
	d.connecting.Lock()
	defer d.connecting.Unlock()
	if d.api != nil {
		return d.api, nil
	}
	api, host, err := d.env.client()
	if err != nil {
		return nil, fmt.Errorf("cannot use your Docker: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ping, err := api.Ping(ctx)
	if err != nil {
		api.Close()
		return nil, fmt.Errorf("cannot reach your Docker at %s; start it, or choose another with DOCKER_HOST: %w", host, err)
	}
	api.NegotiateAPIVersionPing(ping)
	d.api = api
	return api, nil
}

// Local reports whether the user's Docker has an image, and whether the image is
// known to be from the registry that ref names. Both are false if there is no Docker.
func (d *Docker) Local(ctx context.Context, ref string) (present, pulled bool) {
	api, err := d.connect(ctx)
	if err != nil {
		return false, false
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var raw bytes.Buffer
	found, err := api.ImageInspect(ctx, ref, client.ImageInspectWithRawResponse(&raw))
	if err != nil {
		return false, false
	}
	info, err := api.Info(ctx)
	if err != nil {
		return true, false
	}
	origins := found.RepoDigests
	if slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"}) {
		// This store gives every image a digest, even one that was built here.
		origins = recordedPulls(raw.Bytes())
	}
	return true, slices.ContainsFunc(origins, func(origin string) bool { return sameRepository(origin, ref) })
}

// recordedPulls returns the repositories that an image came from, which the
// containerd store records in later releases of Docker 29.
func recordedPulls(inspection []byte) (repositories []string) {
	var found struct {
		Identity struct{ Pull []struct{ Repository string } }
	}
	if json.Unmarshal(inspection, &found) != nil {
		return nil
	}
	for _, pull := range found.Identity.Pull {
		repositories = append(repositories, pull.Repository)
	}
	return repositories
}

func sameRepository(a, b string) bool {
	first, errA := reference.ParseNormalizedNamed(a)
	second, errB := reference.ParseNormalizedNamed(b)
	return errA == nil && errB == nil && first.Name() == second.Name()
}

// readIfPresent returns nothing for a file that does not exist.
func readIfPresent(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	return content, err
}
