package restic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const password = "the-test-password"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("TUG_TEST_REQUIRE_DOCKER") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

// empty holds the files of a new repository, since creating one takes seconds.
var empty struct {
	sync.Once
	files map[string][]byte
}

func newRepository(t *testing.T) *Repository {
	t.Helper()
	need(t, program)
	r := &Repository{URL: t.TempDir(), Password: password, CacheDir: t.TempDir()}
	empty.Do(func() {
		must(t, r.Init(t.Context()))
		keys, _ := filepath.Glob(filepath.Join(r.URL, "keys", "*"))
		empty.files = map[string][]byte{}
		for _, path := range append(keys, filepath.Join(r.URL, "config")) {
			content, err := os.ReadFile(path)
			must(t, err)
			empty.files[strings.TrimPrefix(path, r.URL)] = content
		}
	})
	for name, content := range empty.files {
		if _, err := os.Stat(r.URL + name); err != nil {
			write(t, r.URL+name, string(content))
		}
	}
	return r
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	tick := time.Tick(10 * time.Millisecond)
	for deadline := time.Now().Add(time.Minute); !holds(); <-tick {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for", what)
		}
	}
}

func locksIn(r *Repository) int {
	locks, _ := filepath.Glob(filepath.Join(r.URL, "locks", strings.Repeat("?", 64)))
	return len(locks)
}

func TestFilesComeBackWhateverTheirNames(t *testing.T) {
	t.Parallel()
	r, dir, target := newRepository(t), t.TempDir(), t.TempDir()
	const odd = "-a [b]* $HOME,"
	write(t, filepath.Join(dir, odd, "kept"), "rows")
	write(t, filepath.Join(dir, odd, "cache", "left"), "junk")
	write(t, filepath.Join(dir, "other", "file"), "more")
	summary, err := r.Backup(t.Context(), []string{odd, "other"},
		BackupOptions{Dir: dir, Exclude: []string{Literal(filepath.Join(dir, odd)) + "/cache"}})
	must(t, err)
	if summary.Bytes != 8 {
		t.Errorf("read %d bytes, want 8", summary.Bytes)
	}
	must(t, r.Restore(t.Context(), summary.Snapshot, target, RestoreOptions{Verify: true}))
	if content, err := os.ReadFile(filepath.Join(target, odd, "kept")); string(content) != "rows" {
		t.Errorf("restored %q, %v", content, err)
	}
	if _, err := os.Stat(filepath.Join(target, odd, "cache")); err == nil {
		t.Error("what was excluded was restored")
	}

	blocked := t.TempDir()
	write(t, filepath.Join(blocked, "other", "file", "in the way"), "")
	if err := r.Restore(t.Context(), summary.Snapshot, blocked, RestoreOptions{}); !strings.Contains(fmt.Sprint(err), "other/file") {
		t.Errorf("a restore that could not write a file gave %v", err)
	}
}

func TestABackupThatLacksAFileSaysSo(t *testing.T) {
	t.Parallel()
	r, dir := newRepository(t), t.TempDir()
	write(t, filepath.Join(dir, "file"), "rows")
	if _, err := r.Backup(t.Context(), []string{dir, dir + "/missing"}, BackupOptions{}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing path gave %v", err)
	}
	// Not even root can read the start of this file.
	summary, err := r.Backup(t.Context(), []string{dir, "/proc/self/mem"}, BackupOptions{})
	if !errors.Is(err, ErrIncomplete) || errors.Is(err, ErrVanished) || summary.Snapshot == "" ||
		!strings.Contains(err.Error(), "/proc/self/mem: ") {
		t.Errorf("an unreadable file gave %+v, %v", summary, err)
	}
}

func TestOnlyAWholeStreamMakesASnapshotAndOnlyAMarkABackup(t *testing.T) {
	t.Parallel()
	r, ctx, cut := newRepository(t), t.Context(), errors.New("the dump was cut off")
	broken := io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), iotest.ErrReader(cut))
	if _, err := r.BackupStream(ctx, "dump", broken, BackupOptions{}); !errors.Is(err, cut) || locksIn(r) > 0 {
		t.Fatalf("got %v, and %d locks are left", err, locksIn(r))
	}
	summary, err := r.BackupStream(ctx, "dump", strings.NewReader("rows"), BackupOptions{})
	must(t, err)
	var dumped strings.Builder
	if must(t, r.Dump(ctx, summary.Snapshot, "/dump", &dumped)); dumped.String() != "rows" {
		t.Errorf("dumped %q", &dumped)
	}

	want := &tugv1.Backup{Project: "shop", Name: "a,b c", Snapshot: summary.Snapshot}
	remarked := proto.CloneOf(want)
	remarked.Remarks = &tugv1.BackupRemarks{Note: "quotes a database"}
	must(t, r.Mark(ctx, []*tugv1.Backup{remarked, {Name: "failed"}}))
	snapshots, err := r.Snapshots(ctx)
	must(t, err)
	marks := MarksIn(snapshots)
	if len(snapshots) != 2 || !snapshots[0].ByTug() || len(marks) != 1 || len(marks[0].Backups) != 1 ||
		!proto.Equal(marks[0].Backups[0], want) {
		t.Fatalf("the snapshots are %v, and the marks %v", snapshots, marks)
	}

	must(t, r.Forget(ctx, summary.Snapshot))
	must(t, r.Prune(ctx))
	if marks, err := r.Marks(ctx); err != nil || len(marks) != 1 || len(marks[0].Backups) != 0 {
		t.Errorf("once the snapshot is gone the marks are %v, %v", marks, err)
	}

	write(t, filepath.Join(r.URL, "snapshots", strings.Repeat("0", 64)), strings.Repeat("damaged", 10))
	limited, cancel := context.WithTimeout(ctx, 3*time.Second) // restic may keep trying for minutes.
	defer cancel()
	if marks, err := r.Marks(limited); err == nil {
		t.Errorf("a listing that lacks a snapshot passed for whole: %v", marks)
	}
}

