package controller

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestHistoryKeepsCommitsAndMessages(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, Config{DataDir: t.TempDir()}), t.Context()
	_, err := connect(t, c.join(t, "app1"), &tugv1.Node{Architecture: "amd64"})
	must(t, err)
	// A service with no replica needs no agent to succeed.
	deploy := func(image, commit, message string) error {
		request := plainProject("shop", func(s *tugv1.Service) {
			s.Container.Image, s.Placement = image, &tugv1.Placement{Replicas: new(uint32(0))}
		})
		request.Revision = &tugv1.Revision{Commit: commit, Message: message}
		_, err := c.operator.Deploy(ctx, request)
		return err
	}
	shows := func(want string) {
		t.Helper()
		list, err := c.operator.ListReleases(ctx, &tugv1.ListReleasesRequest{Project: "shop"})
		must(t, err)
		var got string
		for _, r := range list.Releases {
			got += fmt.Sprintf("[%d %s/%s", r.Number, r.Revision.GetCommit(), r.Revision.GetMessage())
			for _, again := range r.UnchangedDeploys {
				got += fmt.Sprintf(", %s %s/%s", again.Author, again.Revision.Commit, again.Revision.Message)
			}
			got += "]"
		}
		if got != want {
			t.Fatalf("the history is %s, want %s", got, want)
		}
	}

	must(t, deploy("one", "aa", "first"))
	must(t, deploy("one", "aa", ""))
	must(t, deploy("one", "bb", "docs"))
	must(t, deploy("one", "bb", "docs"))
	shows("[1 aa/first, admin bb/docs]")

	must(t, deploy("two", "", ""))
	_, err = c.operator.Rollback(ctx, &tugv1.RollbackRequest{Project: "shop", Release: 1})
	must(t, err)
	for i := range 7 {
		must(t, deploy("one", fmt.Sprint(i), ""))
	}
	_, err = c.operator.Scale(ctx, &tugv1.ScaleRequest{Project: "shop", Replicas: map[string]uint32{"web": 1}})
	must(t, err)
	shows("[4 6/][3 bb/, admin 2/, admin 3/, admin 4/, admin 5/, admin 6/][2 /][1 aa/first, admin bb/docs]")

	for _, err := range []error{deploy("one", "main", ""), deploy("one", "", strings.Repeat("m", 1001))} {
		if status.Code(err) != codes.InvalidArgument {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}
