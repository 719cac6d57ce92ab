package image

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/tugctl/tug/internal/blob"
)

func (m machine) registry(t *testing.T) {
	// One registry has the same address for the test and for Docker.
	outside, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address, handler := outside.Addr().String(), privateRegistry()
	serve(t, outside, handler)
	inside, err := m.Listen("tcp", address)
	must(t, err)
	serve(t, inside, handler)

	d, project := open(t, m.variable, loggedIn(t, address, password)), shop(t, "file", "pushed", "Dockerfile", "FROM scratch\nCOPY file /")
	var refs []string
	for _, platform := range []string{native, foreign} {
		ref, err := d.Build(t.Context(), project, service("pushed", types.BuildConfig{}), platform, false, nil)
		must(t, err)
		refs = append(refs, ref)
	}
	target := address + "/shop/web:7"
	for _, stranger := range []*Docker{open(t, m.variable), open(t, m.variable, loggedIn(t, address, "wrong"))} {
		_, err = stranger.Push(t.Context(), refs[:1], target, nil)
		wantError(t, err, "cannot push "+target, "docker login "+address)
	}

	var pinned string
	for _, platforms := range [][]string{{native}, {native, foreign}} {
		pinned, err = d.Push(t.Context(), refs[:len(platforms)], target, func(line string) { t.Log(line) })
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
	if found, err := m.Docker.ImageInspect(t.Context(), refs[0]); err != nil || len(found.RepoTags) != 1 {
		t.Errorf("after its pushes the image has the tags %v: %v", found.RepoTags, err)
	}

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
	for ref, want := range map[string][2]bool{target: {true, true}, "renamed": {true, false}, "base": {true, false}, "absent": {}} {
		if present, pulled := d.Local(t.Context(), ref); [2]bool{present, pulled} != want {
			t.Errorf("%s: present %v, pulled %v", ref, present, pulled)
		}
	}
}
