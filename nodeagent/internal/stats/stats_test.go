package stats

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/journal"
	"github.com/tugctl/tug/nodeagent/internal/meter"
	"github.com/tugctl/tug/nodeagent/internal/treesize"
)

// A node has one container of shop's web, which uses half a core from each start.
type node struct {
	mu            sync.Mutex
	projectID     string
	started       time.Time
	hangs, hidden bool
}

func (n *node) change(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

func (n *node) ListRunning(ctx context.Context) ([]engine.Running, error) {
	if n.hangs {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return []engine.Running{{ID: "a", Project: "shop", Key: model.Key{Service: "web", Slot: 1}}}, nil
}

func (n *node) RunOf(context.Context, string) (r engine.Run, _ error) {
	n.change(func() { r = engine.Run{Pid: 1, StartedAt: n.started} })
	return r, nil
}

type process struct {
	node    *node
	started time.Time
}

func (p process) HasEnded() (ended bool) {
	p.node.change(func() { ended = !p.node.started.Equal(p.started) })
	return ended
}

func (p process) Read() (meter.Reading, error) {
	return meter.Reading{At: time.Now(), CPU: time.Since(p.started) / 2, Memory: 100}, nil
}

func (n *node) sampler() *sampler {
	s := newSampler(n)
	s.readMachine = func() (meter.Reading, int, error) { return meter.Reading{At: time.Now(), Memory: 1000}, 2, nil }
	s.open = func(_ string, r engine.Run) (reader, error) {
		if n.hidden {
			return nil, meter.ErrNoProcess
		}
		return process{n, r.StartedAt}, nil
	}
	return s
}

// record keeps a history until stop is called.
func (n *node) record(t *testing.T, dir string) (h *history, stop func()) {
	h = &history{store: storeIn(dir), sample: n.sampler().sample, log: slog.New(slog.DiscardHandler)}
	h.plans = func() (plans []*tugv1.NodePlan) {
		n.change(func() { plans = []*tugv1.NodePlan{{Project: "shop", ProjectId: n.projectID}} })
		return plans
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { h.run(ctx, func() {}) })
	return h, func() { cancel(); running.Wait() }
}

func cpuOf(t *testing.T, h *history, projectID string) (cpu []float32) {
	t.Helper()
	order := &tugv1.StatsOrder{Since: &timestamppb.Timestamp{}, Projects: []*tugv1.StatsProject{{Name: "shop", Id: projectID}}}
	_ = h.send(order, func(part *tugv1.SendStatsRequest) error {
		for _, m := range part.Minutes {
			cpu = append(cpu, m.Services["web"].GetCpu())
		}
		if part.Problem != "" {
			t.Error(part.Problem)
		}
		return nil
	})
	return cpu
}

func TestHistoryOutlivesAgentsAndContainersButNotItsProject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, dir := &node{projectID: "old", started: time.Now().Add(-time.Hour)}, t.TempDir()
		_, stop := n.record(t, dir)
		time.Sleep(90 * time.Second)
		n.change(func() { n.started = time.Now() })
		time.Sleep(time.Minute)
		stop()
		h, stop := n.record(t, dir)
		time.Sleep(time.Minute)
		n.change(func() { n.projectID = "new" })
		time.Sleep(time.Minute)
		stop()
		// In the second minute, only the half after the restart is seen.
		if got := cpuOf(t, h, "old"); !slices.Equal(got, []float32{0.5, 0.25, 0.5}) {
			t.Errorf("the old project has %v", got)
		}
		if got := cpuOf(t, h, "new"); len(got) != 1 {
			t.Errorf("the new project has %v", got)
		}
	})
}

// The agent runs for five minutes of each day, with a new project each week. That leaves as many files as a whole day would.
func TestAYearOfHistoryStopsGrowing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, dir, firstMonth := &node{started: time.Now()}, t.TempDir(), 0
		for day := range 365 {
			n.projectID = fmt.Sprint(day / 7)
			h, stop := n.record(t, dir)
			time.Sleep(5*time.Minute + time.Second)
			stop()
			if got := cpuOf(t, h, n.projectID); len(got) != 5 {
				t.Fatalf("day %d has %v", day, got)
			}
			if entries, _ := sizeOf(dir); day < 30 {
				firstMonth = max(firstMonth, entries)
			} else if entries > firstMonth {
				t.Fatalf("day %d has %d files and folders, and the first month at most %d", day, entries, firstMonth)
			}
			time.Sleep(24*time.Hour - 5*time.Minute - time.Second)
		}
	})
}

func TestAnAgentThatNeverStopsKeepsADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, dir := &node{started: time.Now()}, t.TempDir()
		h, stop := n.record(t, dir)
		defer stop()
		time.Sleep(47*time.Hour + 30*time.Second)
		_, before := sizeOf(dir)
		time.Sleep(24 * time.Hour)
		if _, after := sizeOf(dir); after > before+before/20 {
			t.Errorf("the folder has grown from %d bytes to %d", before, after)
		}
		if got := len(cpuOf(t, h, "")); got != 1440 {
			t.Errorf("a day has %d minutes", got)
		}
	})
}

func sizeOf(dir string) (entries int, bytes int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(path); err == nil {
			entries, bytes = entries+1, bytes+info.Size()
		}
		return nil
	})
	return entries, bytes
}

func TestDamagedAndRepeatedMinutesAreSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &history{store: storeIn(t.TempDir())}
		writer := journal.NewWriter(h.store)
		for _, line := range []string{"not base64", "////", "", ""} {
			writer.Open(journal.ProjectLog("shop", "")).Add([]byte(line))
		}
		writer.Close()
		if got := cpuOf(t, h, ""); len(got) != 1 {
			t.Errorf("got %v", got)
		}
	})
}

func TestLiveFiguresNeedNoAnswerFromDocker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{started: time.Now().Add(-time.Hour)}
		l := &live{sample: n.sampler().sample}
		_, first := l.interval(t.Context())
		if _, again := l.interval(t.Context()); again != first {
			t.Error("a second watcher has taken a sample of its own")
		}
		n.hangs = true
		time.Sleep(time.Minute)
		began := time.Now()
		before, now := l.interval(t.Context())
		if replicas := now.replicasSince(before); len(replicas) != 1 || replicas[0].Usage.Cpu != 0.5 {
			t.Errorf("got %v", replicas)
		}
		if !errors.Is(now.problem, errSlowDocker) || time.Since(began) > 1500*time.Millisecond {
			t.Errorf("after %v, the problem is %v", time.Since(began), now.problem)
		}
	})
}

func TestHiddenProcessesAreNoIdleOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := (&node{hidden: true}).sampler()
		early := s.sample(t.Context(), time.Second)
		time.Sleep(hiddenAfter)
		if late := s.sample(t.Context(), time.Second); early.problem != nil || !errors.Is(late.problem, errHidden) {
			t.Errorf("the problem is %v, and then %v", early.problem, late.problem)
		}
	})
}

func TestARouteGainsOnlyWhatIsNew(t *testing.T) {
	const silent = -1
	var total int
	routes := &traffic{ask: func() (*tugv1.IngressCounts, error) {
		if total == silent {
			return nil, os.ErrDeadlineExceeded
		}
		route := &tugv1.RouteCounts{Host: "shop.test", Requests: []uint64{0, uint64(total - 1), 0, 0, 1}, Errors: 1}
		return &tugv1.IngressCounts{Projects: []*tugv1.ProjectCounts{{Project: "shop", Routes: []*tugv1.RouteCounts{route}}}}, nil
	}}
	var got []uint64
	for _, total = range []int{silent, 1000, 1010, 1010, silent, 1030, 5} {
		for _, r := range routes.gained()["shop"] {
			got = append(got, r.Requests, r.Errors)
		}
	}
	if want := []uint64{10, 0, 20, 0, 5, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheFirstRequestsOfANewIngressCount(t *testing.T) {
	routes := &traffic{ask: access.Reader{Dir: t.TempDir()}.Counts}
	routes.gained()
	routes.ask = func() (*tugv1.IngressCounts, error) {
		route := &tugv1.RouteCounts{Requests: []uint64{0, 3}}
		return &tugv1.IngressCounts{Projects: []*tugv1.ProjectCounts{{Project: "shop", Routes: []*tugv1.RouteCounts{route}}}}, nil
	}
	if got := routes.gained()["shop"]; len(got) != 1 || got[0].Requests != 3 {
		t.Errorf("got %v", got)
	}
}

func TestACostlyVolumeIsMeasuredRarelyAndNeverWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var walks atomic.Int32
		s := newSizes(func(context.Context, place) (treesize.Size, error) {
			walks.Add(1)
			time.Sleep(5 * walkLimit)
			return treesize.Size{Bytes: 7, Partial: true, Work: walkLimit}, nil
		})
		go s.run(t.Context())
		places := []place{{project: "shop", path: "uploads"}}
		if v := s.get(places, watchedAge)[0]; v.MeasuredAt != nil || v.Name != "./uploads" {
			t.Errorf("at first it is %v", v)
		}
		for range 3600 {
			time.Sleep(time.Second)
			s.get(places, watchedAge)
		}
		if v := s.get(places, watchedAge)[0]; v.Size != 7 || !v.Partial || walks.Load() != 1 {
			t.Errorf("after an hour and %d walks it is %v", walks.Load(), v)
		}
	})
}
