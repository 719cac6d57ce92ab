package rsync

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// netRaw is cap_net_raw=ep, as setfattr takes it.
const netRaw = "0x0100000200200000000000000000000000000000"

func TestMetadataSurvivesEveryPass(t *testing.T) {
	needProgram(t, "setfattr")
	needProgram(t, "setfacl")
	bothWays(t, func(t *testing.T, src, dst string, c *Copy) {
		shell(t, src, `
			mkdir -p d/e empty; echo a > d/a; ln d/a d/e/b; ln d/a parted; ln -s /nowhere link; ln link link2; mkfifo fifo
			mknod null c 1 3; echo ping > ping; echo suid > suid; echo gone > d/gone; echo same > one; cp -p one two
			chown -h 1234:4321 . d/a link ping suid; chmod 4750 suid; chmod 1700 .
			setfattr -n security.capability -v `+netRaw+` ping
			setfattr -n user.a -v 1 d/a d; setfattr -n user.rsync.%stat -v x suid; setfattr -h -n trusted.t -v 1 link
			setfacl -m u:77:rw d/a; setfacl -d -m g:88:rx d; touch -h -d '2001-02-03 04:05:06.789' link d empty`)
		pass(t, c)
		finish(t, c, src, dst)
		pass(t, c)
		shell(t, src, `
			cp -a parted new; mv new parted; ln -f one two; rm d/gone null link2; mknod null c 1 5; rmdir empty; echo > empty
			chown 5:6 ping suid; setfattr -n security.capability -v `+netRaw+` ping; chmod 4750 suid
			setfattr -x user.a d/a; setfattr -n user.b -v 2 d; setfacl -b d/a; setfacl -k d; setfacl -m u:9:r fifo
			echo more >> d/a; ln -sfn elsewhere link; touch -d '1969-02-03 04:05:06.5' one`)
		finish(t, c, src, dst)
	})
}

func TestHolesSurviveEveryPass(t *testing.T) {
	bothWays(t, func(t *testing.T, src, dst string, c *Copy) {
		check := func() {
			t.Helper()
			finish(t, c, src, dst)
			for _, name := range []string{"sparse", "full"} {
				want, got := allocated(t, filepath.Join(src, name)), allocated(t, filepath.Join(dst, name))
				if got > want+64<<10 {
					t.Errorf("%s takes %d bytes, and its copy %d", name, want, got)
				}
			}
		}
		const write = "dd if=/dev/urandom of=sparse bs=64k count=8 conv=notrunc seek="
		shell(t, src, "truncate -s 16M sparse; head -c 4M /dev/urandom > full; "+write+"10")
		pass(t, c)
		check()
		shell(t, src, write+"100; truncate -s 24M sparse; fallocate -p -o 640k -l 256k sparse; fallocate -p -o 1M -l 2M full")
		check()
	})
}

func TestOddNames(t *testing.T) {
	bothWays(t, func(t *testing.T, src, dst string, c *Copy) {
		names := []string{"#a", ";b", "-c", " d ", "e\nf", "\xff\xfe", "g\\h", "*", "[", "i:j", "...", "$(k)", "'\"", "l\r"}
		for _, name := range append(names, strings.Repeat("n", 255)) {
			must(t, os.Mkdir(filepath.Join(src, name), 0o755))
			must(t, os.WriteFile(filepath.Join(src, name, name), []byte(name), 0o644))
		}
		pass(t, c)
		if stats := finish(t, c, src, dst); stats.Copied != 0 {
			t.Errorf("the last pass copied %d bytes again", stats.Copied)
		}
	})
}

func TestSourceIsOneFile(t *testing.T) {
	bothWays(t, func(t *testing.T, src, dst string, c *Copy) {
		must(t, errors.Join(os.Remove(src), os.WriteFile(src, []byte("one"), 0o640), os.Mkdir(dst, 0o700)))
		pass(t, c)
		must(t, errors.Join(os.WriteFile(src, []byte("two"), 0), os.Chown(src, 7, 8)))
		finish(t, c, src, dst)
	})
}

func TestWritesThroughMmap(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "tmpfs"} {
		t.Run(kind, func(t *testing.T) {
			dir := mountFresh(t, kind)
			src, dst := filepath.Join(dir, "src"), filepath.Join(dir, "dst")
			shell(t, dir, "mkdir src; head -c 64k /dev/urandom > src/mapped; head -c 1M /dev/urandom > src/cold")
			memory := mapFile(t, filepath.Join(src, "mapped"))
			defer func() { must(t, unix.Munmap(memory)) }()
			memory[0]++
			tick()
			before := describeStamp(t, filepath.Join(src, "mapped"))
			if memory[0]++; describeStamp(t, filepath.Join(src, "mapped")) != before {
				t.Log("a write to a dirty page changed the ctime, so this run does not show the need for syncfs")
			}
			c := NewLocal(src, dst, nil)
			pass(t, c)
			memory[0]++
			stats := finish(t, c, src, dst)
			if skipped := stats.Copied < 1<<20; skipped != (kind != "tmpfs") {
				t.Errorf("the last pass compared %d bytes", stats.Copied)
			}
			// The page is dirtied during a pass, and is then written again with no trace.
			c.from = meddler{source: c.from, beforeSend: func() { memory[0]++ }}
			pass(t, c)
			memory[0]++
			finish(t, c, src, dst)
		})
	}
}

