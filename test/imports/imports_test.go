package imports

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/tugctl/tug"

var source = os.DirFS("../..")

// graph lists what each package imports, test files apart. The module's packages are named from its root.
type graph struct {
	imports map[string][]string
	// own has the module's packages, in order.
	own []string
}

func load(t *testing.T) graph {
	t.Helper()
	cmd := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"/...")
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	g := graph{imports: map[string][]string{}}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(strings.ReplaceAll(line, module+"/", ""))
		g.imports[fields[0]] = fields[1:]
		if strings.HasPrefix(line, module+"/") {
			g.own = append(g.own, fields[0])
		}
	}
	slices.Sort(g.own)
	// go test reuses a cached pass unless something that the test itself opened has changed.
	for _, pkg := range g.own {
		for dir := pkg; dir != "."; dir = path.Dir(dir) {
			if _, err := fs.ReadDir(source, dir); err != nil {
				t.Fatal(err)
			}
		}
	}
	return g
}

// reach returns a package and all that it depends on, in order.
func (g graph) reach(pkg string) []string {
	seen := map[string]bool{}
	var visit func(string)
	visit = func(pkg string) {
		if !seen[pkg] {
			seen[pkg] = true
			for _, imported := range g.imports[pkg] {
				visit(imported)
			}
		}
	}
	visit(pkg)
	return slices.Sorted(maps.Keys(seen))
}

func within(pkg string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return pkg == tree || strings.HasPrefix(pkg, tree+"/") })
}

// locate returns a package's area, and its layer counted from the top. It returns nil for one that is not on the map.
func locate(pkg string) (*area, int) {
	for i, a := range areas {
		if !within(pkg, a.root) {
			continue
		}
		name := strings.TrimPrefix(path.Clean("."+strings.TrimPrefix(pkg, a.root)), "internal/")
		for layer, names := range a.layers {
			if slices.Contains(strings.Fields(names), name) {
				return &areas[i], layer
			}
		}
	}
	return nil, 0
}

// checkLayers returns a line for each package that is not on the map, and each import that does not run down it.
func checkLayers(g graph) (problems []string) {
	for _, pkg := range g.own {
		from, fromLayer := locate(pkg)
		if from == nil {
			if !within(pkg, outsideTheMap...) {
				problems = append(problems, pkg+" is in no layer; add it to areas in layers_test.go")
			}
			continue
		}
		for _, imported := range g.imports[pkg] {
			switch to, toLayer := locate(imported); {
			case !slices.Contains(g.own, imported):
			case to == from && toLayer <= fromLayer:
				problems = append(problems, fmt.Sprintf("%s imports %s, which is not in a layer below it", pkg, imported))
			case !within(imported, from.root) && !within(imported, strings.Fields(from.uses)...):
				problems = append(problems, fmt.Sprintf("%s imports %s, but %s may use only: %s", pkg, imported, from.root, from.uses))
			}
		}
	}
	return problems
}

func TestImportsRunDownTheLayers(t *testing.T) {
	for _, problem := range checkLayers(load(t)) {
		t.Error(problem)
	}
}

func TestTheLayersRefuseWrongImports(t *testing.T) {
	for _, wrong := range [][2]string{
		{"internal/model", "placement"},
		{"internal/client", "cmd/internal/cli"},
		{"placement/internal/ipam", "placement"},
		{"controller/internal/state", "controller/internal/reconcile"},
		{"controller/internal/reconcile", "controller/internal/release"},
		{"controller/internal/release", "controller/internal/leader"},
		{"controller/internal/leader", "controller/internal/api"},
		{"controller/internal/store", "controller/internal/release"},
		{"nodeagent", "placement"},
		{"cmd/tugctl", "controller"},
		{"controller", "test/hosts"},
		{"controller/internal/unheardof", "gen/tug/v1"},
	} {
		g := graph{imports: map[string][]string{wrong[0]: wrong[1:]}, own: wrong[:]}
		if problems := checkLayers(g); len(problems) != 1 {
			t.Errorf("for an import of %s by %s, got %q", wrong[1], wrong[0], problems)
		}
	}
}