func TestAMissingRepositoryAndAnotherPasswordAreToldApart(t *testing.T) {
	t.Parallel()
	r := newRepository(t)
	r.Password = "another-password"
	if err := r.Init(t.Context()); !errors.Is(err, ErrWrongPassword) {
		t.Errorf("got %v", err)
	}
	r.URL = filepath.Join(t.TempDir(), "none")
	if _, err := r.Snapshots(t.Context()); !errors.Is(err, ErrNoRepository) {
		t.Errorf("got %v", err)
	}
}

// holdLock starts a restic that holds the exclusive lock while it waits for input.
func holdLock(t *testing.T, r *Repository) (kill func()) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, "key", "passwd", "--no-cache")
	cmd.Env = []string{"RESTIC_REPOSITORY=" + r.URL, "RESTIC_PASSWORD=" + password}
	_, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(kill)
	eventually(t, "the lock", func() bool { return locksIn(r) == 1 })
	return kill
}

func TestTheLockOfAKilledResticHoldsNothingUp(t *testing.T) {
	t.Parallel()
	r, ctx := newRepository(t), t.Context()
	kill := holdLock(t, r)
	if err := r.Prune(ctx); !errors.Is(err, ErrLocked) {
		t.Fatalf("beside a living restic: %v", err)
	}
	kill()
	summary, err := r.BackupStream(ctx, "dump", strings.NewReader("rows"), BackupOptions{})
	if err != nil || summary.Bytes != 4 {
		t.Fatalf("after its death: %+v, %v", summary, err)
	}

	// A living process is, to restic, what a dead one on another host is.
	holdLock(t, r)
	must(t, r.Dump(ctx, summary.Snapshot, "/dump", io.Discard))
	if must(t, r.BreakLock(ctx, "another-host")); locksIn(r) != 1 {
		t.Fatal("another host's lock was removed")
	}
	host, err := os.Hostname()
	must(t, err)
	if must(t, r.BreakLock(ctx, host)); locksIn(r) != 0 {
		t.Error("the lock is still there")
	}
}

func TestResticDiesWithItsParentAndShowsNoSecret(t *testing.T) {
	if url := os.Getenv("TEST_PARENT_OF_RESTIC"); url != "" {
		// The input is the test's, so restic does not see it end when this process does.
		r := &Repository{URL: url, Password: password}
		t.Fatal(r.run(t.Context(), call{args: []string{"key", "passwd"}, stdin: os.Stdin}))
	}
	t.Parallel()
	r := newRepository(t)
	input, keep, err := os.Pipe()
	must(t, err)
	defer keep.Close()
	defer input.Close()
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.Stdin = append(os.Environ(), "TEST_PARENT_OF_RESTIC="+r.URL), input
	must(t, parent.Start())
	eventually(t, "restic to run", func() bool { return locksIn(r) == 1 })
	commandLine := func() string {
		environments, _ := filepath.Glob("/proc/[0-9]*/environ")
		for _, path := range environments {
			if environment, _ := os.ReadFile(path); bytes.Contains(environment, []byte("RESTIC_REPOSITORY="+r.URL+"\x00")) {
				line, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
				return string(line)
			}
		}
		return ""
	}
	if line := commandLine(); line == "" || strings.Contains(line, password) || strings.Contains(line, r.URL) {
		t.Errorf("restic runs as %q", line)
	}
	_, _ = parent.Process.Kill(), parent.Wait()
	eventually(t, "restic to die", func() bool { return commandLine() == "" })
}

func TestProblemNamesAMissingOrOldRestic(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	if problem := Problem(); !strings.HasPrefix(problem, "has no restic") {
		t.Errorf("with none: %q", problem)
	}
	for version, want := range map[string]string{
		"0.12.1": "has restic 0.12, which is too old", "0.14.0": "", "1.0.0-dev": "", "unknown": "cannot run restic",
	} {
		must(t, os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\necho restic "+version+" compiled\n"), 0o700))
		if problem := Problem(); !strings.HasPrefix(problem, want) || want == "" && problem != "" {
			t.Errorf("with %s: %q", version, problem)
		}
	}
}

func TestALargeCacheIsEmptiedOnceNothingUsesIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, err := openCache(dir)
	must(t, err)
	second, err := openCache(dir)
	must(t, err)
	large := filepath.Join(dir, "cache", "large")
	write(t, large, "")
	must(t, os.Truncate(large, cacheLimit+1))
	first.close()
	_, err = os.Stat(large)
	must(t, err)
	second.close()
	// A child that another test is starting can hold the lock for an instant.
	eventually(t, "the cache to be emptied", func() bool {
		next, err := openCache(dir)
		must(t, err)
		next.close()
		_, err = os.Stat(large)
		return errors.Is(err, os.ErrNotExist)
	})
}
