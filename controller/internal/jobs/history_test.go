package jobs

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAHistoryIsBoundedAndNeverForgetsAFailure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := state.New("shop")
		var want *tugv1.JobRun
		for i := range rapid.IntRange(1, 6).Draw(t, "streaks") {
			result := rapid.SampledFrom([]tugv1.JobRunState{succeeded, failed, lost, stopped, skipped, missed}).Draw(t, "result")
			for k := range rapid.SampledFrom([]int{1, 2 * KeptLaunched}).Draw(t, "length") {
				run := &tugv1.JobRun{Id: fmt.Sprint(i, "-", k), State: result}
				if result != skipped && result != missed {
					run.Node = "a"
				}
				// A new leader may record a run again.
				p.JobHistories["nightly"] = withRun(withRun(p.JobHistories["nightly"], run), run)
				switch result {
				case succeeded:
					want = nil
				case failed, lost, missed:
					want = run
				}
			}
			runs := p.JobHistories["nightly"].Runs
			if got := Failure(p, "nightly"); got != want || len(runs) > KeptLaunched+KeptUnlaunched+1 || len(runs) > 1 && runs[0] == runs[1] {
				t.Fatalf("the failure is %v, want %v; the history is %v", got, want, runs)
			}
		}
	})
}
