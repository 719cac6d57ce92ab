package rsync

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) {
	settleMargin = 0
	os.Exit(m.Run())
}

// fataler is a *testing.T or a *rapid.T.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// need skips a test that cannot run here, except where the tests on real hosts must run.
func need(t *testing.T, ok bool, what string) {
	t.Helper()
	if !ok && os.Getenv("TUG_TEST_REQUIRE_DOCKER") != "" {
		t.Fatal("this test needs " + what)
	} else if !ok {
		t.Skip("this test needs " + what)
	}
}

func needProgram(t *testing.T, name string) {
	t.Helper()
	_, err := exec.LookPath(name)
	need(t, err == nil, name)
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// mountFresh returns an empty directory on a filesystem of its own, so that a syncfs has little to flush.
func mountFresh(t *testing.T, kind string) string {
	t.Helper()
	need(t, os.Geteuid() == 0, "root")
	needProgram(t, "rsync")
	dir := t.TempDir()
	if kind == "tmpfs" {
		shell(t, dir, "mkdir fs; mount -t tmpfs tmpfs fs")
	} else {
		needProgram(t, "mkfs."+kind)
		shell(t, dir, "mkdir fs; truncate -s 400M image; mkfs."+kind+" -q image; mount -o loop image fs")
	}
	t.Cleanup(func() { must(t, unix.Unmount(filepath.Join(dir, "fs"), unix.MNT_DETACH)) })
	return filepath.Join(dir, "fs")
}

// tick waits until the coarse clock of ctimes has passed the present, as settleMargin otherwise ensures.
func tick() {
	var coarse unix.Timespec
	for now := time.Now().UnixNano(); coarse.Nano() <= now; time.Sleep(time.Millisecond) {
		_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse)
	}
}

// servedBy returns streams to a tree, and adds the bytes of its replies to sent.
func servedBy(tree Tree, sent *atomic.Int64) Dial {
	return func(ctx context.Context, requests io.Reader) (io.ReadCloser, error) {
		replies, out := io.Pipe()
		go func() { out.CloseWithError(tree.Serve(ctx, requests, countingWriter{out, sent})) }()
		return replies, nil
	}
}

type countingWriter struct {
	io.Writer
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.Writer.Write(p)
}

// bothWays runs a test for a local copy and for one over streams, with an empty source on ext4.
func bothWays(t *testing.T, test func(t *testing.T, src, dst string, c *Copy)) {
	t.Helper()
	for _, way := range []string{"local", "remote"} {
		t.Run(way, func(t *testing.T) {
			dir := mountFresh(t, "ext4")
			src, dst := filepath.Join(dir, "src: *"), filepath.Join(dir, "dst: *")
			must(t, os.Mkdir(src, 0o755))
			c := NewLocal(src, dst, nil)
			if way == "remote" {
				c = NewRemote(servedBy(Tree{Path: src}, new(atomic.Int64)), dst)
			}
			test(t, src, dst, c)
		})
	}
}

func pass(t fataler, c *Copy) Stats {
	t.Helper()
	tick()
	stats, err := c.Pass(context.Background())
	must(t, err)
	tick()
	return stats
}

// finish makes the last pass, and compares the trees by means of its own.
func finish(t fataler, c *Copy, src, dst string) Stats {
	t.Helper()
	stats, err := c.Last(context.Background())
	must(t, err)
	if diff := cmp.Diff(describeTree(t, src), describeTree(t, dst)); diff != "" {
		t.Fatalf("the copy differs (-source +copy):\n%s", diff)
	}
	return stats
}

func describeTree(t fataler, root string) map[string]string {
	t.Helper()
	all, firstNames := map[string]string{}, map[uint64]string{}
	buffer := make([]byte, 1<<16)
	must(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		must(t, err)
		var stat unix.Stat_t
		must(t, unix.Lstat(path, &stat))
		name := strings.TrimPrefix(path, root)
		if _, seen := firstNames[stat.Ino]; !seen {
			firstNames[stat.Ino] = name
		}
		target, _ := os.Readlink(path)
		text := fmt.Sprintf("%o %d:%d %v dev=%d ->%q =%q", stat.Mode, stat.Uid, stat.Gid, stat.Mtim, stat.Rdev, target,
			firstNames[stat.Ino])
		if d.Type().IsRegular() {
			data, err := os.ReadFile(path)
			must(t, err)
			text += fmt.Sprintf(" %d bytes %.8x", len(data), sha256.Sum256(data))
		}
		n, err := unix.Llistxattr(path, buffer)
		must(t, err)
		for _, key := range slices.Sorted(strings.SplitSeq(string(buffer[:n]), "\x00")) {
			if n, err := unix.Lgetxattr(path, key, buffer); err == nil {
				text += fmt.Sprintf(" %s=%x", key, buffer[:n])
			}
		}
		all[name] = text
		return nil
	}))
	return all
}

func allocated(t *testing.T, path string) int64 {
	t.Helper()
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	return stat.Blocks * 512
}

func mapFile(t fataler, path string) []byte {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	info, err := file.Stat()
	must(t, err)
	memory, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	return memory
}