func describeStamp(t *testing.T, path string) stamp {
	t.Helper()
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	return stampOf(&stat)
}

// meddler changes the source between a pass's listing and its run of rsync.
type meddler struct {
	source
	beforeSend, afterSend func()
}

func (m meddler) send(ctx context.Context, b batch, dst string) error {
	if slices.Contains(b.Paths, top) { // That run has no files, and goes on beside the other.
		return m.source.send(ctx, b, dst)
	}
	m.beforeSend()
	if m.afterSend != nil {
		defer m.afterSend()
	}
	return m.source.send(ctx, b, dst)
}

func TestLookalikesThatSwapPlaces(t *testing.T) {
	bothWays(t, func(t *testing.T, src, dst string, c *Copy) {
		shell(t, src, "mkdir a b; echo 1 > a/f; echo 2 > b/f; echo 3 > x; echo 4 > y; touch -d 2020-01-01 a/f b/f x y")
		swap := func() { shell(t, src, "mv a t; mv b a; mv t b") }
		plain := c.from
		c.from = meddler{source: plain, beforeSend: swap, afterSend: swap}
		pass(t, c)
		c.from = plain
		finish(t, c, src, dst)

		pass(t, c)
		swap()
		shell(t, src, "mv x t; mv y x; mv t y")
		finish(t, c, src, dst)
	})
}

