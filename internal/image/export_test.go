package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/tugctl/tug/internal/blob"
)

// proxy passes requests on to the machine's Docker.
func (m machine) proxy() http.Handler {
	return &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker" },
		Transport:     m.Docker.HTTPClient().Transport,
		FlushInterval: -1,
	}
}

func (m machine) lazyExport(t *testing.T) {
	var saves atomic.Int32
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	serve(t, listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/images/get") {
			saves.Add(1)
		}
		m.proxy().ServeHTTP(w, r)
	}))
	home := t.TempDir()
	environ := []string{"DOCKER_HOST=tcp://" + listener.Addr().String(), "HOME=" + home}
	const size = 32 << 20
	project := shop(t, "large", strings.Repeat("x", size), "Dockerfile", "FROM base\nCOPY large /")
	ref := mustBuild(t, open(t, m.variable), project, types.BuildConfig{})

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	first, err := open(t, environ...).Export(t.Context(), ref, native, blob.Set{})
	must(t, err)
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > size/4 {
		t.Errorf("the export allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	if len(first.Layers) != 2 || first.Platform != native {
		t.Errorf("the image %s became %v", ref, first)
	}

	d, set := open(t, environ...), blob.Set{}
	second, err := d.Export(t.Context(), ref, native, set)
	must(t, err)
	if !proto.Equal(first, second) || saves.Load() != 1 || len(set) != 3 {
		t.Errorf("after %d saves, with %d blobs: %v became %v", saves.Load(), len(set), first, second)
	}
	for digest := range set {
		read(t, set, digest)
	}
	if saves.Load() != 2 {
		t.Errorf("%d saves after every blob was read, want 2", saves.Load())
	}
	must(t, m.Docker.ImageTag(t.Context(), ref, "large"))
	if local, err := open(t, environ...).Describe(t.Context(), "large", native); err != nil || local.InRegistry || saves.Load() != 2 {
		t.Errorf("after %d saves, want no more than 2: %+v, %v", saves.Load(), local, err)
	}
	_, err = d.Export(t.Context(), "base", foreign, set)
	wantError(t, err, "the image base is for "+native+", but "+foreign)
	_, err = d.Export(t.Context(), "absent", native, set)
	wantError(t, err, "no image absent")

	must(t, d.Close())
	cached, err := filepath.Glob(filepath.Join(home, ".cache/tug/images/*"))
	if must(t, err); len(cached) != 1 {
		t.Fatalf("the cache holds %v", cached)
	}
	must(t, os.WriteFile(cached[0], []byte(`{"Blobs": [{"Dig`), 0o600))
	if third, err := open(t, environ...).Export(t.Context(), ref, native, blob.Set{}); err != nil || !proto.Equal(first, third) {
		t.Errorf("with a damaged cache: %v, %v", third, err)
	}
}

// saved returns an archive in the layout of the containerd store and of Docker 25, or in the older one.
func saved(t *rapid.T, oci bool, config string, layers []string) []byte {
	var buffer bytes.Buffer
	w, names := tar.NewWriter(&buffer), map[string]string{}
	add := func(header tar.Header, content string) {
		header.Size = int64(len(content))
		if err := w.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(w, content)
	}
	var listed []string
	for i, content := range append([]string{config}, layers...) {
		name := fmt.Sprintf("%d/layer.tar", i)
		if oci {
			name = "blobs/sha256/" + strings.TrimPrefix(blob.Digest([]byte(content)), "sha256:")
		}
		if earlier, twice := names[content]; !twice {
			names[content] = name
			add(tar.Header{Name: name}, content)
		} else if !oci {
			add(tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: "../" + earlier}, "")
		}
		listed = append(listed, `"`+name+`"`)
	}
	add(tar.Header{Name: "index.json"}, "{}")
	add(tar.Header{Name: "manifest.json"}, fmt.Sprintf(`[{"Config": %s, "Layers": [%s]}]`, listed[0], strings.Join(listed[1:], ",")))
	_ = w.Flush()
	return buffer.Bytes()
}

func TestArchivesOfBothLayouts(t *testing.T) {
	const config = `{"os": "linux", "architecture": "arm64"}`
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		layer := rapid.Map(rapid.SampledFrom([]int{0, 1, 511, 512, 513, 70_000}), func(n int) string { return strings.Repeat("x", n) })
		layers := rapid.SliceOfN(layer, 0, 6).Draw(t, "layers")
		whole := saved(t, rapid.Bool().Draw(t, "oci"), config, layers)
		parse := func(archive []byte) (got []string, err error) {
			file, err := temporary(dir)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			image, blobs, err := readArchive(bytes.NewReader(archive), file)
			for _, p := range image.Blobs {
				content, _ := io.ReadAll(blobs[p.Digest].in(file))
				if got = append(got, string(content)); blob.Digest(content) != p.Digest || image.Platform.Architecture != "arm64" {
					t.Fatalf("blob %v of %v", p, image)
				}
			}
			return got, err
		}
		if got, err := parse(whole); err != nil || !slices.Equal(got, append([]string{config}, layers...)) {
			t.Fatalf("got %d blobs and %v", len(got), err)
		}
		if _, err := parse(whole[:rapid.IntRange(0, len(whole)-512).Draw(t, "cut")]); err == nil {
			t.Fatal("a truncated archive was accepted")
		}
	})
}
