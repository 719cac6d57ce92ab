package sdl

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/manifest/yamlfile"
	placer "github.com/tugctl/tug/placement"
)

// eachVector runs check on each folder of a part of the corpus.
func eachVector(t *testing.T, part string, check func(t *testing.T, dir string)) {
	dirs, _ := filepath.Glob(filepath.Join("../../../../shared/corpus", part, "*"))
	if len(dirs) == 0 {
		t.Skip("there is no corpus in ../shared")
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { check(t, dir) })
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func parseVector(t *testing.T, path string, want Language) *File {
	t.Helper()
	text := must(yamlfile.ReadFile(path))
	if got := Detect(text); got != want {
		t.Fatalf("detected %q, want %q", got, want)
	}
	f, err := Parse(path, text, want)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func diffJSON(want, got []byte) string {
	var a, b any
	if json.Unmarshal(want, &a) != nil || json.Unmarshal(got, &b) != nil {
		return "not JSON"
	}
	return cmp.Diff(a, b)
}

func TestSDLVectors(t *testing.T) {
	eachVector(t, "sdl", func(t *testing.T, dir string) {
		for _, path := range must(filepath.Glob(filepath.Join(dir, "deploy*.yaml"))) {
			f := parseVector(t, path, SDL)
			for schema, suffix := range map[Schema]string{Beta3: "", Beta2: "-beta2"} {
				want, err := os.ReadFile(filepath.Join(dir, "manifest"+suffix+".json"))
				if schema == Beta2 && os.IsNotExist(err) {
					continue
				}
				got := must(f.Manifest(schema))
				if string(got) != string(want) {
					t.Errorf("manifest%s of %s differs:\n%s", suffix, path, diffJSON(want, got))
				}
				if want := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(dir, "version"+suffix+".txt"))))); Version(got) != want {
					t.Errorf("version%s of %s is %s, want %s", suffix, path, Version(got), want)
				}
			}
			if filepath.Base(path) == "deploy.yaml" {
				if diff := diffJSON(must(os.ReadFile(filepath.Join(dir, "groups.json"))), must(f.Groups(Beta3))); diff != "" {
					t.Errorf("the groups differ:\n%s", diff)
				}
			}
			checkPlaces(t, f)
		}
	})
}

// No vector records one of the shortcuts of Spheron's client, so all must match.
func TestICLVectors(t *testing.T) {
	eachVector(t, "icl", func(t *testing.T, dir string) {
		f := parseVector(t, filepath.Join(dir, "icl.yaml"), ICL)
		want := must(os.ReadFile(filepath.Join(dir, "manifest.json")))
		if diff := diffJSON(want, must(f.Manifest(Beta3))); diff != "" {
			t.Errorf("the manifest differs:\n%s", diff)
		}
		checkPlaces(t, f)
	})
}

func TestInvalidVectors(t *testing.T) {
	causes := map[string]string{
		"GPU interface":       "is not a GPU interface",
		"without attributes":  "though units is above zero",
		"no supported GPU":    "GPU vendor",
		"with zero units":     "units is zero",
		"ram volume":          "ram cannot be persistent",
		"no deployment entry": "no entry under deployment",
		"no mount":            `"default" has no mount`,
		"credentials lack":    "credentials.password: not set",
		"is not global":       "must be global",
		"endpoint is unused":  "endpoint is not used",
		"proto is neither":    "is not a protocol",
		"not valid YAML":      "invalid YAML",
	}
	eachVector(t, "sdl-invalid", func(t *testing.T, dir string) {
		text, reason := must(yamlfile.ReadFile(filepath.Join(dir, "deploy.yaml"))), string(must(os.ReadFile(filepath.Join(dir, "reason.txt"))))
		_, err := Parse("deploy.yaml", text, Detect(text))
		for words, cause := range causes {
			if strings.Contains(reason, words) && strings.Contains(fmt.Sprint(err), cause) && strings.HasPrefix(err.Error(), "deploy.yaml: line ") {
				return
			}
		}
		t.Errorf("the reason is %q, but got: %v", reason, err)
	})
}

// checkPlaces converts a file, and places it on large nodes that have the GPUs it asks for.
func checkPlaces(t *testing.T, f *File) {
	t.Helper()
	project, _, err := f.Project(Site{Project: "app"})
	if err != nil {
		t.Fatal(err)
	}
	capacity, replicas := &tugv1.Capacity{Millicores: 1e6, Memory: 1 << 44}, 0
	for _, s := range project.Services {
		replicas += int(s.Placement.GetReplicas())
		for r, i := s.Placement.Reservation, uint32(0); i < r.Gpus; i++ {
			capacity.Gpus = append(capacity.Gpus, &tugv1.Gpu{Id: fmt.Sprint(len(capacity.Gpus)), Kind: r.GpuKinds[0]})
		}
	}
	cluster := placer.NewCluster([]netip.Prefix{netip.MustParsePrefix("10.200.0.0/16")})
	for i := range replicas + 1 {
		cluster.SetNode(&tugv1.Node{
			Name: fmt.Sprint("node", i), Address: fmt.Sprint("10.0.0.", i+1), Online: true, Architecture: "amd64", Mtu: 1500, Capacity: capacity,
			Ingress: i == 0, HttpListen: "0.0.0.0:80", HttpsListen: "0.0.0.0:443",
		})
	}
	layout, _, err := placer.Place(cluster, project, nil)
	if err != nil || len(layout.Replicas) != replicas {
		t.Errorf("placed %d of %d replicas: %v", len(layout.GetReplicas()), replicas, err)
	}
}