func TestBannedImports(t *testing.T) {
	g := load(t)
	for top, banned := range neverLinks {
		for _, pkg := range g.reach(top) {
			for _, imported := range g.imports[pkg] {
				if within(imported, banned...) && !within(pkg, banned...) {
					t.Errorf("%s must not link %s, which %s imports", top, imported, pkg)
				}
			}
		}
	}
	for pkg, banned := range neverImports {
		for _, imported := range g.imports[pkg] {
			if within(imported, banned...) {
				t.Errorf("%s must not import %s", pkg, imported)
			}
		}
	}
}

// The leader returns typed errors, and the API alone turns them into gRPC statuses.
func TestTheLeaderKnowsNoGRPCStatus(t *testing.T) {
	const leader = "controller/internal/leader"
	g := load(t)
	if !slices.Contains(g.own, leader) {
		t.Fatalf("there is no package %s", leader)
	}
	for _, pkg := range g.reach(leader) {
		for _, imported := range g.imports[pkg] {
			if within(pkg, "controller", "placement") && within(imported, "google.golang.org/grpc") {
				t.Errorf("%s imports %s, but the leader depends on it; return an error of errdefs", pkg, imported)
			}
		}
	}
}

// pure are the trees that do no I/O. The check stops at the generated types, which bring gRPC's client with them.
var pure = []string{
	"bytes", "cmp", "container", "crypto/hmac", "crypto/sha256", "encoding", "errors", "fmt", "hash", "iter", "maps",
	"math/bits", "net/netip", "path", "regexp", "slices", "sort", "strconv", "strings", "sync", "time", "unicode",
	"github.com/distribution/reference", "github.com/hashicorp/cronexpr", "google.golang.org/protobuf", "gen",
}

// partlyPure are shared packages that also read files or certificates. The controller's deciders use only their
// pure functions. Placement does not import them.
var partlyPure = []string{"internal/tree", "internal/validate"}

// impureCall matches the ways to a clock or a stream that the pure packages offer.
var impureCall = regexp.MustCompile(
	`\b(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)|timestamppb\.Now|fmt\.(Print|Scan)\w*)\(`)

func TestDecidersDoNoIO(t *testing.T) {
	g := load(t)
	checked := map[string]bool{}
	var check func(pkg, decider string)
	check = func(pkg, decider string) {
		if checked[pkg] {
			return
		}
		checked[pkg] = true
		for _, imported := range g.imports[pkg] {
			switch {
			// Of math's own tree, rand is not pure.
			case imported == "math" || within(imported, pure...):
			case within(pkg, "controller") && within(imported, partlyPure...):
			case slices.Contains(g.own, imported):
				check(imported, decider)
			default:
				t.Errorf("%s imports %s, which is not known to be free of I/O and randomness, but %s depends on it",
					pkg, imported, decider)
			}
		}
		files, err := fs.Glob(source, pkg+"/*.go")
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			text, err := fs.ReadFile(source, file)
			if err != nil {
				t.Fatal(err)
			}
			if call := impureCall.Find(text); call != nil && !strings.HasSuffix(file, "_test.go") {
				t.Errorf("%s calls %s), but %s depends on it, and must have no clock and no output", file, call, decider)
			}
		}
	}
	for _, pkg := range decidesOnly {
		check(pkg, pkg)
	}
}

// A rule about a package that has been renamed would check nothing.
func TestTheRulesNameOnlyPackagesThatExist(t *testing.T) {
	g := load(t)
	exists := func(pkg string) bool { return slices.Contains(g.own, pkg) }
	for _, a := range areas {
		for name := range strings.FieldsSeq(strings.Join(a.layers, " ")) {
			if !exists(path.Join(a.root, name)) && !exists(path.Join(a.root, "internal", name)) {
				t.Errorf("%s has no package %s; take it out of its layer", a.root, name)
			}
		}
	}
	for _, pkg := range slices.Concat(decidesOnly, slices.Collect(maps.Keys(neverLinks)), slices.Collect(maps.Keys(neverImports))) {
		if !exists(pkg) {
			t.Errorf("a rule names %s, which does not exist", pkg)
		}
	}
}
