package rsync

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// scribbler changes a tree at random. It has few names, sizes and times, so that different files look alike.
type scribbler struct {
	t      *rapid.T
	root   string
	mapped [][]byte
}

// path has no link above its last element, since links are only named "l".
func (s *scribbler) path() string {
	dirs := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 0, 2).Draw(s.t, "directories")
	return filepath.Join(s.root, strings.Join(dirs, "/"), rapid.SampledFrom([]string{"a", "b", "f"}).Draw(s.t, "name"))
}

// change draws one change. Many make no sense in the tree as it is, and do nothing.
func (s *scribbler) change() func() {
	at, other, n := s.path(), s.path(), rapid.IntRange(1, 250).Draw(s.t, "n")
	write := func() {
		_ = os.MkdirAll(filepath.Dir(at), 0o755)
		_ = os.WriteFile(at, bytes.Repeat([]byte{byte(n)}, 9000), 0o644)
		_ = os.Chtimes(at, time.Time{}, time.Unix(1e9, 0))
	}
	changes := []func(){
		write, write, write,
		func() { _ = os.RemoveAll(at) },
		func() { _ = unix.Rename(at, other) },
		func() { _ = unix.Renameat2(unix.AT_FDCWD, at, unix.AT_FDCWD, other, unix.RENAME_EXCHANGE) },
		func() { _ = os.Link(at, other) },
		func() { _ = os.Remove(at); write() },
		func() { _ = os.Remove(at + "/l"); _ = os.Symlink(other, at+"/l") },
		func() { _ = os.Truncate(at, int64(9000+n%3*40000)) },
		func() { _ = os.Chown(at, n, n) },
		func() { _ = unix.Chmod(at, uint32(n)<<4|0o700) },
		func() { _ = unix.Setxattr(at, "user.x", []byte{byte(n)}, 0) },
		func() { _ = unix.Removexattr(at, "user.x") },
		func() {
			if info, err := os.Lstat(at); err == nil && info.Mode().IsRegular() {
				s.mapped = append(s.mapped, mapFile(s.t, at))
			}
		},
	}
	chosen := changes[rapid.IntRange(0, len(changes)-1).Draw(s.t, "change")]
	return func() {
		chosen()
		for _, memory := range s.mapped {
			memory[n]++
		}
	}
}

func (s *scribbler) changes(most int) func() {
	var all []func()
	for range rapid.IntRange(0, most).Draw(s.t, "changes") {
		all = append(all, s.change())
	}
	return sync.OnceFunc(func() {
		for _, change := range all {
			change()
		}
	})
}

func TestRandomChangesBetweenAndDuringPasses(t *testing.T) {
	// Each check runs rsync several times.
	if checks := flag.Lookup("rapid.checks"); checks.Value.String() == checks.DefValue {
		must(t, checks.Value.Set("20"))
		defer func() { must(t, checks.Value.Set(checks.DefValue)) }()
	}
	bothWays(t, func(t *testing.T, src, dst string, first *Copy) {
		rapid.Check(t, func(t *rapid.T) {
			must(t, os.RemoveAll(src))
			must(t, os.RemoveAll(dst))
			must(t, os.Mkdir(src, 0o755))
			s, c := &scribbler{t: t, root: src}, newCopy(first.from, dst)
			defer func() {
				for _, memory := range s.mapped {
					must(t, unix.Munmap(memory))
				}
			}()
			s.changes(40)()
			for range rapid.IntRange(1, 3).Draw(t, "passes") {
				c.from = meddler{source: first.from, beforeSend: s.changes(6)}
				pass(t, c)
				s.changes(15)()
			}
			c.from = first.from
			finish(t, c, src, dst)
		})
	})
}
