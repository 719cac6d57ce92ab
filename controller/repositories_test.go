package controller

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/recovery"
	"github.com/tugctl/tug/internal/restic"
)

func needRestic(t *testing.T) {
	t.Helper()
	if problem := restic.Problem(); problem != "" && os.Getenv("TUG_TEST_REQUIRE_DOCKER") != "1" {
		t.Skip("this machine", problem)
	}
}

func (c *running) repositories(t *testing.T) tugv1.RepositoryServiceClient {
	return tugv1.NewRepositoryServiceClient(dial(t, c.admin))
}

func (c *running) initBackups(t *testing.T, text string) (*tugv1.InitBackupsResponse, error) {
	t.Helper()
	to, err := destination.Parse(text)
	must(t, err)
	return c.repositories(t).InitBackups(t.Context(), &tugv1.InitBackupsRequest{Destination: to})
}

func (c *running) listBackups(t *testing.T) *tugv1.ListBackupsResponse {
	t.Helper()
	list, err := tugv1.NewBackupServiceClient(dial(t, c.admin)).ListBackups(t.Context(), &tugv1.ListBackupsRequest{})
	must(t, err)
	return list
}

func stateRepository(t *testing.T, folder, keyText string) *restic.Repository {
	t.Helper()
	key, err := recovery.ParseKey(keyText)
	must(t, err)
	name := destination.ClusterRepository
	return &restic.Repository{URL: destination.Join(folder, name), Password: key.Password(name)}
}

func TestInitProvesTheDestinationAndKeepsTheKey(t *testing.T) {
	t.Parallel()
	needRestic(t)
	c, first, second := start(t, Config{DataDir: t.TempDir()}), t.TempDir(), t.TempDir()
	refuses := func(c *running, text, saying string) {
		t.Helper()
		if _, err := c.initBackups(t, text); status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), saying) {
			t.Errorf("%s gives %v, want %q in it", text, err, saying)
		}
		key, err := c.repositories(t).GetRecipient(t.Context(), &tugv1.GetRecipientRequest{})
		if must(t, err); key.Recipient != "" || c.listBackups(t).Destination != "" {
			t.Errorf("after %s there is a key or a destination", text)
		}
	}
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	refuses(c, file, "nothing was changed")
	refuses(c, "node:nowhere", "nowhere")

	set, err := c.initBackups(t, first)
	must(t, err)
	if list := c.listBackups(t); set.KeyExisted || list.Destination != first || len(list.Backups) != 1 || list.Backups[0].Snapshot == "" {
		t.Errorf("after the first init: %v", list)
	}
	refuses(start(t, Config{DataDir: t.TempDir()}), first, "another cluster")

	moved, err := c.initBackups(t, second)
	must(t, err)
	key, err := c.repositories(t).GetRecoveryKey(t.Context(), &tugv1.GetRecoveryKeyRequest{})
	must(t, err)
	if !moved.KeyExisted || moved.RecoveryKey != set.RecoveryKey || key.RecoveryKey != set.RecoveryKey {
		t.Error("the key has changed")
	}
	if notices := strings.Join(moved.Notices, "\n"); !strings.Contains(notices, "the older backups stay at "+first) {
		t.Errorf("the notices are %s", notices)
	}
	c.awaitBackups(t, "only the new destination's", func(ids []string) bool { return len(ids) == 1 })

	node := tugv1.NewRepositoryServiceClient(dial(t, c.join(t, "app1")))
	if _, err := node.OpenRepository(t.Context(), &tugv1.OpenRepositoryRequest{Project: "shop"}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a node with no order gets %v", err)
	}
}

func (c *running) awaitBackups(t *testing.T, what string, are func(ids []string) bool) {
	t.Helper()
	tick := time.Tick(100 * time.Millisecond)
	for deadline := time.Now().Add(2 * time.Minute); ; <-tick {
		var ids []string
		for _, b := range c.listBackups(t).Backups {
			ids = append(ids, b.Id)
		}
		if are(ids) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the backups are %v, and not %s", ids, what)
		}
	}
}

