package image

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/test/hosts"
)

// machine is a user's machine, whose Docker has test/app as the image "base".
type machine struct {
	*hosts.Host
	variable string
}

func TestOnRealDocker(t *testing.T) {
	host := hosts.Start(t, 1)[0]
	host.LoadApp(t, "base")
	m := machine{host, "DOCKER_HOST=" + host.DockerHost}
	t.Run("keys", m.keys)
	t.Run("secrets", m.secrets)
	t.Run("rebuilds", m.rebuilds)
	t.Run("inputs", m.inputs)
	t.Run("parallel builds", m.parallel)
	t.Run("two checkouts", m.twoCheckouts)
	t.Run("gRPC on the socket", m.nativeGRPC)
	t.Run("failures", m.failures)
	t.Run("interruption", m.interruption)
	t.Run("git", m.git)
	t.Run("lazy export", m.lazyExport)
	t.Run("contexts and TLS", m.contexts)
	t.Run("registry", m.registry)
}

func mustBuild(t *testing.T, d *Docker, project *types.Project, config types.BuildConfig) string {
	t.Helper()
	ref, err := d.Build(t.Context(), project, service(t.Name(), config), native, false, func(line string) { t.Log(line) })
	must(t, err)
	return ref
}

func (m machine) keys(t *testing.T) {
	listener, err := m.Listen("tcp", "127.0.0.1:8099")
	must(t, err)
	serve(t, listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	d, project := open(t, m.variable), shop(t,
		"src/kept", "kept", "src/ignored", "", "src/.dockerignore", "ignored\n.dockerignore\n",
		"docker/Prod", `
			FROM base AS wanted
			ARG GIVEN
			ARG INHERITED
			RUN ["/app", "probe", "http://mirror.test:8099"]
			COPY . /$GIVEN/$INHERITED/
			FROM base
			RUN ["/app", "exit", "1"]`)
	project.Environment = types.Mapping{"INHERITED": "b"}
	if os.Geteuid() == 0 {
		must(t, os.Chown(filepath.Join(project.WorkingDir, "src/kept"), 1000, 1000))
	}
	web := service("Web_", types.BuildConfig{
		Context: "src", Dockerfile: "../docker/Prod", Target: "wanted",
		Args:   types.MappingWithEquals{"GIVEN": new("a"), "INHERITED": nil},
		Labels: types.Labels{"team": "a=b,c"}, Tags: []string{"extra:1"},
		Network: "host", ExtraHosts: types.HostsList{"mirror.test": {"127.0.0.1"}},
		CacheTo: []string{"type=inline"}, CacheFrom: []string{"127.0.0.1:1/no/cache"},
	})
	web.Image = "shop/web"
	ref, err := d.Build(t.Context(), project, web, native, false, nil)
	must(t, err)
	files := filesOf(t, d, ref)
	if _, leaked := files["a/b/ignored"]; leaked || files["a/b/kept"] != "kept" {
		t.Errorf("the image has %v", slices.Sorted(maps.Keys(files)))
	}
	found, err := m.Docker.ImageInspect(t.Context(), ref)
	must(t, err)
	if !slices.Contains(found.RepoTags, "extra:1") || !slices.Contains(found.RepoTags, "shop/web:latest") || found.Config.Labels["team"] != "a=b,c" {
		t.Errorf("tags %v, labels %v", found.RepoTags, found.Config.Labels)
	}

	write(t, project.WorkingDir, "docker/Prod.dockerignore", "kept")
	ref, err = d.Build(t.Context(), project, web, native, false, nil)
	must(t, err)
	if _, leaked := filesOf(t, d, ref)["a/b/kept"]; leaked {
		t.Error("the Dockerfile's own ignore file was not applied")
	}
	web.Build.Network, web.Build.NoCache = "none", true
	_, err = d.Build(t.Context(), project, web, native, false, nil)
	wantError(t, err, "connection refused")
}

func (m machine) secrets(t *testing.T) {
	const value = "pa$$ 'wörd\"\n"
	_, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	d, project := open(t, m.variable), shop(t, "token.txt", value, "key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	project.Environment = types.Mapping{"NPM": "from a variable"}
	project.Secrets = types.Secrets{"token": {File: "token.txt"}, "npm": {Environment: "NPM"}, "unused": {File: "missing"}}
	// The base image has nothing that copies a file.
	write(t, project.WorkingDir, "copy.go", `package main
		import "os"
		func main() {
			for _, name := range os.Args[1:] {
				content, _ := os.ReadFile("/run/secrets/" + name)
				os.WriteFile("/seen-" + name, content, 0o600)
			}
		}`)
	compile := exec.Command("go", "build", "-race=false", "-o", "copy", "copy.go")
	compile.Dir, compile.Env, compile.Stderr = project.WorkingDir, append(os.Environ(), "CGO_ENABLED=0"), t.Output()
	must(t, compile.Run())
	files := filesOf(t, d, mustBuild(t, d, project, types.BuildConfig{
		DockerfileInline: `FROM scratch
			COPY copy /
			RUN --mount=type=secret,id=token --mount=type=secret,id=renamed --mount=type=ssh,id=git,required ["/copy", "token", "renamed"]`,
		Secrets: []types.ServiceSecretConfig{{Source: "token"}, {Source: "npm", Target: "renamed"}},
		SSH:     types.SSHConfig{{ID: "git", Path: "key"}},
	}))
	if files["seen-token"] != value || files["seen-renamed"] != "from a variable" || files["run/secrets/token"] != "" {
		t.Errorf("the build saw %q and %q, and left %q", files["seen-token"], files["seen-renamed"], files["run/secrets/token"])
	}
}

func (m machine) dangling(t *testing.T) int {
	images, err := m.Docker.ImageList(t.Context(), image.ListOptions{Filters: filters.NewArgs(filters.Arg("dangling", "true"))})
	must(t, err)
	return len(images)
}

func (m machine) rebuilds(t *testing.T) {
	project := shop(t, "lib", "lib", "code", "one", "Dockerfile", `FROM base
		RUN ["/app", "append", "/log", "built"]
		COPY lib /
		COPY code /
		ENV A=b`)
	before := m.dangling(t)
	deploy := func(config types.BuildConfig) (configDigest string, layers []string) {
		d := New([]string{m.variable})
		delivery, err := d.Export(t.Context(), mustBuild(t, d, project, config), native, blob.Set{})
		must(t, errors.Join(err, d.Close()))
		return delivery.ConfigDigest, delivery.Layers
	}
	first, layers := deploy(types.BuildConfig{})
	write(t, project.WorkingDir, "code", "one", "unrelated", "new")
	if again, _ := deploy(types.BuildConfig{}); again != first {
		t.Errorf("the same build gave %s, then %s", first, again)
	}
	write(t, project.WorkingDir, "code", "two")
	changed, later := deploy(types.BuildConfig{})
	if changed == first || len(layers) != 4 || !slices.Equal(layers[:3], later[:3]) || layers[3] == later[3] {
		t.Errorf("a change to the top layer turned %v into %v", layers, later)
	}
	if fresh, _ := deploy(types.BuildConfig{NoCache: true}); fresh == changed {
		t.Error("no_cache used the cache")
	}
	if after := m.dangling(t); after != before {
		t.Errorf("%d dangling images became %d", before, after)
	}
}

func (m machine) parallel(t *testing.T) {
	project := shop(t, "shared", "shared")
	round := func() []string {
		d, refs, set := open(t, m.variable), make([]string, 6), blob.Set{}
		var builds errgroup.Group
		for i := range refs {
			builds.Go(func() (err error) {
				// They are three pairs of twins.
				config := types.BuildConfig{DockerfileInline: fmt.Sprint("FROM base\nCOPY shared /\nCOPY shared /", i/2)}
				if refs[i], err = d.Build(t.Context(), project, service(fmt.Sprint("twin", i), config), native, false, nil); err == nil {
					_, err = d.Export(t.Context(), refs[i], native, set)
				}
				return err
			})
		}
		must(t, builds.Wait())
		for i, ref := range refs {
			if filesOf(t, d, ref)[fmt.Sprint(i/2)] != "shared" {
				t.Errorf("service %d got another's image", i)
			}
		}
		return refs
	}
	if diff := cmp.Diff(round(), round()); diff != "" {
		t.Errorf("a second round changed images:\n%s", diff)
	}
}

func (m machine) failures(t *testing.T) {
	d, project := open(t, m.variable), shop(t)
	project.Secrets = types.Secrets{"unset": {Environment: "UNSET"}, "stored": {External: true}}
	inline := func(text string) types.BuildConfig { return types.BuildConfig{DockerfileInline: text} }
	secret := func(name string) types.BuildConfig {
		return types.BuildConfig{DockerfileInline: "FROM base", Secrets: []types.ServiceSecretConfig{{Source: name}}}
	}
	for want, config := range map[string]types.BuildConfig{
		"exit code: 3|\n  first\n  last":        inline("FROM base\n" + `RUN ["/app", "exit", "3", "first", "last"]`),
		"unknown instruction: FORM":             inline("FORM base"),
		"absent|not found":                      inline("FROM base\nCOPY absent /"),
		"is for " + foreign + ", but " + native: inline("FROM --platform=" + foreign + " base"),
		"build.context: there is no folder":     {Context: "absent"},
		"build.dockerfile|no such file":         {},
		"build.tags":                            {Tags: []string{"a,b"}},
		"build.cache_to|own names":              {CacheTo: []string{"tug-build/shop/web"}},
		"build.cache_from|gha":                  {CacheFrom: []string{"type=gha"}},
		"build.sbom|build.network":              {SBOM: "true", Network: "backend"},
		"build.ssh":                             {DockerfileInline: "FROM base", SSH: types.SSHConfig{{ID: "git", Path: "absent"}}},
		"UNSET is not set":                      secret("unset"),
		"never leaves the cluster":              secret("stored"),
	} {
		_, err := d.Build(t.Context(), project, service("broken", config), native, false, nil)
		wantError(t, err, strings.Split(want, "|")...)
	}
	// A base for another platform is not used, but pulled.
	must(t, m.Docker.ImageTag(t.Context(), "base", "127.0.0.1:1/base"))
	_, err := d.Build(t.Context(), project, service("foreign", inline("FROM 127.0.0.1:1/base")), foreign, false, nil)
	wantError(t, err, "connection refused")
	if m.Docker.ClientVersion() > "1.41" {
		_, err = d.Build(t.Context(), project, service("own", inline("FROM tug-build/shop/web")), native, false, nil)
		wantError(t, err, "denied by policy")
	}
}

// twoCheckouts are two runs of tugctl for one service, of which the first reads its image after the second has ended.
func (m machine) twoCheckouts(t *testing.T) {
	config := types.BuildConfig{DockerfileInline: "FROM scratch\nCOPY file /"}
	mine, theirs := shop(t, "file", "first"), shop(t, "file", "second")
	if m.Docker.ClientVersion() > "1.41" {
		mine.Services = types.Services{"lib": service("lib", config)}
		theirs.Services = mine.Services
		config = types.BuildConfig{DockerfileInline: "FROM lib\nCOPY file /copy", AdditionalContexts: types.Mapping{"lib": "service:lib"}}
	}
	first, second := New([]string{m.variable}), New([]string{m.variable})
	ref := mustBuild(t, first, mine, config)
	other := mustBuild(t, second, theirs, config)
	if again := mustBuild(t, second, theirs, config); again != other {
		t.Errorf("the same build gave %s, then %s", other, again)
	}
	must(t, second.Close())
	if got := filesOf(t, first, ref)["file"]; got != "first" {
		t.Errorf("the first build has %q", got)
	}
	must(t, first.Close())
	if first.Has(t.Context(), ref) || !first.Has(t.Context(), other) {
		t.Error("only the latest build should stay")
	}
}

func (m machine) interruption(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	endless := service("endless", types.BuildConfig{DockerfileInline: "FROM base\n" + `RUN ["/app", "sleep"]`})
	_, err := open(t, m.variable).Build(ctx, shop(t), endless, native, false, func(line string) {
		if strings.Contains(line, "sleep") {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func (m machine) git(t *testing.T) {
	git, err := exec.LookPath("git")
	hosts.Require(t, err)
	root := write(t, t.TempDir(), "app.git/sub/Dockerfile", "FROM scratch\nCOPY sub/file /", "app.git/sub/file", "from git")
	commit := exec.Command("sh", "-c", "git init -qb main && git add . && git -c user.name=test -c user.email=test@example.com commit -qm first")
	commit.Dir, commit.Env, commit.Stderr = filepath.Join(root, "app.git"), []string{"PATH=" + os.Getenv("PATH")}, t.Output()
	must(t, commit.Run())
	listener, err := m.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	serve(t, listener, &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}})

	d, url := open(t, m.variable), "http://"+listener.Addr().String()+"/app.git#main"
	for name, config := range map[string]types.BuildConfig{
		"file":   {Context: url, Dockerfile: "sub/Dockerfile"},
		"inline": {Context: url, DockerfileInline: "FROM scratch\nCOPY sub/file /inline"},
	} {
		ref, err := d.Build(t.Context(), shop(t), service(name, config), native, false, nil)
		if err != nil && hosts.DaemonOf(t) == hosts.Current && strings.Contains(err.Error(), "your Docker finds no git program") {
			t.Skip("the current Docker's root has no git; TUG_TEST_DOCKER=machine runs this")
		}
		must(t, err)
		if files := filesOf(t, d, ref); files[name] != "from git" {
			t.Errorf("%s: the image has %v", name, files)
		}
	}
}

func TestFixedPlatform(t *testing.T) {
	const dockerfile = `
		FROM --platform=linux/arm64 golang AS tools
		from tools as Derived
		FROM --platform=$BUILDPLATFORM golang AS cross
		FROM --platform=linux/arm64 scratch AS empty
		FROM alpine
		COPY --from=tools / /`
	for stage, want := range map[string]string{"": "", "tools": "linux/arm64", "derived": "linux/arm64", "cross": "", "empty": "", "absent": ""} {
		if got := fixedPlatform([]byte(dockerfile), stage); got != want {
			t.Errorf("stage %q: got %q, want %q", stage, got, want)
		}
	}
}

func TestAnOldDockerRefusesWhatItWouldIgnore(t *testing.T) {
	config := &types.BuildConfig{
		AdditionalContexts: types.Mapping{"a": "."}, ShmSize: 1, Ulimits: map[string]*types.UlimitsConfig{"nofile": {Single: 1}},
		Platforms: []string{"linux/aarch64"}, Provenance: "false",
	}
	wantError(t, refusals(config, "linux/arm64", "1.41"), "build.additional_contexts", "build.shm_size", "build.ulimits", "Docker 23")
	wantError(t, refusals(config, "linux/amd64", "1.42"), "build.platforms: it lacks linux/amd64")
	must(t, refusals(config, "linux/arm64", "1.42"))
}
