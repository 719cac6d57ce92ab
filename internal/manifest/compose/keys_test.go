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

// walk visits each key of known that honoured lacks, with the path to it.
func walk(known, honoured keyTree, path []string, visit func(path []string)) {
	for _, key := range slices.Sorted(maps.Keys(known)) {
		keys := []string{key}
		if key == "*" {
			keys = []string{"other", "default"}
		}
		for _, name := range keys {
			here := append(slices.Clone(path), name)
			if below, ok := honoured.child(name); !ok {
				visit(here)
			} else if below != nil {
				walk(known[key], below, here, visit)
			}
		}
	}
}

func TestNoKeyOfTheSchemaIsDropped(t *testing.T) {
	seen := 0
	for _, level := range []struct{ known, honoured keyTree }{
		{composeKeys(), projectKeys},
		{composeKeys()["services"]["*"], serviceKeys},
		{composeKeys()["volumes"]["*"], volumeKeys},
		{composeKeys()["secrets"]["*"], secretKeys},
	} {
		walk(level.known, level.honoured, nil, func(path []string) {
			seen++
			var value any = "set"
			for _, key := range slices.Backward(path) {
				value = mapping{key: value}
			}
			var r report
			checkKeys(place{report: &r}, value, level.honoured, level.known)
			said := strings.Join(r.sortedNotices(), "\n")
			if err := r.problems.Err(); err != nil {
				said += err.Error()
			}
			key := strings.Join(path, ".")
			if !regexp.MustCompile(`^` + key + `: (ignored;|.*not supported yet;) .*$`).MatchString(said) {
				t.Errorf("%s: got %q, want one notice or refusal", key, said)
			}
		})
	}
	if seen < 80 {
		t.Errorf("walked only %d keys of the schema", seen)
	}
}

// A key that is listed as honoured must be real, and be in the golden file,
// which shows what becomes of it.
func TestHonouredKeysAreRealAndTested(t *testing.T) {
	golden := readTestdata(t, "every-key.yaml")
	var check func(honoured, known keyTree)
	check = func(honoured, known keyTree) {
		for key, below := range honoured {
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
	check(projectKeys, composeKeys())
	check(serviceKeys, composeKeys()["services"]["*"])
	check(volumeKeys, composeKeys()["volumes"]["*"])
}

func TestCorpus(t *testing.T) {
	paths, _ := filepath.Glob("../../../../shared/corpus/compose/*/compose.yaml")
	if len(paths) == 0 {
		t.Skip("no corpus in ../shared beside the checkout")
	}
	byName := regexp.MustCompile(`^(secret )?([\w.-]+: )+.*not supported yet; |^and \d+ more problems$|^note: `)
	for _, path := range paths {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			_, err := Load(t.Context(), Options{Dir: filepath.Dir(path), Environ: []string{"HOME=" + os.TempDir()}})
			if err == nil {
				return
			}
			if name == "wordpress" || name == "awesome-nextcloud-postgres" {
				t.Fatal(err)
			}
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !byName.MatchString(line) {
					t.Errorf("not a refusal by name: %s", line)
				}
			}
		})
	}
}
