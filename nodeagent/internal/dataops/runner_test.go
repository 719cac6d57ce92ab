package dataops

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/encoding/prototext"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
)

// call is a fill or an order that a rig's parts have been given.
type call struct {
	name     string
	ctx      context.Context
	final    <-chan struct{}
	progress func(*tugv1.FillStatus)
	result   chan error
}

// rig is a Runner with a real Store. The rig itself plays Docker and the parts.
type rig struct {
	*testing.T
	root    string
	store   *copies.Store
	runner  *Runner
	stop    func()
	changes atomic.Int32

	mu      sync.Mutex
	calls   []*call
	holders []engine.Holder
	sends   int
}

func runRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, root: t.TempDir()}
		r.start()
		defer func() { r.stop() }()
		test(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start(saved ...*tugv1.NodePlan) {
	dir, err := datadir.Open(r.root)
	r.must(err)
	log := slog.New(slog.NewTextHandler(r.Output(), nil))
	r.store, err = copies.Open(copies.Config{Dir: dir.CopiesFolder(), Containers: r, Files: files.Open(dir.FilesFolder(), nil, nil), Log: log})
	r.must(err)
	r.runner, r.calls = New(r.store, dir, log), nil
	r.runner.Parts = Parts{Mover: r, Restorer: r, Backups: backupsOf{r}, Sender: r}
	for _, plan := range saved {
		r.runner.Restore(plan)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.runner.Run(ctx, func(string) { r.changes.Add(1) }) })
	r.stop = func() {
		cancel()
		running.Wait()
		dir.Close()
	}
	synctest.Wait()
}

func (r *rig) restart(saved ...*tugv1.NodePlan) {
	r.stop()
	r.start(saved...)
}

func (r *rig) Holders(context.Context) ([]engine.Holder, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holders, nil
}

func (r *rig) ReturnsWithDocker(_ context.Context, id string) (bool, error) {
	return id == "always", nil
}

func (r *rig) SetSends(_ string, sends []*tugv1.Send) { r.sends = len(sends) }

