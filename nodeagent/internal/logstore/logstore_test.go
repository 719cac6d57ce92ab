package logstore

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

var shop, blog = &tugv1.LogOwner{Project: "shop", ProjectId: "1"}, &tugv1.LogOwner{Project: "blog"}

// A rig is a running store on a disk of 50 MiB, of which the logs may so have 1 MiB.
type rig struct {
	*testing.T
	*Store
	// others is what other programs take of the disk.
	others atomic.Int64
}

func withRig(t *testing.T, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, Store: Open(filepath.Join(t.TempDir(), "logs"), slog.New(slog.DiscardHandler))}
		r.measure = func(string) *tugv1.Disk {
			size, _ := r.onDisk()
			return &tugv1.Disk{Size: 50 << 20, Free: uint64(max(50<<20-r.others.Load()-size, 0))}
		}
		go r.Store.Run(t.Context())
		synctest.Wait()
		test(r)
	})
}

func (r *rig) onDisk() (size int64, names int) {
	_ = filepath.WalkDir(r.dir, func(_ string, d fs.DirEntry, err error) error {
		if names++; err == nil && !d.IsDir() {
			if info, err := d.Info(); err == nil {
				size += onDisk(info.Size())
			}
		}
		return nil
	})
	return size, names
}

// docker gives the tail of some lines, and takes a time for each.
func docker(lines []*tugv1.LogLine, each time.Duration) Source {
	return func(ctx context.Context, options *tugv1.LogsOptions, emit func(*tugv1.LogLine) error) error {
		for _, line := range lines[max(len(lines)-int(options.GetTail()), 0):] {
			if time.Sleep(each); ctx.Err() != nil {
				return ctx.Err()
			}
			if err := emit(line); err != nil {
				return err
			}
		}
		return nil
	}
}

// noise returns lines that cannot be packed, a second apart.
func noise(count, size int) (lines []*tugv1.LogLine) {
	random := rand.NewChaCha8([32]byte{})
	for i := range count {
		line := &tugv1.LogLine{Time: timestamppb.New(time.Unix(int64(i+1), 7)), Text: make([]byte, size), Stderr: i%2 == 1}
		_, _ = random.Read(line.Text)
		lines = append(lines, line)
	}
	return lines
}

// keep takes a container as SERVICE/ID, which has failed if the ID says so.
func (r *rig) keep(owner *tugv1.LogOwner, container string, read Source) {
	service, id, _ := strings.Cut(container, "/")
	about := &tugv1.ContainerLog{Id: id, Key: &tugv1.ContainerKey{Service: service}, Failed: strings.HasPrefix(id, "crashed")}
	r.Keep(r.Context(), owner, about, read, time.Second)
	synctest.Wait()
}

// list returns the containers' IDs, and then "-SERVICE" for each that has lost logs.
func (r *rig) list(owner *tugv1.LogOwner) (names []string) {
	logs, dropped, err := r.List(&tugv1.ListLogsOrder{Owner: owner})
	if err != nil {
		r.Fatal(err)
	}
	for _, log := range logs {
		names = append(names, log.Id)
	}
	for service := range dropped {
		names = append(names, "-"+service)
	}
	return names
}

func (r *rig) wantList(owner *tugv1.LogOwner, want string) {
	r.Helper()
	if got := strings.Join(r.list(owner), " "); got != want {
		r.Errorf("%s has %q, want %q", owner.Project, got, want)
	}
}

func (r *rig) read(id string, options *tugv1.LogsOptions) (about *tugv1.ContainerLog, lines []*tugv1.LogLine) {
	r.Helper()
	log, err := r.Open(shop, "web", id)
	if log == nil {
		r.Fatalf("%s has no log (%v)", id, err)
	}
	defer log.Close()
	if err := Select(r.Context(), log.Read, options, func(l *tugv1.LogLine) error { lines = append(lines, l); return nil }); err != nil {
		r.Fatal(err)
	}
	return log.About, lines
}

