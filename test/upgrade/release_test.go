package upgrade

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tugctl/tug/test/hosts"
)

// releaseList has the commit of each release on a line, oldest first.
//
//go:embed releases.txt
var releaseList string

var releases = strings.Fields(releaseList)

// building keeps two tests from unpacking one release at once.
var building sync.Mutex

// build returns a folder with these programs of a release. The release's source stays in the
// user's cache folder, since Go compiles a package again whenever its path changes.
func build(t *testing.T, commit string, packages ...string) (programDir string) {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	if err := exec.Command("git", "cat-file", "-e", commit+"^{commit}").Run(); err != nil {
		hosts.Require(t, fmt.Errorf("the upgrade tests need the release %s, which git does not have here: run `git fetch --unshallow`", commit))
	}
	cache, err := os.UserCacheDir()
	must(t, err)
	source := filepath.Join(cache, "tug-test", commit)
	must(t, os.MkdirAll(source, 0o755))
	archive := filepath.Join(t.TempDir(), "source.tar")
	run(t, "../..", "git", "archive", "--output", archive, commit)
	run(t, source, "tar", "-xf", archive)
	run(t, ".", "cp", "-r", "testdata/descriptors", source)

	programDir = filepath.Join(source, "bin")
	stamp := "-ldflags=-s -w -X github.com/tugctl/tug/internal/version.stamped=" + versionOf(commit)
	run(t, source, "env", append([]string{"CGO_ENABLED=0", "go", "build", "-race=false", stamp, "-o", programDir + "/"}, packages...)...)
	return programDir
}

func versionOf(commit string) string { return "v0.0.0-" + commit }

func run(t *testing.T, dir, name string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
