package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/test/hosts"
)

// backupNode is a node whose containers are ready at once, and whose backup orders the test carries out.
type backupNode struct {
	orders  chan *tugv1.BackupOrder
	results chan *tugv1.BackupProgress
	// fills says that its new copies are whole.
	fills atomic.Bool
}

func runBackupNode(t *testing.T, credential *pki.Credential) *backupNode {
	t.Helper()
	stream, err := tugv1.NewAgentServiceClient(dial(t, credential)).Session(t.Context())
	must(t, err)
	must(t, stream.Send(&tugv1.SessionRequest{Message: &tugv1.SessionRequest_Hello{Hello: &tugv1.Node{Level: compat.Level}}}))
	_, err = stream.Recv()
	must(t, err)
	n := &backupNode{orders: make(chan *tugv1.BackupOrder, 16), results: make(chan *tugv1.BackupProgress)}
	messages := make(chan *tugv1.SessionResponse)
	go func() {
		defer close(messages)
		for message, err := stream.Recv(); err == nil; message, err = stream.Recv() {
			messages <- message
		}
	}()
	go func() {
		var plan *tugv1.NodePlan
		progress := map[string]*tugv1.BackupProgress{}
		for beats := time.Tick(200 * time.Millisecond); ; {
			request := &tugv1.SessionRequest{Message: &tugv1.SessionRequest_Heartbeat{Heartbeat: &tugv1.Heartbeat{}}}
			select {
			case message, open := <-messages:
				switch {
				case !open:
					return
				case message.GetDrop() != "":
					plan, request.Message = nil, &tugv1.SessionRequest_Report{Report: &tugv1.Report{Project: message.GetDrop(), Gone: true}}
				case message.GetPlan() != nil:
					plan = message.GetPlan()
				}
			case result := <-n.results:
				progress[result.Key] = result
			case <-beats:
			}
			_ = stream.Send(request) // A broken stream closes messages.
			if plan != nil {
				_ = stream.Send(&tugv1.SessionRequest{Message: &tugv1.SessionRequest_Report{Report: n.obey(plan, progress)}})
			}
		}
	}()
	return n
}

func (n *backupNode) obey(plan *tugv1.NodePlan, progress map[string]*tugv1.BackupProgress) *tugv1.Report {
	report := &tugv1.Report{Project: plan.Project, Serial: plan.Serial, DeletedVolumes: plan.DeleteVolumes, Data: &tugv1.DataReport{}}
	if plan.Preparation != nil {
		report.Prepared = &tugv1.Prepared{Attempt: plan.Preparation.Attempt, ImageIds: map[string]string{"web": "sha256:" + strings.Repeat("a", 64)}}
	}
	for _, c := range plan.Containers {
		report.Containers = append(report.Containers, &tugv1.ContainerStatus{
			Key: c.Key, Attempt: c.Attempt, State: tugv1.ContainerState_CONTAINER_STATE_READY, StartedAt: &timestamppb.Timestamp{},
		})
	}
	for _, fill := range plan.GetData().GetFills() {
		if n.fills.Load() {
			report.Data.Fills = append(report.Data.Fills, &tugv1.FillStatus{Id: fill.Id, State: tugv1.FillState_FILL_STATE_WHOLE})
		}
	}
	if seal := plan.GetData().GetSeal(); seal != nil {
		report.Data.Seal = &tugv1.SealStatus{Id: seal.Id, Quiet: seal.Closed}
	}
	for _, swap := range plan.GetData().GetSwaps() {
		report.Data.Swaps = append(report.Data.Swaps,
			&tugv1.SwapStatus{Serial: swap.Serial, State: tugv1.SwapState_SWAP_STATE_IN_USE, Kept: true, KeptSize: new(uint64(1))})
	}
	for _, order := range plan.GetData().GetBackups() {
		if progress[order.Key] == nil {
			progress[order.Key] = &tugv1.BackupProgress{Key: order.Key, Doing: "copies"}
			n.orders <- order
		}
		report.Data.Backups = append(report.Data.Backups, progress[order.Key])
	}
	return report
}

func (n *backupNode) nextOrder(t *testing.T) *tugv1.BackupOrder {
	t.Helper()
	select {
	case order := <-n.orders:
		return order
	case <-time.After(time.Minute):
		t.Fatal("the node has been given no order")
		return nil
	}
}

// take carries out an order of the project "shop", and returns the snapshot.
func (n *backupNode) take(t *testing.T, credential *pki.Credential, order *tugv1.BackupOrder) string {
	t.Helper()
	ctx := t.Context()
	opened, err := tugv1.NewRepositoryServiceClient(dial(t, credential)).OpenRepository(ctx, &tugv1.OpenRepositoryRequest{Project: "shop"})
	must(t, err)
	repository := &restic.Repository{URL: destination.Join(opened.Destination.Url, destination.RepositoryName("shop")), Password: opened.Password}
	summary, err := repository.BackupStream(ctx, "data", strings.NewReader("rows"), restic.BackupOptions{})
	must(t, err)
	taken := []*tugv1.Backup{{
		Project: "shop", Id: order.Id, Node: "n1", Name: "tug_shop_data", Place: order.Items[0].Place, TakenAt: timestamppb.Now(),
		Method: tugv1.BackupMethod_BACKUP_METHOD_INSTANT, Snapshot: summary.Snapshot, Path: "/data",
	}}
	must(t, repository.Mark(ctx, taken))
	n.results <- &tugv1.BackupProgress{Key: order.Key, Ended: true, Backups: taken}
	return summary.Snapshot
}