func (r *rig) await(c *call) error {
	c.result = make(chan error)
	r.mu.Lock()
	r.calls = append(r.calls, c)
	r.mu.Unlock()
	select {
	case err := <-c.result:
		return err
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

func (r *rig) Fill(
	ctx context.Context, project string, _ *tugv1.NodePlan, fill *tugv1.Fill, final <-chan struct{}, progress func(*tugv1.FillStatus),
) error {
	staged, err := r.store.Stage(ctx, project, sparesOf(fill)[0])
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(staged.Path, "rows"), nil, 0o600); err != nil {
		return err
	}
	return r.await(&call{name: fill.GetId(), ctx: ctx, final: final, progress: progress})
}

type backupsOf struct{ *rig }

func (b backupsOf) Run(
	ctx context.Context, _ string, _ *tugv1.NodePlan, order *tugv1.BackupOrder, doing func(string),
) *tugv1.BackupProgress {
	doing("copies")
	return &tugv1.BackupProgress{VerifyProblem: fmt.Sprint(b.await(&call{name: order.GetKey(), ctx: ctx}))}
}

// follow confirms a plan. text has its fields but the project.
func (r *rig) follow(project, text string) *tugv1.NodePlan {
	r.Helper()
	plan := &tugv1.NodePlan{}
	r.must(prototext.Unmarshal([]byte(text), plan))
	plan.Project = project
	r.runner.Follow(project, Assignment{Plan: plan, Saved: true, Confirmed: true})
	synctest.Wait()
	return plan
}

func (r *rig) last() *call { return r.calls[len(r.calls)-1] }

func (r *rig) end(err error) {
	r.last().result <- err
	synctest.Wait()
}

// wantCalls takes the names of all the calls so far, with a "-" before each that has ended.
func (r *rig) wantCalls(want string) {
	r.Helper()
	var names []string
	for _, c := range r.calls {
		if names = append(names, c.name); c.ctx.Err() != nil {
			names[len(names)-1] = "-" + c.name
		}
	}
	if got := strings.Join(names, " "); got != want {
		r.Fatalf("the calls are %q, want %q", got, want)
	}
}

// wantReport takes words that the report must have or, after a "!", must not.
func (r *rig) wantReport(project string, words ...string) {
	r.Helper()
	text := r.runner.Report(project).String()
	for _, word := range words {
		if word, unwanted := strings.CutPrefix(word, "!"); strings.Contains(text, word) == unwanted {
			r.Fatalf("the report is {%s}, want %q", text, words)
		}
	}
}

func (r *rig) wantSpares(want int) {
	r.Helper()
	found, err := filepath.Glob(filepath.Join(r.root, "files", ".copies", "*"))
	if r.must(err); len(found) != want {
		r.Fatalf("the spare copies are %q, want %d", found, want)
	}
}

const (
	place   = `{path: "db"}`
	move    = `fills {id: "f" copy: "new" places ` + place + ` from {node: "n1"}}`
	last    = `fills {id: "f" copy: "new" places ` + place + ` from {node: "n1"} final: true}`
	restore = `fills {id: "f" copy: "new" places ` + place + `}`
	closed  = `seal {id: "t" places ` + place + ` closed: true}`
	swap    = `swaps {serial: 1 place ` + place + ` take: "new" keep_as: "none"}`
)

var staged = &tugv1.Spare{Id: "new", Place: volume.AtPath("db")}

func TestAMoveIsWholeOnlyWhileItIsFinal(t *testing.T) {
	runRig(t, func(r *rig) {
		r.follow("p", "data {"+move+` sends {fill: "g"}}`)
		if r.sends != 1 {
			r.Errorf("the sender has %d sends", r.sends)
		}
		r.last().progress(&tugv1.FillStatus{State: tugv1.FillState_FILL_STATE_WHOLE})
		r.wantReport("p", "!WHOLE")
		select {
		case <-r.last().final:
			r.Fatal("the fill is final too soon")
		default:
		}
		r.follow("p", "data {"+last+"}")
		<-r.last().final
		r.end(nil)
		r.wantReport("p", "WHOLE")
		if !r.store.IsWhole("p", staged) || r.sends != 0 {
			r.Fatal("the copy is not whole, or the send has stayed")
		}

		r.follow("p", "data {"+move+"}")
		r.wantCalls("-f f")
		if r.wantReport("p", "!WHOLE"); r.store.IsWhole("p", staged) {
			r.Fatal("the copy is whole while it is being filled")
		}
	})
}

func TestProgressIsPacedAndStatesAreNot(t *testing.T) {
	runRig(t, func(r *rig) {
		r.follow("p", "data {"+move+"}")
		before := r.changes.Load()
		for done := range uint64(280) {
			r.last().progress(&tugv1.FillStatus{Done: done})
			time.Sleep(7 * time.Millisecond)
		}
		time.Sleep(progressEvery)
		synctest.Wait()
		if n := r.changes.Load() - before; n != 5 {
			r.Errorf("%d reports in two seconds, want one at once and four more", n)
		}
		r.wantReport("p", "279")
		r.last().progress(&tugv1.FillStatus{State: tugv1.FillState_FILL_STATE_CAUGHT_UP})
		r.wantReport("p", "CAUGHT_UP")
	})
}

func TestResultsOutlastTheAgent(t *testing.T) {
	runRig(t, func(r *rig) {
		r.follow("p", "data {"+restore+"}")
		r.end(errors.New("no room"))
		r.follow("p", "data {"+restore+` backups {key: "a"}}`)
		r.end(errors.New("bad block"))
		text := "data {" + restore + ` backups {key: "a"} backups {key: "b"}}`
		r.restart(r.follow("p", text))
		r.wantReport("p", "FAILED", "no room", "ended", "bad block", "waits for the controller")
		r.wantCalls("")
		r.follow("p", text)
		r.wantCalls("b")

		r.follow("p", "")
		if left, _ := filepath.Glob(filepath.Join(r.root, "plans", "*")); len(left) > 0 {
			r.Errorf("%q are left", left)
		}
	})
}

func TestOrdersTakeTurnsAcrossProjects(t *testing.T) {
	runRig(t, func(r *rig) {
		r.follow("p", `data {backups {key: "a"}}`)
		r.follow("q", `data {backups {key: "b"}}`)
		r.follow("p", `data {backups {key: "c"} backups {key: "a"}}`)
		r.wantReport("p", "copies")
		r.wantReport("q", "waits for another backup")
		r.end(nil)
		r.wantCalls("-a b")
		r.follow("q", "")
		r.wantCalls("-a -b c")
	})
}

func TestABackupMakesWayForATransfer(t *testing.T) {
	runRig(t, func(r *rig) {
		order := `backups {key: "a" items {place {path: "db/inner"}}}`
		r.follow("p", "data {"+order+"}")
		r.follow("p", "data {"+order+closed+"}")
		r.wantCalls("-a")
		r.follow("p", "data {"+order+swap+"}")
		r.wantReport("p", "waits for its data", "!ended", "has no copy new")

		_, err := r.store.Stage(r.Context(), "p", staged)
		r.must(errors.Join(err, r.store.MarkWhole("p", staged)))
		time.Sleep(swapBackoff.Max)
		synctest.Wait()
		r.wantReport("p", "DONE")
		r.wantCalls("-a a")
	})
}

func TestOnlyAConfirmedPlanStartsAndDeletes(t *testing.T) {
	runRig(t, func(r *rig) {
		r.follow("p", "data {"+restore+"}")
		r.end(nil)
		r.follow("p", "data {"+swap+` swaps {serial: 2 place `+place+` keep_as: "old"} fills {id: "g" copy: "other" places `+place+"}}")
		r.wantSpares(2)

		text := `data {delete {id: "old" place ` + place + `} backups {key: "a"} fills {id: "h" copy: "third" places ` + place + "}}"
		plan := &tugv1.NodePlan{Project: "p"}
		r.must(prototext.Unmarshal([]byte(text), plan))
		plan.Project = "p"
		r.restart(plan)
		r.follow("p", "hold: true "+text)
		r.wantCalls("")
		r.wantSpares(2)
		r.wantReport("p", "!deleted")

		r.follow("p", text)
		r.wantReport("p", "deleted")
		r.wantSpares(1)
		r.runner.Follow("p", Assignment{Saved: true, Confirmed: true})
		synctest.Wait()
		r.wantSpares(0)
	})
}

func TestTheStagedCopiesOfAForgottenProjectGo(t *testing.T) {
	runRig(t, func(r *rig) {
		r.follow("p", "data {"+restore+"}")
		r.restart()
		r.runner.Sweep([]string{"p"})
		synctest.Wait()
		r.wantSpares(1)
		r.runner.Sweep(nil)
		synctest.Wait()
		r.wantSpares(0)
	})
}

// A node with a full disk could never report the seal quiet, so its answer must not let the release go on to the stop.
func TestASealIsAnsweredOnlyOnceItIsSaved(t *testing.T) {
	runRig(t, func(r *rig) {
		plan := &tugv1.NodePlan{Project: "p", Data: &tugv1.DataPlan{Seal: &tugv1.Seal{Id: "t", Places: []*tugv1.DataPlace{staged.Place}}}}
		r.runner.Follow("p", Assignment{Plan: plan, Confirmed: true})
		synctest.Wait()
		r.wantReport("p", "!seal")
		r.runner.Follow("p", Assignment{Plan: plan, Saved: true, Confirmed: true})
		r.wantReport("p", "seal")
	})
}

func TestWhenASealIsQuiet(t *testing.T) {
	runRig(t, func(r *rig) {
		live := filepath.Join(r.root, "files", "p", "lasting", "project", "db")
		use := func(id, project string, state container.ContainerState) {
			r.mu.Lock()
			r.holders = []engine.Holder{{ID: id, Name: id, Project: project, State: state, Mounts: []engine.HeldMount{{Source: live}}}}
			r.mu.Unlock()
			time.Sleep(sealEvery)
			synctest.Wait()
		}
		places := []*tugv1.DataPlace{staged.Place}
		awaited := make(chan error, 1)
		go func() { awaited <- r.runner.AwaitQuiet(r.Context(), "p", places) }()

		plan := r.follow("p", `data {seal {id: "t" places `+place+"}}")
		r.wantReport("p", "seal", "!quiet")
		plan = &tugv1.NodePlan{Project: "p", Data: &tugv1.DataPlan{Seal: &tugv1.Seal{Id: "t", Places: plan.Data.Seal.Places, Closed: true}}}
		use("always", "p", container.StateRunning)
		r.runner.Follow("p", Assignment{Plan: plan, Confirmed: true})
		use("never", "p", container.StateExited)
		if r.wantReport("p", "!quiet"); len(awaited) > 0 {
			r.Fatal("the wait has ended before the seal was saved")
		}
		r.runner.Follow("p", Assignment{Plan: plan, Saved: true, Confirmed: true})
		r.must(<-awaited)
		if r.runner.IsQuiet("p", slices.Concat(places, []*tugv1.DataPlace{volume.AtPath("other")})) {
			r.Error("a place that is not sealed is quiet")
		}

		use("intruder", "", container.StateRunning)
		use("intruder", "", container.StateExited)
		r.wantReport("p", "intruder", "!quiet")

		r.follow("p", "")
		use("always", "p", container.StateExited)
		r.follow("p", "data {"+closed+"}")
		r.wantReport("p", "seal", "!quiet", "!strangers")
	})
}
