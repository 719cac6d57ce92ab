package copies

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

var db, uploads = volume.AtVolume("db"), volume.AtPath("uploads")

func TestOnlyAWholeCopyIsSwappedIn(t *testing.T) {
	r, name := newRig(t), &tugv1.Spare{Id: "new", Place: db}
	r.write(db, "old")
	equal(r, r.swap(take(1, db, "new")), "PENDING")
	r.refused(r.start(user(db, true), nil), "has no copy new")

	r.stage(db, "new", "new")
	r.must(r.MarkPartial(project, name))
	r.refused(r.start(user(db, true), nil), "not complete")
	equal(r, r.read(db), "old")

	r.must(r.MarkWhole(project, name))
	r.must(r.start(user(db, true), nil))
	equal(r, r.read(db)+" "+r.states(), "new IN_USE+kept")
	_, err := r.Stage(t.Context(), project, name)
	r.refused(err, "has been in use")
}

func TestASwapWaitsForItsPlanAndForContainers(t *testing.T) {
	r := newRig(t)
	r.write(db, "old")
	r.stage(db, "new", "new")
	data := &tugv1.DataPlan{Swaps: []*tugv1.Swap{take(1, db, "new")}}
	r.Follow(project, &tugv1.NodePlan{Project: project, Data: data}, false)
	r.refused(r.start(user(db, true), nil), "saved its plan")
	r.Follow(project, &tugv1.NodePlan{Project: project, Data: data, Hold: true}, true)
	r.refused(r.start(user(db, true), nil), "holds the project")

	r.follow(nil)
	plan := user(db, true)
	pass, err := r.Admit(t.Context(), plan, plan.Containers[0])
	r.must(err)
	equal(r, r.swap(data.Swaps...), "PENDING")
	r.refused(r.problem(), "being started")
	pass.End()

	for _, m := range []engine.HeldMount{{Volume: "db"}, {Source: r.live(db) + "/rows"}, {Source: r.root, Writes: true}} {
		r.docker.holders = []engine.Holder{running("x", m)}
		equal(r, r.swap(data.Swaps...), "PENDING")
		r.refused(r.problem(), "the container x of something other than Tug")
	}
	r.docker.holders = []engine.Holder{running("monitor", engine.HeldMount{Source: "/"}), running("y", engine.HeldMount{Volume: "db2"})}
	equal(r, r.swap(data.Swaps...), "DONE+kept")
}

// The new node has no seal, so nothing else would tell of this container until the service has stopped.
func TestAContainerThatWouldHoldUpTheSwapIsFoundBeforeTheFill(t *testing.T) {
	r, name := newRig(t), &tugv1.Spare{Id: "new", Place: db}
	r.docker.holders = []engine.Holder{running("dashboard", engine.HeldMount{Source: r.docker.root + "/volumes", Writes: true})}
	_, err := r.Stage(t.Context(), project, name)
	r.refused(err, "the container dashboard")

	r.follow(&tugv1.DataPlan{Seal: &tugv1.Seal{Id: "t", Places: []*tugv1.DataPlace{db}}})
	r.stage(db, "new", "new")
}

func TestAnOlderSwapTakesOnlyAStagedCopy(t *testing.T) {
	r := newRig(t)
	r.write(db, "first")
	r.stage(db, "a", "second")
	r.swap(take(5, db, "a"))
	equal(r, r.swap(take(3, db, "k5"), retire(4, db)), "DONE DONE")
	equal(r, r.read(db), "second")
	r.stage(db, "b", "third")
	equal(r, r.swap(take(2, db, "b")), "DONE+kept")
	equal(r, r.spares(), map[string]string{"k5": "first", "k2": "second"})
}

func TestAnEmptyPlaceLeavesNoKeptCopy(t *testing.T) {
	r := newRig(t)
	r.must(os.MkdirAll(r.live(uploads), 0o710))
	r.stage(uploads, "new", "new")
	equal(r, r.swap(take(1, uploads, "new")), "DONE")
	equal(r, r.swap(undo(take(1, uploads, "new"))), "UNDONE")
	info, err := os.Stat(r.live(uploads))
	r.must(err)
	equal(r, info.Mode(), os.ModeDir|0o710)

	equal(r, r.swap(take(2, uploads, "new")), "DONE")
	r.tidy()
	equal(r, r.spares(), map[string]string{})
}

