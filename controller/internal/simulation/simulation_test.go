// Package simulation runs the real leader, store and placement on a fake clock,
// over an etcd in memory and simulated agents, under random deploys and faults.
// A checker for each promise compares what is stored with what the agents run.
package simulation

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

var (
	seeds = flag.Uint64("seeds", 4, "how many seeds to simulate, from 1")
	seed  = flag.Uint64("seed", 0, "simulate only this seed, and print its trace")
)

const actionsPerSeed = 40

// simulate returns what happened, a line each.
func simulate(t *testing.T, seed uint64, printTrace bool) (trace []string) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, seed)
		defer func() {
			w.stopControllers()
			if trace = w.trace; printTrace {
				fmt.Fprintln(t.Output(), strings.Join(trace, "\n"))
			}
		}()
		w.run(3 * time.Second)
		for _, name := range projectNames {
			w.deploy(w.leader, w.files[name])
		}
		for range actionsPerSeed {
			// Some actions land in the middle of the last one's effects, and some after them.
			w.run(w.upTo(pick(w, []time.Duration{time.Second, 5 * time.Second, 20 * time.Second})))
			w.act()
		}
		w.end()
	})
	return trace
}

func TestSeeds(t *testing.T) {
	if *seed != 0 {
		simulate(t, *seed, true)
		return
	}
	for i := range *seeds {
		t.Run(fmt.Sprint(i+1), func(t *testing.T) {
			t.Parallel()
			simulate(t, i+1, false)
		})
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for i := range max(*seeds/12, 1) {
		if diff := cmp.Diff(simulate(t, i+1, false), simulate(t, i+1, false)); diff != "" {
			t.Errorf("two runs of seed %d differ:\n%s", i+1, diff)
		}
	}
}
