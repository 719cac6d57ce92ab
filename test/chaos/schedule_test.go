package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A fault is all that the seed decides about one step of a run. Who leads, and
// so which host some faults strike, is the cluster's own choice.
type fault struct {
	kind *kind
	// pick chooses among the hosts that the kind can strike.
	pick int
	// hold is how long the fault lasts before it is healed.
	hold time.Duration
	// change is deployed just before the fault.
	change change
	// early counts delay from the start of tugctl, and not from its release's acceptance.
	early bool
	delay time.Duration
}

func (f fault) String() string {
	text := f.kind.name
	if f.hold > 0 {
		text += fmt.Sprintf(" for %v", f.hold)
	}
	switch {
	case f.change == noChange:
		return text
	case f.early:
		return fmt.Sprintf("%s, %v after asking for %s", text, f.delay, f.change)
	}
	return fmt.Sprintf("%s, %v into %s", text, f.delay, f.change)
}

// schedule deals faults from shuffled decks of every kind, so that even a short
// run has them all. A longer run of the same seed begins with the shorter one.
func schedule(kinds []*kind, seed uint64, n int) []fault {
	random := rand.New(rand.NewPCG(seed, 0))
	between := func(low, high time.Duration) time.Duration {
		return (low + time.Duration(random.Int64N(int64(high-low)+1))).Round(10 * time.Millisecond)
	}
	changes := []change{noChange, noChange, noChange, rollWeb, rollWeb, rollWeb, rollWeb, recreateDB, unhealthyWeb, unfetchableWeb}
	var faults []fault
	for len(faults) < n {
		for _, i := range random.Perm(len(kinds)) {
			f := fault{kind: kinds[i], pick: random.IntN(12), change: changes[random.IntN(len(changes))]}
			// Short holds end before a node is missed, and long ones after it is given up.
			f.hold = between(f.kind.longest/8, f.kind.longest)
			if f.early = random.IntN(5) == 0 && !f.kind.killsClient; f.early {
				f.delay = between(0, 300*time.Millisecond)
			} else {
				f.delay = between(0, 1500*time.Millisecond)
			}
			if f.kind.changes != nil {
				f.change = f.kind.changes[random.IntN(len(f.kind.changes))]
			}
			faults = append(faults, f)
		}
	}
	return faults[:n]
}

func TestASeedReplaysItsFaults(t *testing.T) {
	long := schedule(kinds, 7, 100)
	if short := schedule(kinds, 7, 20); !slices.Equal(short, long[:20]) {
		t.Errorf("20 faults are\n%v\nbut 100 begin with\n%v", short, long[:20])
	}
	if slices.Equal(long, schedule(kinds, 8, 100)) {
		t.Error("two seeds give the same faults")
	}
	for _, k := range kinds {
		if !slices.ContainsFunc(long[:len(kinds)], func(f fault) bool { return f.kind == k }) {
			t.Errorf("the first %d faults lack %q", len(kinds), k.name)
		}
	}
}
