package controller

import (
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestStatsNameANodeThatIsTooOld(t *testing.T) {
	t.Parallel()
	c := start(t, Config{DataDir: t.TempDir()})
	_, err := connect(t, c.join(t, "old"), &tugv1.Node{Level: 1, Version: "0.1"})
	must(t, err)
	reader := c.create(t, &tugv1.CreateCredentialRequest{Name: "reader", Role: tugv1.Role_ROLE_READ})
	got, err := tugv1.NewStatsServiceClient(dial(t, reader)).GetStats(t.Context(), &tugv1.GetStatsRequest{})
	must(t, err)
	if len(got.Gaps) != 1 || !strings.Contains(got.Gaps[0].Problem, "the agent of old is tugd 0.1, which is too old") {
		t.Errorf("got %v", got)
	}
}
