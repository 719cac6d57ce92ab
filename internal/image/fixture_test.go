package image

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/tugctl/tug/internal/blob"
)

const native = "linux/" + runtime.GOARCH

// foreign is a platform that is not this machine's.
const foreign = "linux/s390x"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}

// write puts files, given as a name and then its content, in a folder, which it returns.
func write(t *testing.T, dir string, files ...string) string {
	t.Helper()
	for ; len(files) > 0; files = files[2:] {
		path := filepath.Join(dir, files[0])
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(files[1]), 0o755))
	}
	return dir
}

func open(t *testing.T, environ ...string) *Docker {
	d := New(environ)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

// shop returns a project in a new folder of these files.
func shop(t *testing.T, files ...string) *types.Project {
	return &types.Project{Name: "shop", WorkingDir: write(t, t.TempDir(), files...)}
}

func service(name string, config types.BuildConfig) types.ServiceConfig {
	s := types.ServiceConfig{Name: name}
	s.Build = &config
	return s
}

// read returns a blob, having checked it against its digest and size.
func read(t *testing.T, set blob.Set, digest string) string {
	t.Helper()
	r, err := set[digest].Open()
	must(t, err)
	defer r.Close()
	content, err := io.ReadAll(r)
	must(t, err)
	if blob.Digest(content) != digest || int64(len(content)) != set[digest].Size {
		t.Fatalf("blob %s has other content", digest)
	}
	return string(content)
}

// filesOf returns the files of an image's layers, by name.
func filesOf(t *testing.T, d *Docker, ref string) map[string]string {
	t.Helper()
	set, files := blob.Set{}, map[string]string{}
	delivery, err := d.Export(t.Context(), ref, native, set)
	must(t, err)
	for _, layer := range delivery.Layers {
		saved := read(t, set, layer)
		var unpacked io.Reader = strings.NewReader(saved)
		// The containerd store saves layers as they travel to a registry.
		if packed, err := gzip.NewReader(strings.NewReader(saved)); err == nil {
			unpacked = packed
		}
		for entries := tar.NewReader(unpacked); ; {
			header, err := entries.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			must(t, err)
			if header.Uid != 0 {
				t.Errorf("%s belongs to user %d", header.Name, header.Uid)
			}
			content, err := io.ReadAll(entries)
			must(t, err)
			files[header.Name] = string(content)
		}
	}
	return files
}

func serve(t *testing.T, listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	t.Cleanup(func() { server.Close() })
}

// password makes an auth header that differs between base64 and base64url.
const password = "p???>>>~~~:é"

func privateRegistry() http.Handler {
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, given, _ := r.BasicAuth(); user != "ci" || given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, `{"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}`, http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	})
}

func authEntry(registry, password string) string {
	return fmt.Sprintf(`%q: {"auth": %q}`, registry, base64.StdEncoding.EncodeToString([]byte("ci:"+password)))
}

// loggedIn returns the variable for a Docker configuration with one login.
func loggedIn(t *testing.T, registry, password string) string {
	return "DOCKER_CONFIG=" + write(t, t.TempDir(), "config.json", `{"auths": {`+authEntry(registry, password)+`}}`)
}
