package image

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/opencontainers/go-digest"

	"github.com/tugctl/tug/internal/blob"
)

func (m machine) registry(t *testing.T) {
	// One registry has the same address for the test and for Docker.
	outside, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address, handler := outside.Addr().String(), immutable(privateRegistry())
	serve(t, outside, handler)
	inside, err := m.Listen("tcp", address)
	must(t, err)
	serve(t, inside, handler)

	d, project := open(t, m.variable, loggedIn(t, address, password), "HOME="+t.TempDir()), shop(t, "file", "pushed", "Dockerfile", "FROM scratch\nCOPY file /")
	var refs []string
	for _, platform := range []string{native, foreign} {
		ref, err := d.Build(t.Context(), project, service("pushed", types.BuildConfig{}), platform, false, nil)
		must(t, err)
		refs = append(refs, ref)
	}
	to, err := NewTarget(address, "shop", "web")
	must(t, err)
	for _, stranger := range []*Docker{open(t, m.variable), open(t, m.variable, loggedIn(t, address, "wrong"))} {
		wantError(t, stranger.CheckPush(t.Context(), to), "cannot push to "+address+"/shop/web", "docker login "+address)
	}
	must(t, d.CheckPush(t.Context(), to))

	var pinned string
	for _, platforms := range [][]string{{native}, {native}, {native, foreign}, {native, foreign}} {
		pinned, err = d.Push(t.Context(), refs[:len(platforms)], to, func(line string) { t.Log(line) })
		must(t, err)
		at, err := name.NewDigest(pinned)
		must(t, err)
		for i, platform := range platforms {
			want, err := d.Export(t.Context(), refs[i], platform, blob.Set{})
			must(t, err)
			pushed, err := remote.Image(at, remote.WithAuth(&authn.Basic{Username: "ci", Password: password}),
				remote.WithPlatform(v1.Platform{OS: "linux", Architecture: strings.TrimPrefix(platform, "linux/")}))
			must(t, err)
			if got, err := pushed.ConfigName(); err != nil || got.String() != want.ConfigDigest {
				t.Errorf("%s for %s has the config %v (%v), want %s", pinned, platform, got, err, want.ConfigDigest)
			}
		}
	}
	if found, err := m.Docker.ImageInspect(t.Context(), refs[0]); err != nil || strings.Contains(strings.Join(found.RepoTags, " "), address) {
		t.Errorf("after its pushes the image has the tags %v: %v", found.RepoTags, err)
	}

	if again, err := open(t, m.variable, loggedIn(t, address, password)).Push(t.Context(), refs, to, nil); err != nil || again != pinned {
		t.Errorf("with an empty cache the push gives %s, want %s: %v", again, pinned, err)
	}
	_, whole, _ := strings.Cut(pinned, "@")
	target := to.tag(digest.Digest(whole))

	derived := service("derived", types.BuildConfig{DockerfileInline: "FROM " + target + "\nCOPY file /again"})
	_, err = open(t, m.variable).Build(t.Context(), project, derived, native, true, nil)
	wantError(t, err, address)
	ref, err := d.Build(t.Context(), project, derived, native, true, nil)
	must(t, err)
	if filesOf(t, d, ref)["file"] != "pushed" {
		t.Error("the private base image is not in the build")
	}

	auth, err := registry.EncodeAuthConfig(registry.AuthConfig{Username: "ci", Password: password})
	must(t, err)
	pull, err := m.Docker.ImagePull(t.Context(), target, image.PullOptions{RegistryAuth: auth})
	must(t, err)
	_, err = io.Copy(io.Discard, pull)
	must(t, err)
	must(t, pull.Close())
	must(t, m.Docker.ImageTag(t.Context(), target, "renamed"))
	must(t, m.Docker.ImageTag(t.Context(), "base", address+"/shop/web:mine"))
	mustBuild(t, d, project, types.BuildConfig{DockerfileInline: "FROM base\nCOPY file /built", Tags: []string{"built"}})
	mustBuild(t, d, project, types.BuildConfig{DockerfileInline: "FROM built\nCOPY file /above"})
	for ref, want := range map[string]bool{target: true, "built": false, "renamed": false, "base": false, address + "/shop/web:mine": false} {
		if local, err := d.Describe(t.Context(), ref, native); err != nil || local.InRegistry != want || local.Created.IsZero() {
			t.Errorf("%s: %+v, %v", ref, local, err)
		}
	}
	_, err = d.Export(t.Context(), target, "linux/riscv64", blob.Set{})
	wantError(t, err, "pull it with --platform linux/riscv64")
}

// immutable refuses a second write to a tag, even of the same manifest.
func immutable(registry http.Handler) http.Handler {
	var written sync.Map
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _, authorized := r.BasicAuth(); authorized && r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/manifests/") {
			if _, again := written.LoadOrStore(r.URL.Path, true); again {
				http.Error(w, `{"errors": [{"code": "DENIED", "message": "the tag is immutable"}]}`, http.StatusForbidden)
				return
			}
		}
		registry.ServeHTTP(w, r)
	})
}

func TestNamesFitTheirRegistry(t *testing.T) {
	content := digest.FromString("image")
	for prefix, want := range map[string]string{
		"ghcr.io/team":            "ghcr.io/team/shop/web:",
		"localhost:5000":          "localhost:5000/shop/web:",
		"docker.io/me":            "docker.io/me/shop-web:",
		"me":                      "docker.io/me/shop-web:",
		"index.docker.io/me":      "docker.io/me/shop-web:",
		"registry-1.docker.io/me": "docker.io/me/shop-web:",
		"docker.io/me/private":    "docker.io/me/private:shop-web-",
	} {
		if target, err := NewTarget(prefix, "shop", "Web_"); err != nil || target.tag(content) != want+content.Encoded()[:24] {
			t.Errorf("%s: got %v, %v", prefix, target, err)
		}
	}
	for prefix, want := range map[string]string{
		"docker.io": "ACCOUNT", "docker.io/a/b/c": "ACCOUNT", "ghcr.io/Team": "lower case", "https://ghcr.io": "host",
		"tug-build": "own names", "docker.io/tug-build": "own names", "tug.invalid": "own names",
		"ghcr.io/" + strings.Repeat("x", 250): "255",
	} {
		_, err := NewTarget(prefix, "shop", "web")
		wantError(t, err, want)
	}
}
