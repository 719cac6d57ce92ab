package journal

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

const week = 7 * 24 * time.Hour

type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) Store { return Store{Dir: t.TempDir(), MaxBytes: 1 << 20, MaxAge: week} }

func all([]byte) bool { return true }

// read returns a reader's next lines, with "!N" for dropped ones and "!" for pruned ones.
func read(t fataler, r *Reader) (texts []string) {
	t.Helper()
	must(t, r.Read(func(line Line) error {
		texts = append(texts, map[Kind]string{Text: string(line.Text), Dropped: fmt.Sprint("!", line.Count), Outrun: "!"}[line.Kind])
		return nil
	}))
	return texts
}

func (s Store) lines(t fataler, log string) []string {
	t.Helper()
	return read(t, s.NewReader(log, time.Time{}, all))
}

// add runs a writer for as long as it takes to add some lines.
func (s Store) add(log string, texts ...string) {
	w := NewWriter(s)
	for _, text := range texts {
		w.Open(log).Add([]byte(text))
	}
	close(w.closing)
	<-w.done
}

func numbered(from, to, width int) (texts []string) {
	for i := from; i < to; i++ {
		texts = append(texts, fmt.Sprintf("%0*d", width, i))
	}
	return texts
}

func (s Store) used(t *testing.T) (total int64) {
	must(t, filepath.Walk(s.Dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != s.Dir && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		if err == nil && !info.IsDir() {
			total += onDisk(info.Size())
		}
		return err
	}))
	return total
}

func want(t *testing.T, got []string, wanted ...string) {
	t.Helper()
	if !slices.Equal(got, wanted) {
		t.Errorf("got %.300q, want %.300q", got, wanted)
	}
}

func TestAReaderGetsTheTailAndThenEachNewLineOnce(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newStore(t)
		match := func(text []byte) bool { return !bytes.HasSuffix(text, []byte("7")) }
		matching := func(texts []string) []string {
			return slices.DeleteFunc(texts, func(text string) bool { return !match([]byte(text)) })
		}
		had, n := rapid.IntRange(0, 60).Draw(rt, "had"), rapid.IntRange(0, 70).Draw(rt, "tail")
		s.add("a", numbered(0, had, 300)...)
		r := s.NewReader("a", time.Time{}, match)
		count, err := r.Tail(n)
		must(rt, err)
		wanted := matching(numbered(0, had, 300))
		wanted = wanted[max(len(wanted)-n, 0):]
		if count != len(wanted) {
			rt.Fatalf("the tail has %d lines, want %d", count, len(wanted))
		}
		// What is added meanwhile belongs to the second read.
		more := rapid.IntRange(0, min(had, 30)).Draw(rt, "more")
		s.add("a", numbered(had, had+more, 300)...)
		for _, wanted := range [][]string{wanted, matching(numbered(had, had+more, 300)), nil} {
			if got := read(rt, r); !slices.Equal(got, wanted) {
				rt.Fatalf("got %d lines, want %d", len(got), len(wanted))
			}
		}
	})
}

func TestATailReadsOnlyTheEndOfTheLog(t *testing.T) {
	s := newStore(t)
	s.add("a", numbered(0, 5000, 80)...)
	looked := 0
	r := s.NewReader("a", time.Time{}, func([]byte) bool { looked++; return true })
	_, err := r.Tail(2)
	must(t, err)
	if want(t, read(t, r), numbered(4998, 5000, 80)...); looked > 200 {
		t.Errorf("a tail of 2 looked at %d lines", looked)
	}
}

func TestABusyLogDoesNotPushOutQuietOnes(t *testing.T) {
	s := newStore(t)
	for _, name := range numbered(0, 100, 1) {
		s.add(name, "quiet")
	}
	s.add("busy", "first")
	slow := s.NewReader("busy", time.Time{}, all)
	want(t, read(t, slow), "first")
	for i := range 6 {
		s.add("busy", numbered(i*500, i*500+500, 1000)...)
		if used := s.used(t); used > s.MaxBytes {
			t.Fatalf("the store takes %d bytes", used)
		}
	}
	for _, name := range numbered(0, 100, 1) {
		want(t, s.lines(t, name), "quiet")
	}
	kept := s.lines(t, "busy")
	if want(t, kept, numbered(3000-len(kept), 3000, 1000)...); len(kept) < 200 {
		t.Errorf("the busy log kept %d lines", len(kept))
	}
	want(t, read(t, slow), append([]string{"!"}, kept...)...)
}

