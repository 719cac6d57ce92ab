package controller

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

func TestARestoredLeaderReadsTheMarksAndRemovesWhatHasExpired(t *testing.T) {
	t.Parallel()
	needRestic(t)
	ctx, folder := t.Context(), t.TempDir()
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
	packs := func() int {
		files, _ := filepath.Glob(filepath.Join(repository.URL, "data", "*", "*"))
		return len(files)
	}
	before := packs()

	var archive bytes.Buffer
	must(t, repository.Dump(ctx, newest.Snapshot, newest.Path, &archive))
	cfg := Config{DataDir: t.TempDir()}
	_, err = Restore(ctx, cfg, &archive)
	must(t, err)
	start(t, cfg).awaitBackups(t, "those that retention keeps, after a prune", func(ids []string) bool {
		return slices.Contains(ids, newest.Id) && slices.Contains(ids, "kept") && !slices.Contains(ids, "expired") && packs() < before
	})
	left, err := repository.Snapshots(ctx)
	must(t, err)
	has := func(id string) bool { return slices.ContainsFunc(left, func(s restic.Snapshot) bool { return s.Is(id) }) }
	empty := slices.ContainsFunc(restic.MarksIn(left), func(m restic.Mark) bool { return len(m.Backups) == 0 })
	if has(snapshots[0]) || !has(snapshots[1]) || !has(newest.Snapshot) || empty {
		t.Errorf("the repository has %v", left)
	}
}
