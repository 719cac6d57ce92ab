package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const withHooks = `
services:
  web:
    build: .
    ports: ["8080:80"]
    x-tug: {placement: {nodes: [host1]}}
    pre_start:
      - {image: "app:1", command: [append, /data/notes, first]}
      - {command: [append, /data/notes, second], per_replica: true}
`

func TestHooksRunOnlyForAChangedBuild(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	const notes, skipped = "http://10.77.0.1:8080/file?path=/data/notes", "the build is skipped"
	has := func(want string) {
		t.Helper()
		if got, err := c.Request(c.Nodes[0], "GET", notes, ""); got != want {
			t.Fatalf("the notes are %q (%v), want %q", got, err, want)
		}
	}
	dir := filepath.Dir(c.Write("app", "Dockerfile", "FROM app:1\nCOPY notes /data/notes\nVOLUME /data\n"))
	c.Write("app", "notes", "image\n")
	c.Deploy("app", withHooks)
	has("image\nfirst\nsecond\n")

	// A new runner has other files, and a Docker that has built nothing.
	fromNewRunner := func(flags ...string) string {
		t.Helper()
		must(t, os.Remove(filepath.Join(dir, "notes")))
		c.Write("app", "notes", "image\n")
		deploy := c.TugctlFrom(t.Context(), c.Nodes[1], c.DeployArgs("app", withHooks, flags...)...)
		output, err := deploy.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return string(output)
	}
	runs := c.Runs("app")
	c.Says(fromNewRunner(), skipped)
	c.Restarted("app", runs)

	failed := c.TryDeploy("app", edit(withHooks, "[append, /data/notes, first]", `[exit, "3", no such table]`))
	c.Fails(failed, "web-pre_start-0", "code 3", "no such table", "web goes back to release 1")
	c.AwaitAnswer(notes, "image\nfirst\nsecond\n")

	startRegistry(t, c)
	dockerLogin(c, registryPassword)
	c.Write("app", "Dockerfile", "FROM app:1\nCOPY notes /notes\nVOLUME /data\n")
	if output := c.Deploy("app", withHooks, "--registry", registryHost).String(); strings.Contains(output, skipped) {
		t.Errorf("a changed build was skipped: %s", output)
	}
	c.Answers("http://10.77.0.1:8080/file?path=/notes", "image")
	c.Answers(notes, "second\nfirst\nsecond\n")
	runs = c.Runs("app")
	c.Says(fromNewRunner("--registry", registryHost), skipped)
	c.Restarted("app", runs)
}