func TestManyLogsShareOneBound(t *testing.T) {
	s := newStore(t)
	w := NewWriter(s)
	for _, name := range numbered(0, 1000, 1) {
		w.Open(name).Add([]byte("line"))
	}
	close(w.closing)
	<-w.done
	if used := s.used(t); used > s.MaxBytes || used < s.MaxBytes/2 {
		t.Errorf("the store takes %d bytes of %d", used, s.MaxBytes)
	}
}

func TestOldLinesAreHiddenAndThenRemovedAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		w := NewWriter(s)
		defer w.Close()
		w.Open("a").Add([]byte("old"))
		time.Sleep(3 * 24 * time.Hour)
		w.Open("a").Add([]byte("new"))
		synctest.Wait()
		want(t, read(t, s.NewReader("a", time.Now(), all)), "new")
		want(t, s.lines(t, "a"), "old", "new")
		time.Sleep(4*24*time.Hour + time.Second)
		want(t, s.lines(t, "a"), "new")
		time.Sleep(4 * 24 * time.Hour)
		want(t, s.logs())
	})
}

func TestACrashCostsOnlyTheLinesThatItDamaged(t *testing.T) {
	s := newStore(t)
	s.add("a", "one\nforged")
	r := s.NewReader("a", time.Time{}, all)
	list, err := segments(s.folder("a"))
	must(t, err)
	_, err = appendFile(list[0].path(s.folder("a")), fmt.Appendf(nil, "\x00\x00\x00 zeros\n%d tor", time.Now().UnixNano()))
	must(t, err)
	want(t, read(t, r), "one")
	s.add("a", "two")
	want(t, read(t, r), "two")
	want(t, s.lines(t, "a"), "one", "two")
}

func TestTwoWritersLoseNothingForAFollower(t *testing.T) {
	s := newStore(t)
	var writers sync.WaitGroup
	for half := range 2 {
		writers.Go(func() {
			for i := half * 1000; i < half*1000+1000; i += 20 {
				s.add("a", numbered(i, i+20, 100)...)
			}
		})
	}
	done := make(chan struct{})
	go func() { writers.Wait(); close(done) }()
	var got []string
	for r, last := s.NewReader("a", time.Time{}, all), false; !last; {
		select {
		case <-done:
			last = true
		case <-time.After(time.Millisecond):
		}
		got = append(got, read(t, r)...)
	}
	slices.Sort(got)
	want(t, got, numbered(0, 2000, 100)...)
}

func TestAStuckDiskDropsLinesAndHoldsUpNoOne(t *testing.T) {
	s := newStore(t)
	s.MaxBytes = 64 << 20
	must(t, os.Mkdir(s.folder("busy"), 0o700))
	lock, err := os.Open(s.folder("busy"))
	must(t, err)
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	w := NewWriter(s)
	const added = 3 * maxQueued / 1000
	for _, text := range numbered(0, added, 1000) {
		w.Open("busy").Add([]byte(text))
	}
	w.Open("quiet").Add([]byte("kept"))
	lost := w.Open("busy").Losses().Total
	must(t, lock.Close())
	close(w.closing)
	<-w.done

	kept, noted := 0, 0
	for _, line := range s.lines(t, "busy") {
		if count, isNote := strings.CutPrefix(line, "!"); isNote {
			n, _ := strconv.Atoi(count)
			noted += n
		} else {
			kept++
		}
	}
	if lost < added/2 || noted != int(lost) || kept+noted != added {
		t.Errorf("of %d lines, %d were kept, %d counted as lost and %d noted", added, kept, lost, noted)
	}
	want(t, s.lines(t, "quiet"), "kept")
}

func TestLinesThatCannotBeWrittenAreCountedAndNotedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		must(t, os.WriteFile(s.folder("a"), nil, 0o600))
		w := NewWriter(s)
		defer w.Close()
		log := w.Open("a")
		for range 2 {
			log.Add([]byte("lost"))
			time.Sleep(maxRest)
		}
		if losses := log.Losses(); losses.Total != 2 || losses.Unnoted != 2 || losses.Err == nil {
			t.Errorf("while writes fail, the losses are %+v", losses)
		}
		must(t, os.Remove(s.folder("a")))
		log.Add([]byte("kept"))
		time.Sleep(maxRest)
		want(t, s.lines(t, "a"), "kept", "!2")
		if losses := log.Losses(); losses != (Losses{Total: 2}) {
			t.Errorf("afterwards the losses are %+v", losses)
		}
	})
}
