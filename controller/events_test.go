package controller

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
)

// shownEvents returns a line for each event that a credential is shown.
func shownEvents(t *testing.T, credential *pki.Credential, project string) (lines string, err error) {
	t.Helper()
	stream, err := tugv1.NewEventServiceClient(dial(t, credential)).WatchEvents(t.Context(), &tugv1.WatchEventsRequest{Project: project})
	must(t, err)
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return lines, err
		}
		for _, e := range message.Events {
			lines += fmt.Sprintf("%s|%s|%s\n", e.Project, e.Author, e.Message)
		}
	}
}

func TestEventsOutliveALeaderAndHoldNoValue(t *testing.T) {
	t.Parallel()
	cfg, ctx := Config{DataDir: t.TempDir()}, t.Context()
	c := start(t, cfg)
	done := func(_ fmt.Stringer, err error) {
		t.Helper()
		must(t, err)
	}
	_, err := connect(t, c.join(t, "app1"), &tugv1.Node{})
	must(t, err)
	done(c.operator.SetLogin(ctx, &tugv1.SetLoginRequest{Login: &tugv1.Login{Registry: "registry.example.com", Username: "u", Password: "hunter2"}}))
	for range 2 { // A repeated call changes nothing, and leaves no event.
		done(c.operator.SetSecrets(ctx, &tugv1.SetSecretsRequest{Project: "shop", Values: map[string][]byte{"KEY": []byte("hunter2")}}))
		done(c.operator.LabelNode(ctx, &tugv1.LabelNodeRequest{Node: "app1", Add: []string{"ssd"}}))
	}
	done(c.operator.Deploy(ctx, &tugv1.DeployRequest{Project: &tugv1.Project{
		Name: "blog", NetworkMode: tugv1.NetworkMode_NETWORK_MODE_PUBLISHED,
		Networks: []*tugv1.Network{{Name: "tug_blog", Key: "default"}},
		Services: []*tugv1.Service{{Name: "web", Container: &tugv1.ContainerSpec{Image: "app", Networks: []*tugv1.Attachment{{Network: "tug_blog"}}}}},
	}}))
	_, err = c.operator.Restart(ctx, &tugv1.RestartRequest{Project: "blog"})
	wantCode(t, "a restart during a deploy", err, codes.FailedPrecondition)
	done(c.operator.RemoveNode(ctx, &tugv1.RemoveNodeRequest{Node: "app1", Force: true}))
	c.stop()

	c = start(t, cfg)
	all, err := shownEvents(t, c.admin, "")
	must(t, err)
	// On a slow machine the silent node goes offline in between.
	all = regexp.MustCompile(`(?m)^\|\|app1 is (offline|taken for lost)\n`).ReplaceAllString(all, "")
	want := `^\|\|the controller \S+ took the lead
\|admin\|made a join token for nodes, good until \S+
\|\|app1 joined
\|\|app1 is online
\|admin\|set the login for registry.example.com
shop\|admin\|set the secret KEY
\|admin\|set the labels of app1 to \[ssd\]
blog\|admin\|began release 1, a deploy that changes web
\|admin\|removed app1
\|\|the controller \S+ took the lead
$`
	if !regexp.MustCompile(want).MatchString(all) || strings.Contains(all, "hunter2") {
		t.Errorf("the events are:\n%s", all)
	}
	if shop, err := shownEvents(t, c.admin, "shop"); shop != "shop|admin|set the secret KEY\n" {
		t.Errorf("those of shop are %q, %v", shop, err)
	}
}