func TestNoLinkLeadsOutside(t *testing.T) {
	bothWays(t, func(t *testing.T, src, dst string, c *Copy) {
		outside := filepath.Join(src, "..", "outside")
		shell(t, src, "mkdir d ../outside; echo inside > d/f; echo outside > ../outside/f")
		untouched := describeTree(t, outside)
		plain := c.from
		c.from = meddler{source: plain, beforeSend: func() { shell(t, src, "rm -r d; ln -s ../outside d") }}
		pass(t, c)
		if data, _ := os.ReadFile(filepath.Join(dst, "d", "f")); len(data) > 0 && !isLink(filepath.Join(dst, "d")) {
			t.Errorf("the pass copied %q", data)
		}
		c.from = plain
		finish(t, c, src, dst)
		shell(t, src, "rm d; mkdir d; echo back > d/f")
		finish(t, c, src, dst)
		if !maps.Equal(untouched, describeTree(t, outside)) {
			t.Error("a pass wrote outside the copy")
		}
	})
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// The kernel's guard is for versions of rsync that have none, so another program stands in.
func TestConfinedProcessFollowsNoLinkAndCannotWrite(t *testing.T) {
	dir := mountFresh(t, "tmpfs")
	shell(t, dir, "mkdir src; echo 1 > outside; echo 2 > src/f; ln -s ../outside src/link")
	for script, works := range map[string]bool{"cat src/f": true, "cat src/link": false, "echo > src/f": false} {
		p := newProcess(t.Context(), "-c", script)
		p.Path, p.Args[0], p.Dir, p.reads = "/bin/sh", "sh", dir, filepath.Join(dir, "src")
		if err := p.run(t.Context()); (err == nil) != works {
			t.Errorf("%s: got %v", script, err)
		}
	}
	shell(t, dir, "cat src/link; echo > src/f")
}

func TestLastPassRefusesAWriter(t *testing.T) {
	bothWays(t, func(t *testing.T, src, _ string, c *Copy) {
		shell(t, src, "echo 1 > f")
		tick()
		c.from = meddler{source: c.from, beforeSend: func() {}, afterSend: func() { shell(t, src, "echo 2 > f") }}
		if _, err := c.Last(t.Context()); !errors.Is(err, ErrChanged) {
			t.Errorf("got %v", err)
		}
	})
}

func TestLastPassChecksTheCopy(t *testing.T) {
	bothWays(t, func(t *testing.T, src, dst string, c *Copy) {
		shell(t, src, "echo 1 > f")
		c.from = meddler{source: c.from, beforeSend: func() {}, afterSend: func() { shell(t, dst, "chown 9 f") }}
		if _, err := c.Last(t.Context()); err == nil || !strings.Contains(err.Error(), `"f" differs in its owner`) {
			t.Errorf("got %v", err)
		}
	})
}

func TestFullDiskIsAnError(t *testing.T) {
	bothWays(t, func(t *testing.T, src, dst string, c *Copy) {
		shell(t, src, "head -c 8M /dev/urandom > f")
		must(t, errors.Join(os.Mkdir(dst, 0o700), unix.Mount("tmpfs", dst, "tmpfs", 0, "size=1m")))
		if _, err := c.Pass(t.Context()); err == nil || !strings.Contains(err.Error(), "No space left") {
			t.Errorf("got %v", err)
		}
	})
}

func TestCancelledPassResumes(t *testing.T) {
	dir := mountFresh(t, "ext4")
	src, dst := filepath.Join(dir, "src"), filepath.Join(dir, "dst")
	shell(t, dir, "mkdir src; head -c 16M /dev/urandom > src/f; truncate -s 64M src/holes")
	var sent atomic.Int64
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	dial := servedBy(Tree{Path: src}, &sent)
	cut := func(ctx context.Context, requests io.Reader) (io.ReadCloser, error) {
		replies, err := dial(ctx, requests)
		return cutter{replies, func() {
			if sent.Load() > 12<<20 {
				cancel()
			}
		}}, err
	}
	if _, err := NewRemote(cut, dst).Pass(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	finish(t, NewRemote(dial, dst), src, dst)
	if sent.Load() > 20<<20 {
		t.Errorf("%d bytes were sent for 16 MiB of data", sent.Load())
	}
}

type cutter struct {
	io.ReadCloser
	onRead func()
}

func (c cutter) Read(p []byte) (int, error) {
	c.onRead()
	return c.ReadCloser.Read(p)
}

func TestRsyncDiesWithItsAgent(t *testing.T) {
	if dir := os.Getenv("TUG_TEST_RECEIVE_INTO"); dir != "" {
		p := newProcess(t.Context(), "--server", ".", dir)
		p.Stdin, p.Stdout = os.Stdin, os.Stdout
		t.Fatal(p.run(t.Context()))
	}
	needProgram(t, "rsync")
	// Its input stays open, so nothing else would end it.
	input, held, err := os.Pipe()
	must(t, err)
	defer held.Close()
	defer input.Close()
	agent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	agent.Env, agent.Stdin = append(os.Environ(), "TUG_TEST_RECEIVE_INTO="+t.TempDir()), input
	output, err := agent.StdoutPipe()
	must(t, errors.Join(err, agent.Start()))
	_, err = io.ReadFull(output, make([]byte, 4)) // Its protocol's version.
	must(t, errors.Join(err, agent.Process.Kill(), output.(*os.File).SetReadDeadline(time.Now().Add(30*time.Second))))
	_, err = io.Copy(io.Discard, output)
	_ = agent.Wait()
	must(t, err)
}

func TestExclude(t *testing.T) {
	dir := mountFresh(t, "tmpfs")
	shell(t, dir, `mkdir -p src/cache src/d/cache src/d/top src/logs/old; cd src
		touch cache/f a.tmp d/b.tmp d/top/f top logs/old/f d/logs d/keep; mkdir e; touch e/cache`)
	src, dst := filepath.Join(dir, "src"), filepath.Join(dir, "dst")
	exclude := []string{"cache/", "*.tmp", "/top", "logs/**"}
	_, err := NewLocal(src, dst, exclude).Last(t.Context())
	must(t, err)
	want := []string{"", "/d", "/d/keep", "/d/logs", "/d/top", "/d/top/f", "/e", "/e/cache", "/logs"}
	if got := slices.Sorted(maps.Keys(describeTree(t, dst))); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if size, err := Measure(t.Context(), src, exclude); err != nil || size.Files != uint64(len(want)) {
		t.Errorf("got %v, %v", size, err)
	}
}

func TestPathsFromTheOtherEndStayInside(t *testing.T) {
	dial := servedBy(Tree{Path: t.TempDir()}, new(atomic.Int64))
	for _, path := range []string{"../x", "/x", "a/../../x", "", "a\x00../x"} {
		_, err := dial.digests(t.Context(), []entry{{Path: path}})
		if _, refused := errors.AsType[*SourceError](err); !refused {
			t.Errorf("a request for %q: got %v", path, err)
		}
	}
	dir, link := entry{Path: top, Mode: unix.S_IFDIR}, entry{Path: "link", Mode: unix.S_IFLNK}
	for _, entries := range [][]entry{
		nil, {link}, {dir, {Path: "../x"}}, {dir, link, {Path: "link/x"}}, {dir, link, {Path: "link", Mode: unix.S_IFDIR}},
	} {
		if (listing{Entries: entries}).validate() == nil {
			t.Errorf("%v passes as a listing", entries)
		}
	}
}
