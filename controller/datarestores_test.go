package controller

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"google.golang.org/grpc/codes"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/test/hosts"
)

// stalledBucket returns a destination that never answers about the project "shop".
func stalledBucket(t *testing.T) *tugv1.Destination {
	t.Helper()
	backend := s3mem.New()
	must(t, backend.CreateBucket("backups"))
	bucket := gofakes3.New(backend).Server()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.String(), "shop") {
			<-t.Context().Done()
			return
		}
		bucket.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return &tugv1.Destination{
		Url: "s3:" + server.URL + "/backups", Environment: map[string]string{"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "unchecked"},
	}
}

func TestDataIsRestoredAndThenGivenUp(t *testing.T) {
	if problem := restic.Problem(); problem != "" {
		t.Skip("this machine " + problem)
	}
	t.Parallel()
	c, ctx := start(t, Config{DataDir: t.TempDir()}), t.Context()
	credential, conn := c.join(t, "n1"), dial(t, c.admin)
	node := runBackupNode(t, credential)
	backups, repositories := tugv1.NewBackupServiceClient(conn), tugv1.NewRepositoryServiceClient(conn)
	transfers := tugv1.NewTransferServiceClient(conn)
	awaitRelease := func(number uint64) {
		t.Helper()
		hosts.Eventually(t, time.Minute, "the release", func() error {
			listed, err := c.operator.ListReleases(ctx, &tugv1.ListReleasesRequest{Project: "shop"})
			for _, release := range listed.GetReleases() {
				if release.Number == number && release.State == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED {
					return nil
				}
			}
			return fmt.Errorf("the releases are %v (%w)", listed, err)
		})
	}

	_, err := c.operator.Deploy(ctx, shopWithData())
	must(t, err)
	awaitRelease(1)
	_, err = repositories.InitBackups(ctx, &tugv1.InitBackupsRequest{Destination: &tugv1.Destination{Url: t.TempDir()}})
	must(t, err)
	run, err := backups.RunBackup(ctx, &tugv1.RunBackupRequest{Project: "shop"})
	must(t, err)
	node.take(t, credential, node.nextOrder(t))
	_, err = lastNews(run.Recv)
	must(t, err)
	_, err = transfers.RestoreData(ctx, &tugv1.RestoreDataRequest{Project: "shop"})
	must(t, err)

	t.Run("a deploy does not join the restore, which runs no job", func(t *testing.T) {
		_, err := c.operator.Deploy(ctx, shopWithData())
		wantCode(t, "a deploy", err, codes.FailedPrecondition)
	})
	node.fills.Store(true)
	awaitRelease(2)

	_, err = repositories.InitBackups(ctx, &tugv1.InitBackupsRequest{Destination: stalledBucket(t)})
	must(t, err)
	t.Run("a return to the kept copy does not wait for the destination", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		volumes, err := c.operator.ListVolumes(ctx, &tugv1.ListVolumesRequest{})
		must(t, err)
		_, err = transfers.RestoreData(ctx, &tugv1.RestoreDataRequest{Project: "shop", From: volumes.Kept[0].Copy.Spare.Id, DryRun: true})
		must(t, err)
	})

	t.Run("retention leaves the backups of data that is given up", func(t *testing.T) {
		_, err := c.operator.RemoveNode(ctx, &tugv1.RemoveNodeRequest{Node: "n1", Force: true})
		must(t, err)
		_, err = c.operator.RemoveVolume(ctx, &tugv1.RemoveVolumeRequest{Project: "shop", Name: "data", Forget: true})
		must(t, err)
		listed, err := backups.ListBackups(ctx, &tugv1.ListBackupsRequest{})
		must(t, err)
		if last := listed.Backups[len(listed.Backups)-1]; last.Project != "shop" || !last.Orphaned {
			t.Errorf("the backup is %v", last)
		}
	})
}