func TestUndoIsDecidedForAllSwapsTogether(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*rig)
		final     bool
	}{
		"nothing started":   {func(*rig) {}, false},
		"Docker refused":    {func(r *rig) { r.refused(r.start(user(db, true), errors.New("no such file")), "no such") }, false},
		"one started":       {func(r *rig) { r.must(r.start(user(db, true), nil)) }, true},
		"Docker was silent": {func(r *rig) { r.refused(r.start(user(db, true), engine.ErrUnavailable), "answer") }, true},
		"the agent died during the start": {func(r *rig) {
			equal(r, r.killAt(1, func() { r.must(r.start(user(db, true), nil)) }), true)
		}, true},
		"a stranger runs":      {func(r *rig) { r.docker.holders = []engine.Holder{running("x", engine.HeldMount{Volume: "db"})} }, true},
		"the old copy is gone": {func(r *rig) { r.must(r.Delete(project, &tugv1.Spare{Id: "k1", Place: db})) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			r, swaps := newRig(t), []*tugv1.Swap{take(1, db, "new"), take(2, uploads, "new")}
			for _, swap := range swaps {
				r.write(swap.Place, "old")
				r.stage(swap.Place, "new", "new")
			}
			r.swap(swaps...)
			test.meanwhile(r)
			r.restart()
			r.swap(undo(swaps[0]), undo(swaps[1]))
			state, content := swapUndone, "old old"
			if test.final {
				state, content = swapInUse, "new new"
			}
			for _, status := range r.SwapStatuses(project) {
				equal(r, status.GetState(), state)
			}
			equal(r, r.read(db)+" "+r.read(uploads), content)
			equal(r, r.start(user(uploads, true), nil) == nil, test.final)
		})
	}
}

func TestASwapThatIsUndoneFirstIsNeverDone(t *testing.T) {
	r := newRig(t)
	r.write(db, "old")
	r.stage(db, "new", "new")
	equal(r, r.swap(undo(take(1, db, "new"))), "UNDONE")
	equal(r, r.swap(take(1, db, "new")), "UNDONE")
	equal(r, r.read(db), "old")
}

func TestNewCopiesComeIntoUseTogether(t *testing.T) {
	r := newRig(t)
	r.stage(db, "new", "new")
	equal(r, r.swap(take(1, db, "new"), take(2, uploads, "new")), "DONE PENDING")
	r.refused(r.start(user(db, true), nil), `no copy new of "./uploads"`)
	r.must(r.start(user(volume.AtVolume("other"), true), nil))
}

func TestARetiredPlaceStartsOnlyAfresh(t *testing.T) {
	r := newRig(t)
	for i, place := range []*tugv1.DataPlace{db, uploads} {
		r.write(place, "old")
		equal(r, r.swap(retire(uint64(i+1), place)), "DONE+kept")
		r.follow(nil)
		r.restart()
		r.refused(r.start(user(place, true), nil), "moved to node n2")
		_, err := r.Locate(t.Context(), project, place)
		equal(r, errors.Is(err, ErrRetired), true)
		r.must(r.start(user(place, false), nil))
		equal(r, r.read(place), "missing")
		r.must(r.start(user(place, true), nil))
	}
}

// A plan lets Docker create most host paths, whether or not they have held data.
func TestARetiredHostPathStartsOnlyOnceItIsMadeByHand(t *testing.T) {
	r := newRig(t)
	folder, file := volume.AtHostPath(r.root+"/srv/db"), volume.AtHostPath(r.root+"/srv/app.db")
	for i, place := range []*tugv1.DataPlace{folder, file} {
		r.write(place, "old")
		equal(r, r.swap(retire(uint64(i+1), place)), "DONE+kept")
		r.follow(nil)
		r.restart()
		r.refused(r.start(user(place, false), nil), "moved to node n2", "to start afresh")
		r.refused(r.start(user(place, true), nil), "moved to node n2")
	}
	r.refused(r.start(user(volume.AtHostPath(r.live(folder)+"/inner"), false), nil), "moved to node n2")
	r.must(errors.Join(os.Mkdir(r.live(folder), 0o755), os.WriteFile(r.live(file), nil, 0o644)))
	for _, place := range []*tugv1.DataPlace{folder, file} {
		r.must(r.start(user(place, false), nil))
		r.write(place, "afresh")
		r.must(r.start(user(place, true), nil))
	}
}

func TestDataReturnsToWhereItsLinkLeads(t *testing.T) {
	r := newRig(t)
	linked, target := volume.AtHostPath(r.root+"/db"), r.root+"/disk/db"
	r.writeAt(target, linked, "old")
	r.must(os.Symlink("disk/db", r.root+"/db"))
	r.swap(retire(1, linked))
	r.stage(linked, "new", "new")
	equal(r, r.swap(take(2, linked, "new"))+" "+readAt(target), "DONE new")
}

func TestRetirementCoversWhatIsInside(t *testing.T) {
	r, everything, logs := newRig(t), volume.AtPath("."), volume.AtPath("logs")
	r.write(uploads, "old")
	r.swap(retire(1, everything))
	r.refused(r.start(user(uploads, true), nil), "n2")
	r.must(r.start(user(volume.AtPath("../beside"), true), nil))
	r.must(r.start(user(volume.AtPath("../../beside"), true), nil))

	r.stage(uploads, "new", "new")
	r.swap(take(2, uploads, "new"))
	r.must(r.start(user(uploads, true), nil))
	r.refused(r.start(user(logs, true), nil), "n2")
	r.refused(r.start(user(everything, true), nil), "n2")

	r.swap(retire(3, logs), take(4, everything, "k1"))
	r.must(r.start(user(logs, true), nil))
	equal(r, r.read(uploads), "old")
}