func (r *rig) wantLines(got, want []*tugv1.LogLine) {
	r.Helper()
	if !slices.EqualFunc(got, want, func(a, b *tugv1.LogLine) bool { return proto.Equal(a, b) }) {
		r.Errorf("got %d lines that are not the %d that were wanted", len(got), len(want))
	}
}

func TestALogComesBackAsWrittenHoweverOftenItIsKept(t *testing.T) {
	withRig(t, func(r *rig) {
		lines := slices.Concat(noise(3, 16<<10), noise(5000, 0), noise(10, 100))
		r.keep(shop, "web/a", docker(lines[:10], 0))
		r.keep(shop, "web/a", docker(lines, 0))
		r.keep(shop, "web/silent", docker(nil, 0))
		r.wantList(shop, "a")
		r.wantList(&tugv1.LogOwner{Project: "shop", ProjectId: "2"}, "")
		about, got := r.read("a", nil)
		if r.wantLines(got, lines); about.DroppedBefore != nil {
			r.Error("a whole log is said to be cut")
		}
	})
}

func TestATailCountsTheLinesThatTheOtherOptionsLeave(t *testing.T) {
	withRig(t, func(r *rig) {
		lines := noise(10, 0)
		for i, line := range lines {
			line.Text = []byte([]string{"ok", "an Error"}[i%2])
		}
		r.keep(shop, "web/a", docker(lines, 0))
		_, got := r.read("a", &tugv1.LogsOptions{Until: lines[7].Time, Search: "ERROR", Tail: new(uint32(2))})
		r.wantLines(got, []*tugv1.LogLine{lines[5], lines[7]})
		_, got = r.read("a", &tugv1.LogsOptions{Since: lines[8].Time, Tail: new(uint32(5))})
		r.wantLines(got, lines[8:])
	})
}

func TestAHugeLogKeepsItsEndInTime(t *testing.T) {
	withRig(t, func(r *rig) {
		for id, c := range map[string]struct {
			lines []*tugv1.LogLine
			each  time.Duration
			least int
		}{
			"slow":  {noise(20_000, 0), 100 * time.Microsecond, 2 * leastLines},
			"large": {noise(3000, 1000), 0, 100},
		} {
			began := time.Now()
			r.keep(shop, "web/"+id, docker(c.lines, c.each))
			about, got := r.read(id, nil)
			if took := time.Since(began); took > time.Second || len(got) < c.least || len(got) == len(c.lines) {
				r.Fatalf("%s: kept %d lines in %v", id, len(got), took)
			}
			if r.wantLines(got, c.lines[len(c.lines)-len(got):]); !proto.Equal(about.DroppedBefore, got[0].Time) {
				r.Errorf("%s is said to begin at %v", id, about.DroppedBefore)
			}
		}
	})
}

func TestAnInterruptedCopyLeavesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx, stop := context.WithCancel(r.Context())
		about := &tugv1.ContainerLog{Id: "a", Key: &tugv1.ContainerKey{Service: "web"}}
		r.Keep(ctx, shop, about, func(_ context.Context, _ *tugv1.LogsOptions, emit func(*tugv1.LogLine) error) error {
			for _, line := range noise(100, 1000) {
				_ = emit(line)
			}
			// The next agent starts, as after a kill at this point.
			if Open(r.dir, r.log); r.list(shop) != nil {
				r.Error("half a log is listed")
			}
			if size, _ := r.onDisk(); size > 0 {
				r.Errorf("%d bytes are left", size)
			}
			stop()
			return ctx.Err()
		}, time.Second)
		r.wantList(shop, "")
	})
}

func TestADamagedLogCountsAsDropped(t *testing.T) {
	withRig(t, func(r *rig) {
		r.keep(shop, "web/a", docker(noise(1, 1), 0))
		path := filepath.Join(r.serviceFolder(shop, "web"), "a")
		if err := os.WriteFile(path, make([]byte, 100), 0o600); err != nil {
			r.Fatal(err)
		}
		r.wantList(shop, "-web")
	})
}

