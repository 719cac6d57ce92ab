package controller

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/tree"
)

func startWithNode(t *testing.T) *running {
	t.Helper()
	cfg, _ := externalEtcd(t)
	c := start(t, cfg)
	_, err := connect(t, c.join(t, "app1"), &tugv1.Node{Level: 1, Version: "v0"})
	must(t, err)
	return c
}

// shipFolder returns a project with a read-only folder of empty files, and that folder's manifest.
func shipFolder(t *testing.T, names ...string) (s shipment, manifest []byte) {
	t.Helper()
	root := t.TempDir()
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(root, name), nil, 0o600))
	}
	s = newShipment("shop")
	s.blobs = blob.Set{}
	digest, err := tree.Scan(root, nil, s.blobs)
	must(t, err)
	// With no replica, a release succeeds without an agent.
	s.project.Services[0].Placement = &tugv1.Placement{Replicas: new(uint32(0))}
	mount := s.project.Services[0].Container.Mounts[0]
	mount.Source, mount.Tree, s.project.Paths[0].Name = "certs", digest, "certs"
	content, err := s.blobs[digest].Open()
	must(t, err)
	defer content.Close()
	manifest, err = io.ReadAll(content)
	must(t, err)
	return s, manifest
}

func TestAPlanNamesTheFilesThatAReadOnlyFolderLoses(t *testing.T) {
	t.Parallel()
	c := startWithNode(t)
	wantDropped := func(what string, response *tugv1.DeployResponse, err error, names string) {
		t.Helper()
		must(t, err)
		got := slices.DeleteFunc(response.Notices, func(notice string) bool { return !strings.Contains(notice, "certs") })
		var want []string
		if names != "" {
			want = []string{`the release drops files from the read-only folder "certs": ` + names}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s says %q, want %q", what, got, want)
		}
	}
	laptop, _ := shipFolder(t, "README", "site.key", "old/1", "old/2", "old/3", "old/4", "old/5", "old/6")
	for _, what := range []string{"the first deploy", "an unchanged deploy"} {
		response, err := laptop.deploy(t, c)
		wantDropped(what, response, err, "")
	}

	const names = `"site.key", "old/1", "old/2", "old/3", "old/4" and 2 more`
	clone, manifest := shipFolder(t, "README", "new")
	response, err := c.operator.Deploy(t.Context(), &tugv1.DeployRequest{Project: clone.project, DryRun: true, Trees: [][]byte{manifest}})
	wantDropped("a dry run", response, err, names)
	response, err = clone.deploy(t, c)
	wantDropped("a deploy", response, err, names)

	for _, dryRun := range []bool{true, false} {
		back, err := c.operator.Rollback(t.Context(), &tugv1.RollbackRequest{Project: "shop", Release: 1, DryRun: dryRun})
		wantDropped("a rollback", back.GetDeploy(), err, `"new"`)
	}
}

func TestASecondServerOnOneDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	c := startWithNode(t)
	deploy := func(target string, dryRun bool) error {
		project := newShipment("shop").project
		project.Paths, project.Volumes = nil, []*tugv1.Volume{{Name: "shop_data", Key: "data"}}
		service := project.Services[0]
		service.Placement = &tugv1.Placement{Replicas: new(uint32(2))}
		service.Container.Mounts = []*tugv1.Mount{{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: "shop_data", Target: target}}
		_, err := c.operator.Deploy(t.Context(), &tugv1.DeployRequest{Project: project, DryRun: dryRun})
		return err
	}
	for _, dryRun := range []bool{true, false} {
		if err := deploy("/var/lib/postgresql/data", dryRun); !strings.Contains(fmt.Sprint(err), "2 replicas on app1 would write to one database") {
			t.Errorf("with dry run %v: got %v", dryRun, err)
		}
	}
	must(t, deploy("/uploads", false))
}
