package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
)

// An episode is what was seen of one fault, from a settled cluster to a settled cluster.
type episode struct {
	fault
	// number counts from 1, and is the version that its change asks for.
	number int
	last   bool
	// target is nil if the fault has no one host, and other unless it parts the target from just that one.
	target, other *cluster.Node

	// In order: the deploy starts; the fault starts, is fully in force, and has been
	// undone; every daemon is back; and the controller has nothing left to do.
	asked, began, struck, healed, back, settled time.Time

	before, after snapshot
	// requests are those that ended in it.
	requests []request
	deploy   *deploy
	// data is set if the fault strikes an operation on the ledger's data.
	data *operationRun
	// release is the one that the deploy made, if it made one.
	release *tugv1.Release
	// unsettled is why the cluster never recovered, and notBackAlone why a host did not without controllers.
	unsettled, notBackAlone error
}

func (e *episode) String() string {
	text := fmt.Sprintf("%2d. %v", e.number, e.fault)
	if e.other != nil {
		text += " (" + e.target.Name + " to " + e.other.Name + ")"
	} else if e.target != nil {
		text += " (" + e.target.Name + ")"
	}
	if e.release != nil {
		text += fmt.Sprintf(": release %d %s", e.release.Number, outcome(e.release))
	}
	if failure := e.release.GetFailure(); failure != nil && e.change.service() != "" {
		text += fmt.Sprintf(" on %s: %s", failure.Node, failure.Diagnosis.GetMessage())
	}
	return text
}

func outcome(release *tugv1.Release) string {
	return strings.ToLower(strings.TrimPrefix(release.GetState().String(), "RELEASE_STATE_"))
}

// suffer goes through one fault and its recovery.
func (w *world) suffer(f fault, last bool) *episode {
	e := &episode{fault: f, number: len(w.episodes) + 1, last: last, before: w.inspect()}
	w.episodes = append(w.episodes, e)
	if f.kind.step != nil {
		e.data = w.planOperation(f.kind.step, f.pick)
	}
	if f.kind.target != nil {
		e.target = f.kind.target(w, e)
	}
	previous, err := w.newestRelease()
	w.must(err)

	e.asked = time.Now()
	if f.change != noChange {
		e.deploy = w.startDeploy(w.writeShop(f.change, e.number, e.before.versions()))
		if !f.early {
			select {
			case <-e.deploy.accepted:
			case <-e.deploy.done:
				if e.deploy.release == 0 {
					w.t.Fatalf("a healthy cluster did not accept a deploy:\n%s", &e.deploy.output)
				}
			}
		}
		time.Sleep(f.delay)
	}
	if e.data != nil {
		w.startOperation(e.data)
	}
	e.began = time.Now()
	if f.kind.killsClient {
		e.deploy.kill()
	}
	heal := f.kind.strike(w, e)
	e.struck = time.Now()
	time.Sleep(f.hold)
	heal()
	e.healed = time.Now()

	e.unsettled = patiently(w.daemonsAreBack)
	e.back = time.Now()
	if e.deploy != nil {
		<-e.deploy.done
	}
	if e.data != nil {
		<-e.data.command.done
	}
	if e.unsettled == nil {
		e.unsettled = patiently(w.settled)
	}
	e.settled = time.Now()

	if last {
		w.traffic.stop()
	}
	e.after, e.requests = w.inspect(), w.traffic.take()
	if newest, err := w.newestRelease(); e.unsettled == nil && err != nil {
		e.unsettled = err
	} else if newest.GetNumber() > previous.Number {
		e.release = newest
	}
	return e
}

func (w *world) newestRelease() (*tugv1.Release, error) {
	status := &tugv1.ProjectStatus{}
	err := w.ask(status, "status", "-p", "shop")
	return status.Release, err
}

// judge returns what an episode has broken, and adds it to the tally.
func (w *world) judge(e *episode) (broken []string) {
	if e.unsettled != nil {
		broken = append(broken, fmt.Sprintf("the cluster did not recover %v", e.unsettled))
	}
	for _, promise := range promises {
		if err := promise.check(w, e); err != nil {
			broken = append(broken, fmt.Sprintf("BROKEN: %s: %v", promise.name, err))
		}
	}
	if len(broken) > 0 {
		broken = append(broken, fmt.Sprintf("The fault began at %s, was in force at %s and healed at %s. The daemons were back at %s, and the cluster settled at %s.",
			clock(e.began), clock(e.struck), clock(e.healed), clock(e.back), clock(e.settled)))
		if e.deploy != nil {
			broken = append(broken, "tugctl deploy said:\n"+e.deploy.output.String())
		}
		if e.data != nil {
			broken = append(broken, "tugctl said:\n"+e.data.command.output.String())
		}
	}

	w.tally["faults: "+e.kind.name]++
	if e.release != nil {
		w.tally[fmt.Sprintf("deploys: %s, %s", e.change, outcome(e.release))]++
		if e.release.CreatedAt.AsTime().Before(e.healed) && e.release.FinishedAt.AsTime().After(e.began) {
			w.tally["faults that met a release under way"]++
		}
	} else if e.deploy != nil {
		w.tally["deploys: not accepted"]++
	}
	w.tally["requests"] += len(e.requests)
	for _, r := range e.requests {
		if excuse := w.excuse(r); r.err != nil && excuse != "" {
			w.tally["requests that failed, as allowed: "+excuse]++
		}
	}
	return broken
}

func (w *world) summary() string {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(w.tally)) {
		fmt.Fprintf(&text, "%7d %s\n", w.tally[what], what)
	}
	return text.String()
}
