package hosts

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const module = "github.com/tugctl/tug"

var (
	// packageDir is inside the module. It is read before a test can change folder.
	packageDir, errPackageDir = os.Getwd()
	// buildFolder is never released: it goes when the test binary ends.
	buildFolder = sync.OnceValues(func() (*keeper, error) { return startKeeper(folderKeeper) })
	// builds maps an import path to a memoised func() (string, error).
	builds sync.Map
)

// Build compiles a main package of this module, once per test binary, and
// returns the program's path. pkg is an import path or a path from the module's
// root, such as "./cmd/tugd". It needs neither root nor Docker.
//
// Programs are static, except that those under cmd have the race detector when
// the test does. They then reuse the packages compiled for the test.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	program, err := buildOnce(pkg)
	if err != nil {
		t.Fatalf("build %s: %v", pkg, err)
	}
	return program
}

func buildOnce(pkg string) (string, error) {
	pkg = path.Join(module, strings.TrimPrefix(pkg, module))
	once, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return build(pkg) }))
	return once.(func() (string, error))()
}

func build(pkg string) (string, error) {
	folder, err := buildFolder()
	if err != nil {
		return "", err
	}
	race := raceDetector && strings.HasPrefix(pkg, module+"/cmd/")
	program := filepath.Join(folder.dir, strings.TrimPrefix(pkg, module))
	if _, err := runGo(race, "build", "-ldflags=-s -w", "-o", program, pkg); err != nil {
		return "", err
	}

	// go test reuses a cached pass unless something that the test itself opened
	// has changed, so open the program's sources.
	dirs, err := runGo(race, "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", pkg)
	if err != nil {
		return "", err
	}
	for dir := range strings.Lines(dirs) {
		if _, err := os.ReadDir(strings.TrimSpace(dir)); err != nil {
			return "", err
		}
	}
	return program, nil
}

func runGo(race bool, verb string, args ...string) (string, error) {
	if errPackageDir != nil {
		return "", errPackageDir
	}
	cgo := "CGO_ENABLED=0"
	if race {
		cgo = "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", append([]string{verb, fmt.Sprintf("-race=%t", race)}, args...)...)
	cmd.Dir = packageDir
	cmd.Env = append(os.Environ(), cgo)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", verb, err, &stderr)
	}
	return string(out), nil
}