func shopWithData() *tugv1.DeployRequest {
	shop := plainProject("shop", func(s *tugv1.Service) {
		s.Container.Mounts = []*tugv1.Mount{{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: "tug_shop_data", Target: "/data"}}
	})
	shop.Project.Volumes = []*tugv1.Volume{{Name: "tug_shop_data", Key: "data"}}
	return shop
}

// lastNews reads a stream to its end.
func lastNews[T interface{ GetNews() *tugv1.BackupNews }](receive func() (T, error)) (last *tugv1.BackupNews, err error) {
	for {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return last, nil
		} else if err != nil {
			return nil, err
		}
		last = message.GetNews()
	}
}

func TestABackupOutlivesItsLeaderAndItsProject(t *testing.T) {
	if problem := restic.Problem(); problem != "" {
		t.Skip("this machine " + problem)
	}
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cfg := Config{DataDir: t.TempDir()}
	c := start(t, cfg)
	credential := c.join(t, "n1")
	node := runBackupNode(t, credential)
	service := func() tugv1.BackupServiceClient { return tugv1.NewBackupServiceClient(dial(t, c.admin)) }
	run := func() grpc.ServerStreamingClient[tugv1.RunBackupResponse] {
		stream, err := service().RunBackup(ctx, &tugv1.RunBackupRequest{Project: "shop"})
		must(t, err)
		return stream
	}
	awaitNotes := func(want string) {
		t.Helper()
		hosts.Eventually(t, time.Minute, "the notes on backups", func() error {
			got, err := c.operator.GetProject(ctx, &tugv1.GetProjectRequest{Project: "shop"})
			if notes := strings.Join(got.GetProject().GetBackupNotes(), "\n"); !strings.Contains(notes, want) || want == "" && notes != "" {
				return fmt.Errorf("they are %q, want %q", notes, want)
			}
			return err
		})
	}

	_, err := c.operator.Deploy(ctx, shopWithData())
	must(t, err)
	awaitNotes("`tugctl backup init`")
	_, err = lastNews(run().Recv)
	wantCode(t, "a backup with no destination", err, codes.FailedPrecondition)
	_, err = tugv1.NewRepositoryServiceClient(dial(t, c.admin)).InitBackups(ctx, &tugv1.InitBackupsRequest{Destination: &tugv1.Destination{Url: t.TempDir()}})
	must(t, err)

	first, err := run().Recv()
	must(t, err)
	if notices := first.News.Notices; len(notices) == 0 || !strings.Contains(notices[0], "pauses web for up to 5s") {
		t.Errorf("the notices are %q", notices)
	}
	order := node.nextOrder(t)

	// The next leader gives the node the same order, and the next caller joins it.
	c.stop()
	c = start(t, cfg)
	credential.Addresses = c.admin.Addresses
	joined := run()
	_, err = joined.Recv()
	must(t, err)
	node = runBackupNode(t, credential)
	if again := node.nextOrder(t); !proto.Equal(again, order) {
		t.Fatalf("the order was %v, and is %v", order, again)
	}
	snapshot := node.take(t, credential, order)
	news, err := lastNews(joined.Recv)
	must(t, err)
	if len(news.Problems) > 0 || len(news.Backups) != 1 || news.Backups[0].Snapshot != snapshot {
		t.Fatalf("the news is %v", news)
	}
	awaitNotes("")

	verifying, err := service().VerifyBackup(ctx, &tugv1.VerifyBackupRequest{Project: "shop", Names: []string{"data"}})
	must(t, err)
	node.results <- &tugv1.BackupProgress{Key: node.nextOrder(t).Key, Ended: true, VerifyProblem: "bad row: hunter2"}
	news, err = lastNews(verifying.Recv)
	must(t, err)
	if !slices.Equal(news.Problems, []string{"tug_shop_data on n1: bad row: hunter2"}) {
		t.Errorf("the news is %v", news)
	}
	if told, err := shownEvents(t, c.admin, "shop"); !strings.Contains(told, "failed its verification") || strings.Contains(told, "hunter2") {
		t.Errorf("the events are (%v):\n%s", err, told)
	}

	removal, err := c.operator.RemoveProject(ctx, &tugv1.RemoveProjectRequest{Project: "shop", Volumes: true})
	for err == nil {
		_, err = removal.Recv()
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	c.stop()
	c = start(t, cfg)
	for name, want := range map[string]string{"": "|shop true bad row: hunter2|", "shop": "shop true bad row: hunter2|", "bank": ""} {
		who := c.admin
		if name != "" {
			who = c.create(t, &tugv1.CreateCredentialRequest{Name: name, Role: tugv1.Role_ROLE_READ, Projects: []string{name}})
		}
		listed, err := tugv1.NewBackupServiceClient(dial(t, who)).ListBackups(ctx, &tugv1.ListBackupsRequest{})
		must(t, err)
		var got []string
		for _, b := range listed.Backups {
			if b.Project == "" {
				got = append(got, "|")
			} else {
				got = append(got, fmt.Sprintf("%s %v %s|", b.Project, b.Orphaned, b.Remarks.GetVerifyProblem()))
			}
		}
		if strings.Join(slices.Compact(got), "") != want {
			t.Errorf("a credential for %q sees %q, want %q", name, got, want)
		}
	}
}
