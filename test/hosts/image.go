package hosts

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"testing"

	"github.com/distribution/reference"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/jsonmessage"
)

// LoadApp puts test/app on the host as an image, under each reference. The image
// holds its entrypoint /app and a writable /tmp. As if pulled, it has the same
// ID on every host and after every call.
func (h *Host) LoadApp(t testing.TB, refs ...string) {
	t.Helper()
	if err := h.loadApp(refs); err != nil {
		t.Fatalf("load the app on %s: %v", h.Name, err)
	}
}

func (h *Host) loadApp(refs []string) error {
	archive, err := appArchive(refs)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), dockerTimeout)
	defer cancel()
	resp, err := h.Docker.ImageLoad(ctx, bytes.NewReader(archive), client.ImageLoadWithQuiet(true))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	// A failed load is reported inside the stream.
	return jsonmessage.DisplayJSONMessagesStream(resp.Body, io.Discard, 0, false, nil)
}

// appArchive returns the image in the format of docker save. docker import would
// stamp it with the time, and so give it a new ID at each call.
func appArchive(refs []string) ([]byte, error) {
	tags := make([]string, len(refs))
	for i, ref := range refs {
		named, err := reference.ParseNormalizedNamed(ref)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", ref, err)
		}
		tags[i] = reference.FamiliarString(reference.TagNameOnly(named))
	}
	tagsJSON, err := json.Marshal(tags)
	if err != nil {
		return nil, err
	}
	layer, err := appLayer()
	if err != nil {
		return nil, err
	}
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": %s}]`, tagsJSON)
	config := fmt.Appendf(nil, `{
		"os": "linux", "architecture": %q, "created": "2020-01-01T00:00:00Z",
		"config": {"Entrypoint": ["/app"]},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}
	}`, runtime.GOARCH, sha256.Sum256(layer))
	return tarOf(
		tarEntry{"manifest.json", 0o644, manifest},
		tarEntry{"config.json", 0o644, config},
		tarEntry{"layer.tar", 0o644, layer},
	)
}

var appLayer = sync.OnceValues(func() ([]byte, error) {
	path, err := buildOnce("./test/app")
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return tarOf(tarEntry{"app", 0o755, program}, tarEntry{"tmp/", 0o1777, nil})
})

// A tarEntry is a file, or a folder if its name ends in a slash.
type tarEntry struct {
	name    string
	mode    int64
	content []byte
}

func tarOf(entries ...tarEntry) ([]byte, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		if err := w.WriteHeader(&tar.Header{Name: e.name, Mode: e.mode, Size: int64(len(e.content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return buf.Bytes(), err
}