func TestNoiseSparesQuietLogsAndCrashes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.keep(blog, "web/quiet", docker(noise(10, 100), 0))
		r.keep(shop, "db/calm", docker(noise(10, 100), 0))
		r.keep(shop, "web/crashed", docker(noise(100, 1000), 0))
		for i := range 40 {
			time.Sleep(time.Minute)
			r.keep(shop, fmt.Sprint("web/", i), docker(noise(100, 1000), 0))
			if size, _ := r.onDisk(); size > 1<<20 {
				r.Fatalf("the logs take %d bytes", size)
			}
		}
		r.wantList(blog, "quiet")
		got := r.list(shop)
		if !slices.Equal(got[:2], []string{"calm", "crashed"}) || !slices.Equal(got[len(got)-2:], []string{"39", "-web"}) {
			r.Errorf("shop has %q", got)
		}
	})
}

func TestLogsGiveWayOnAFullDisk(t *testing.T) {
	withRig(t, func(r *rig) {
		r.keep(shop, "web/a", docker(noise(100, 1000), 0))
		r.others.Store(49 << 20)
		time.Sleep(lookEvery + time.Second)
		r.wantList(shop, "-web")
		r.keep(blog, "db/b", docker(noise(1, 1), 0))
		r.wantList(blog, "-db")
		if size, _ := r.onDisk(); size > 0 {
			r.Errorf("the logs still take %d bytes", size)
		}
		r.others.Store(0)
		r.keep(blog, "db/c", docker(noise(1, 1), 0))
		r.wantList(blog, "c -db")
	})
}

func TestADiskThatCannotBeMeasuredKeepsItsLogs(t *testing.T) {
	withRig(t, func(r *rig) {
		r.keep(shop, "web/a", docker(noise(1, 1), 0))
		r.measure = func(string) *tugv1.Disk { return &tugv1.Disk{Problem: "input/output error"} }
		r.keep(shop, "web/b", docker(noise(1, 1), 0))
		r.wantList(shop, "a b")
	})
}

func TestADeletedProjectKeepsNoMore(t *testing.T) {
	withRig(t, func(r *rig) {
		r.keep(blog, "web/other", docker(noise(1, 1), 0))
		r.keep(shop, "web/a", docker(noise(1, 1), 0))
		if err := r.Delete(shop); err != nil {
			r.Fatal(err)
		}
		r.keep(shop, "web/late", docker(noise(1, 1), 0))
		r.wantList(shop, "")
		r.wantList(blog, "other")
		r.ForgetDeletions()
		r.keep(shop, "web/restored", docker(noise(1, 1), 0))
		r.wantList(shop, "restored")
	})
}

func TestTheFolderStopsGrowingOverAYear(t *testing.T) {
	withRig(t, func(r *rig) {
		r.measure = func(string) *tugv1.Disk { return &tugv1.Disk{Size: 1 << 40, Free: 1 << 39} }
		const day = 24 * time.Hour
		for i := range 365 {
			r.keep(shop, fmt.Sprint("web/", i), docker(noise(10, 100), 0))
			r.keep(&tugv1.LogOwner{Project: fmt.Sprint("shop-pr-", i)}, "web/a", docker(noise(10, 100), 0))
			time.Sleep(day - time.Minute)
			size, names := r.onDisk()
			if got := len(r.list(shop)); got != min(i+1, 7) || size > 16*4096 || names > 36 {
				r.Fatalf("on day %d shop has %d logs, and the folder %d bytes in %d names", i, got, size, names)
			}
			time.Sleep(time.Minute)
		}
		time.Sleep(7 * day)
		if size, names := r.onDisk(); size > 0 || names > 2 {
			r.Errorf("a week later, %d bytes in %d names are left", size, names)
		}
	})
}