func TestAVolumeThatDockerKeepsHoldsNothing(t *testing.T) {
	r := newRig(t)
	r.docker.referenced = true
	r.stage(db, "new", "new")
	r.swap(take(1, db, "new"))
	r.swap(undo(take(1, db, "new")))
	r.follow(nil)
	r.tidy()
	r.refused(r.start(user(db, true), nil), "has held data and is missing")

	r.write(db, "put back by hand")
	r.must(r.start(user(db, true), nil))
	r.swap(retire(2, db))
	r.must(r.start(user(db, false), nil))
	equal(r, r.read(db), "empty")
}

func TestASealShutsOutEveryProject(t *testing.T) {
	r := newRig(t)
	seal := &tugv1.Seal{Id: "t", Places: []*tugv1.DataPlace{db, uploads}, Closed: true}
	lender := user(db, true)
	lender.Containers[0].Key = &tugv1.ContainerKey{Service: "db"}
	pass, err := r.Admit(t.Context(), lender, lender.Containers[0])
	r.must(err)
	lender.Data = &tugv1.DataPlan{Seal: seal}
	r.Follow(project, lender, true)
	quiet := func() bool {
		status, err := r.Survey(t.Context(), project, seal)
		r.must(err)
		return status.GetQuiet()
	}
	equal(r, quiet(), false)
	pass.End()
	equal(r, quiet(), true)

	other, otherPath, borrower := user(db, true), user(uploads, true), user(volume.AtVolume("own"), false)
	other.Project, otherPath.Project = "other", "other"
	borrower.Containers[0].Spec.VolumesFrom = []string{"service:db:ro"}
	for _, plan := range []*tugv1.NodePlan{other, borrower, user(volume.AtPath("."), true), user(volume.AtPath("uploads/a"), true)} {
		r.refused(r.start(plan, nil), "being moved or restored")
	}
	r.must(r.start(otherPath, nil))
	r.must(r.start(user(volume.AtPath("uploads2"), true), nil))
}

// Whatever is swapped, undone, killed and tidied, a copy that has been in use is never lost, and never exists twice.
func TestNoCopyThatWasInUseIsLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t)
		r.noExchange = rapid.Bool().Draw(t, "noExchange")
		place := rapid.SampledFrom([]*tugv1.DataPlace{
			db, volume.AtPath("a/b.db"), volume.AtHostPath(filepath.Join(r.root, "srv")),
		}).Draw(t, "place")
		r.write(place, "first")
		used, serial, last := []string{"first"}, uint64(0), (*tugv1.Swap)(nil)
		try := func(swap *tugv1.Swap) {
			last = swap
			if r.killAt(rapid.IntRange(1, 12).Draw(t, "kill"), func() { r.swap(swap) }) {
				r.restart()
			}
		}
		for range rapid.IntRange(1, 6).Draw(t, "steps") {
			serial++
			switch rapid.SampledFrom([]string{"take", "return", "retire", "undo", "start", "tidy"}).Draw(t, "step") {
			case "take":
				r.stage(place, fmt.Sprint("s", serial), fmt.Sprint("copy", serial))
				try(take(serial, place, fmt.Sprint("s", serial)))
			case "return":
				try(take(serial, place, fmt.Sprint("k", rapid.Uint64Range(0, serial-1).Draw(t, "kept"))))
			case "retire":
				try(retire(serial, place))
			case "undo":
				if last != nil {
					try(undo(last))
				}
			case "start":
				if r.start(user(place, true), nil) == nil {
					used = append(used, r.read(place))
				}
			case "tidy":
				r.tidy()
			}
			found := append(slices.Collect(maps.Values(r.spares())), r.read(place))
			for _, content := range used {
				if n := len(slices.DeleteFunc(slices.Clone(found), func(c string) bool { return c != content })); n != 1 {
					t.Fatalf("%q has been in use, and is there %d times among %q", content, n, found)
				}
			}
			if slices.Contains(used, "missing") || slices.Contains(used, "empty") {
				t.Fatalf("a container that expects data has started with none")
			}
		}
	})
}

func TestAContainerThatStaysIsSyncedAgainAfterASwap(t *testing.T) {
	r := newRig(t)
	r.ship("uploads", "app.conf")
	r.stage(uploads, "new", "new")
	r.swap(take(1, uploads, "new"))
	r.ship("uploads", "app.conf")
	equal(r, readAt(filepath.Join(r.live(uploads), "app.conf"))+" "+r.read(uploads), "app.conf new")
}
