package compose

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// walk visits each key of known that supported lacks, with the path to it.
func walk(known, supported keyTree, path []string, visit func(path []string)) {
	for _, key := range slices.Sorted(maps.Keys(known)) {
		here := append(slices.Clone(path), key)
		if below, ok := supported.child(key); !ok {
			visit(here)
		} else if below != nil {
			walk(known[key], below, here, visit)
		}
	}
}

// levels are the parts of a file, by their headings in the manual.
var levels = map[string]struct{ known, supported keyTree }{
	"Top level": {composeKeys(), projectKeys},
	"Service":   {composeKeys()["services"]["*"], serviceKeys},
	"Job":       {beyond(composeKeys()["jobs"]["*"]), beyond(jobKeys())},
	"Network":   {composeKeys()["networks"]["*"], networkKeys},
	"Volume":    {composeKeys()["volumes"]["*"], volumeKeys},
	"Config":    {composeKeys()["configs"]["*"], configKeys},
	"Secret":    {composeKeys()["secrets"]["*"], secretKeys},
}

// beyond returns those of a job's keys that do not fare as a service's do.
func beyond(keys keyTree) keyTree {
	keys = maps.Clone(keys)
	maps.DeleteFunc(keys, func(key string, _ keyTree) bool {
		_, isOfService := composeKeys()["services"]["*"][key]
		_, forService := serviceKeys[key]
		_, forJob := jobKeys()[key]
		return isOfService && forService == forJob
	})
	return keys
}

// fate sets a key that is not supported, and returns what the user is told of it.
func fate(t *testing.T, path []string, known, supported keyTree) string {
	var value any = "set"
	for _, key := range slices.Backward(path) {
		value = mapping{key: value}
	}
	var r report
	checkKeys(place{report: &r}, value, supported, known)
	key := strings.Join(path, ".")
	switch err, notices := r.problems.Err(), r.groupedNotices(); {
	case err == nil && len(notices) == 1 && strings.HasPrefix(notices[0], key+": ignored; "):
		return "Ignored"
	case err != nil && len(notices) == 0 && err.Error() == key+": not supported: "+refusals[reasonKey(key)]:
		return "Refused"
	default:
		t.Errorf("%s: got %v and %q, want one notice or one refusal with its reason", key, err, notices)
		return ""
	}
}

func TestManualGivesTheFateOfEveryKey(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/reference/compose.md")
	if err != nil {
		t.Fatal(err)
	}
	row := regexp.MustCompile(`(?m)^\| (.+?) \| (Honoured|Ignored|Refused) \|`)
	for heading, level := range levels {
		t.Run(heading, func(t *testing.T) {
			want := map[string]string{}
			for key := range level.supported {
				want[key] = "Honoured"
			}
			walk(level.known, level.supported, nil, func(path []string) {
				want[strings.Join(path, ".")] = fate(t, path, level.known, level.supported)
			})

			got := map[string]string{}
			_, section, _ := strings.Cut(string(manual), "\n### "+heading+"\n")
			section, _, _ = strings.Cut(section, "\n#")
			for _, match := range row.FindAllStringSubmatch(section, -1) {
				for key := range strings.SplitSeq(match[1], ", ") {
					got[strings.Trim(key, "`")] = match[2]
				}
			}
			equal(t, got, want)
		})
	}
}

// A key that is listed as supported must be real, and be in the golden file,
// which shows what becomes of it.
func TestHonouredKeysAreRealAndTested(t *testing.T) {
	golden := readTestdata(t, "every-key.yaml")
	var check func(supported, known keyTree)
	check = func(supported, known keyTree) {
		for key, below := range supported {
			knownBelow, ok := known.child(key)
			if !ok && key != "x-tug" {
				t.Errorf("%s is not a key of Compose", key)
			}
			if key != "*" && key != "include" && !strings.Contains(golden, key+":") {
				t.Errorf("every-key.yaml does not set %s", key)
			}
			check(below, knownBelow)
		}
	}
	for _, level := range levels {
		check(level.supported, level.known)
	}
}

func TestCorpus(t *testing.T) {
	paths, _ := filepath.Glob("../../../../shared/corpus/compose/*/compose.yaml")
	if len(paths) == 0 {
		t.Skip("no corpus in ../shared beside the checkout")
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			result := mustLoad(t, Options{Dir: filepath.Dir(path), Environ: []string{"HOME=" + t.TempDir()}})
			// This reads back all that the project ships.
			described(t, result)
		})
	}
}
