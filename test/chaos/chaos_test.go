package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	enabled = flag.Bool("chaos", false, "run the tests that take minutes and the whole machine")
	seed    = flag.Uint64("seed", 0, "the seed of the faults; 0 draws one")
	count   = flag.Int("faults", 100, "how many faults")
	only    = flag.String("kinds", "", "a regular expression for the names of the kinds of fault to deal; by default all")
)

func TestFaults(t *testing.T) {
	if !*enabled {
		t.Skip("make chaos runs it")
	}
	if *count < 1 {
		t.Fatalf("-faults is %d: want at least 1", *count)
	}
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1_000_000)
	}
	pattern, err := regexp.Compile(*only)
	if err != nil {
		t.Fatalf("-kinds: %v", err)
	}
	deck := slices.DeleteFunc(slices.Clone(kinds), func(k *kind) bool { return !pattern.MatchString(k.name) })
	if len(deck) == 0 {
		t.Fatalf("no kind of fault matches %q", *only)
	}
	t.Logf("seed %d", *seed)
	var (
		w      *world
		broken []string
	)
	// The first clean-up runs last, so this comes after the daemons' last lines.
	t.Cleanup(func() {
		if !t.Failed() || w == nil {
			return
		}
		var faults []string
		for _, e := range w.episodes {
			faults = append(faults, e.String())
		}
		t.Logf("the faults of seed %d so far:\n%s\n\n%s\n\nThe daemons' logs are in %s. To replay the faults, though not their exact timing:\n\tmake chaos SEED=%d FAULTS=%d KINDS='%s'",
			*seed, strings.Join(faults, "\n"), strings.Join(broken, "\n\n"), t.ArtifactDir(), *seed, len(faults), *only)
	})
	w = newWorld(t)
	if slices.ContainsFunc(deck, func(k *kind) bool { return k.step != nil }) {
		startLedger(w)
	}

	start := time.Now()
	for i, f := range schedule(deck, *seed, *count) {
		e := w.suffer(f, i == *count-1)
		t.Logf("%v [%.1f s]", e, e.settled.Sub(e.asked).Seconds())
		if findings := w.judge(e); len(findings) > 0 {
			broken = append(broken, fmt.Sprintf("%v\n%s", e, strings.Join(findings, "\n")))
			t.Error(strings.Join(findings, "\n"))
			w.saveLogs()
		}
		// A run is long, so it goes on past a broken promise for as long as the cluster recovers.
		if e.unsettled != nil {
			break
		}
	}
	t.Logf("seed %d: %d faults in %v, of which %d broke a promise\n%s", *seed, len(w.episodes), time.Since(start).Round(time.Second), len(broken), w.summary())
}