// hangingPrune is restic, except that its first prune never ends. It takes the exclusive lock in a process that outlives
// it, which is how the lock of a restic that was killed on another host looks.
const hangingPrune = `#!/bin/sh
case " $* " in *" prune "*)
	if mkdir "$0.hung" 2>/dev/null; then
		%[1]s key passwd --no-cache <"$0.input" >/dev/null 2>&1 &
		exec sleep 600
	fi
esac
exec %[1]s "$@"
`

// hangTheFirstPrune returns a function that reports whether it has begun.
func hangTheFirstPrune(t *testing.T) (begun func() bool) {
	t.Helper()
	program, err := exec.LookPath("restic")
	must(t, err)
	script := filepath.Join(t.TempDir(), "restic")
	must(t, os.WriteFile(script, fmt.Appendf(nil, hangingPrune, program), 0o700))
	must(t, syscall.Mkfifo(script+".input", 0o600))
	input, err := os.OpenFile(script+".input", os.O_RDWR, 0)
	must(t, err)
	t.Cleanup(func() { input.Close() }) // That ends the process with the lock.
	t.Setenv("PATH", filepath.Dir(script)+":"+os.Getenv("PATH"))
	return func() bool {
		_, err := os.Stat(script + ".hung")
		return err == nil
	}
}

func TestARestoredLeaderReadsTheMarksAndItsSuccessorFinishesThePrune(t *testing.T) {
	needRestic(t)
	ctx, folder, pruning := t.Context(), t.TempDir(), hangTheFirstPrune(t)
	c := start(t, Config{DataDir: t.TempDir()})
	set, err := c.initBackups(t, folder)
	must(t, err)
	newest := c.listBackups(t).Backups[0]
	c.stop()

	// Of two backups on one day long ago, only the later is kept.
	repository, longAgo := stateRepository(t, folder, set.RecoveryKey), time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC)
	var snapshots []string
	for i, id := range []string{"expired", "kept"} {
		summary, err := repository.BackupStream(ctx, id, strings.NewReader(id), restic.BackupOptions{})
		must(t, err)
		snapshots = append(snapshots, summary.Snapshot)
		must(t, repository.Mark(ctx, []*tugv1.Backup{{
			Id: id, Snapshot: summary.Snapshot, TakenAt: timestamppb.New(longAgo.Add(time.Duration(i) * time.Hour)),
		}}))
	}
	count := func(pattern string) int {
		files, _ := filepath.Glob(filepath.Join(repository.URL, pattern, strings.Repeat("?", 64)))
		return len(files)
	}
	packs := count("data/*")

	var archive bytes.Buffer
	must(t, repository.Dump(ctx, newest.Snapshot, newest.Path, &archive))
	cfg := Config{DataDir: t.TempDir()}
	_, err = Restore(ctx, cfg, &archive)
	must(t, err)
	c = start(t, cfg)
	c.awaitBackups(t, "those that retention keeps, during a prune", func(ids []string) bool {
		return slices.Contains(ids, newest.Id) && slices.Contains(ids, "kept") && !slices.Contains(ids, "expired") &&
			pruning() && count("locks") == 1
	})
	c.stop()
	start(t, cfg).awaitBackups(t, "pruned", func([]string) bool { return count("data/*") < packs })
	left, err := repository.Snapshots(ctx)
	must(t, err)
	has := func(id string) bool {
		return slices.ContainsFunc(left, func(s restic.Snapshot) bool { return s.Is(id) })
	}
	empty := slices.ContainsFunc(restic.MarksIn(left), func(m restic.Mark) bool { return len(m.Backups) == 0 })
	if has(snapshots[0]) || !has(snapshots[1]) || !has(newest.Snapshot) || empty {
		t.Errorf("the repository has %v", left)
	}
}
