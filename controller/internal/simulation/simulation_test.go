// Package simulation runs the real leader, store and placement on a fake clock,
// over an etcd in memory and simulated agents, under random deploys and faults.
// A checker for each promise compares what is stored with what the agents run.
// Scenarios are histories written by hand, which run under the same checkers.
package simulation

import (
	"flag"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

var (
	// The default is small to keep `make test` short.
	seeds = flag.Uint64("seeds", 3, "how many seeds to simulate")
	first = flag.Uint64("first", 1, "the first of those seeds")
	seed  = flag.Uint64("seed", 0, "simulate only this seed, and print its trace")

	recordTo    = flag.String("record", "", "write each seed's trace to this folder")
	compareWith = flag.String("compare", "", "fail if a seed's trace differs from the one recorded in this folder")
)

const (
	actionsPerSeed = 40
	// replayEvery is how many seeds there are to each that runs twice.
	replayEvery = 25
)

// simulate returns the world as the seed has left it.
func simulate(t *testing.T, seed uint64, printTrace bool) (w *world) {
	synctest.Test(t, func(t *testing.T) {
		w = newRandomWorld(t, seed)
		defer func() {
			if printTrace {
				fmt.Fprint(t.Output(), w.trace.String())
			} else if t.Failed() {
				t.Logf("To replay it with its trace:\n\tmake simulate SEED=%d", seed)
			}
			w.control.stopControllers()
		}()
		w.run(3 * time.Second)
		if w.generator.movesData {
			w.initBackups(w.leader)
		}
		for _, name := range projectNames {
			if w.generator.shares && name == guest {
				w.run(5 * time.Second) // The shop is making its network.
			}
			w.deploy(w.leader, w.files[name])
		}
		for range actionsPerSeed {
			// Some actions land in the middle of the last one's effects, and some after them.
			w.run(w.random.upTo(pick(w.random, []time.Duration{time.Second, 5 * time.Second, 20 * time.Second})))
			w.act()
			if w.generator.movesData {
				w.actOnTransfers()
			}
		}
		w.endFaults()
		for _, name := range projectNames {
			w.deployLast(name)
		}
		w.check.sharing.checkAtRest()
		w.removeAll()
		w.counts["simulated seconds"] = int(time.Since(w.began).Seconds())
	})
	return w
}

func TestSeeds(t *testing.T) {
	if *seed != 0 {
		simulate(t, *seed, true)
		return
	}
	var mu sync.Mutex
	total := map[string]int{}
	t.Cleanup(func() {
		// A log would show only with -v, among lines for every seed.
		for _, kind := range sorted(total) {
			fmt.Printf("%7d %s\n", total[kind], kind)
		}
	})
	for i := *first - 1; i < *first-1+*seeds; i++ {
		t.Run(fmt.Sprint(i+1), func(t *testing.T) {
			t.Parallel()
			w := simulate(t, i+1, false)
			if *recordTo != "" {
				w.trace.record(t, traceFile(*recordTo, i+1))
			}
			if *compareWith != "" {
				w.trace.compare(t, traceFile(*compareWith, i+1))
			} else if i%replayEvery == 0 {
				if diff := cmp.Diff(w.trace.String(), simulate(t, i+1, false).trace.String()); diff != "" {
					t.Fatalf("two runs of seed %d differ:\n%s", i+1, diff)
				}
				w.counts["seeds replayed exactly"]++
			}
			mu.Lock()
			defer mu.Unlock()
			total["seeds passed"]++
			for kind, count := range w.counts {
				total[kind] += count
			}
		})
	}
}
