package controller

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestCIMayDeleteOnlyItsPreviews(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, Config{DataDir: t.TempDir()}), t.Context()
	_, err := connect(t, c.join(t, "app1"), &tugv1.Node{Architecture: "amd64"})
	must(t, err)
	request := &tugv1.CreateCredentialRequest{Name: "ci", Role: tugv1.Role_ROLE_DEPLOY}
	for _, bad := range []string{"*", "shop_*", "*-pr", "shop-*-*"} {
		request.Projects = []string{bad}
		_, err = c.tryCreate(t, request)
		wantCode(t, bad, err, codes.InvalidArgument)
	}
	request.Projects = []string{"shop-pr-*"}
	ci, day := tugv1.NewOperatorServiceClient(dial(t, c.create(t, request))), durationpb.New(24*time.Hour)
	deploy := func(name string, ttl *durationpb.Duration) (*tugv1.DeployResponse, error) {
		request := plainProject(name, nil)
		request.Ttl = ttl
		return ci.Deploy(ctx, request)
	}
	setSecret := func(name string, ttl *durationpb.Duration) error {
		_, err := ci.SetSecrets(ctx, &tugv1.SetSecretsRequest{Project: name, Values: map[string][]byte{"KEY": {'x'}}, Ttl: ttl})
		return err
	}
	removeWithVolumes := func(name string) error {
		stream, err := ci.RemoveProject(ctx, &tugv1.RemoveProjectRequest{Project: name, Volumes: true})
		for err == nil {
			_, err = stream.Recv()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}

	for _, name := range []string{"shop", "shop-pr-", "shop-pr-1_data", "shop-prod"} {
		_, err = deploy(name, day)
		wantCode(t, name, err, codes.PermissionDenied)
	}
	_, err = c.operator.Deploy(ctx, plainProject("shop", nil))
	must(t, err)

	must(t, setSecret("shop-pr-1", nil))
	_, err = deploy("shop-pr-1", day)
	wantCode(t, "a name with permanent secrets", err, codes.FailedPrecondition)

	must(t, setSecret("shop-pr-2", day))
	if made, err := deploy("shop-pr-2", day); err != nil || time.Until(made.Preview.GetExpiresAt().AsTime()) < 23*time.Hour {
		t.Fatalf("a first deploy gives %v, %v", made, err)
	}
	if list, err := ci.ListProjects(ctx, &tugv1.ListProjectsRequest{}); len(list.GetProjects()) != 1 || list.Projects[0].Preview == nil {
		t.Errorf("it sees %v, %v", list, err)
	}
	if kept, err := deploy("shop-pr-2", nil); err != nil || !strings.Contains(strings.Join(kept.Notices, "\n"), "permanent") {
		t.Fatalf("a deploy without a time to live gives %v, %v", kept, err)
	}
	_, err = deploy("shop-pr-2", day)
	wantCode(t, "a permanent project", err, codes.FailedPrecondition)
	wantCode(t, "its secrets", setSecret("shop-pr-2", day), codes.FailedPrecondition)
	wantCode(t, "its volumes", removeWithVolumes("shop-pr-2"), codes.PermissionDenied)

	must(t, setSecret("shop-pr-3", day))
	must(t, removeWithVolumes("shop-pr-3"))
	if list, err := ci.ListSecrets(ctx, &tugv1.ListSecretsRequest{Project: "shop-pr-3"}); err != nil || len(list.Secrets) > 0 {
		t.Errorf("a removed preview has the secrets %v, %v", list, err)
	}
}
