package controller

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

func (c *running) setPassword(t *testing.T, value string) *tugv1.SetSecretsResponse {
	t.Helper()
	response, err := c.operator.SetSecrets(t.Context(), &tugv1.SetSecretsRequest{Project: "shop", Values: map[string][]byte{"PW": []byte(value)}})
	must(t, err)
	return response
}

func shopWithPassword() *tugv1.DeployRequest {
	request := plainProject("shop", func(s *tugv1.Service) {
		s.Container.Environment, s.Container.Secrets = map[string]string{"PW": model.Reference("PW")}, map[string]uint64{"PW": 0}
	})
	request.Project.Secrets = []*tugv1.Secret{{Name: "PW", Stored: true}}
	return request
}

// startShop deploys a project that uses the secret PW, and returns a function that connects its node to a controller.
func startShop(t *testing.T) (*running, func(*running)) {
	t.Helper()
	c := start(t, Config{DataDir: t.TempDir()})
	node := c.join(t, "app1")
	connectNode := func(to *running) {
		node.Addresses = to.admin.Addresses
		_, err := connect(t, node, &tugv1.Node{Architecture: "amd64"})
		must(t, err)
	}
	connectNode(c)
	c.setPassword(t, "first")
	_, err := c.operator.Deploy(t.Context(), shopWithPassword())
	must(t, err)
	return c, connectNode
}

// The config hash holds only the version, so a container would keep the old value.
func TestARemovedSecretsVersionIsNotUsedAgain(t *testing.T) {
	t.Parallel()
	c, _ := startShop(t)
	_, err := c.operator.Deploy(t.Context(), plainProject("shop", nil))
	must(t, err)
	_, err = c.operator.RemoveSecret(t.Context(), &tugv1.RemoveSecretRequest{Project: "shop", Name: "PW"})
	must(t, err)
	if got := c.setPassword(t, "second").Secrets[0].Version; got != 2 {
		t.Errorf("the new value is version %d, want 2", got)
	}
}

func TestASecretCanBeSetBeforeARestoredProjectIsDeployed(t *testing.T) {
	t.Parallel()
	old, connectNode := startShop(t)
	backup, _ := old.backup(t)
	running := old.setPassword(t, "second").Secrets[0].Version
	old.stop()

	cfg := Config{DataDir: filepath.Join(t.TempDir(), "new")}
	_, err := Restore(t.Context(), cfg, bytes.NewReader(backup))
	must(t, err)
	c := start(t, cfg)
	connectNode(c)
	plan := shopWithPassword()
	plan.DryRun, plan.SkipNodes = true, true
	warns := func() bool {
		response, err := c.operator.Deploy(t.Context(), plan)
		must(t, err)
		return strings.Contains(strings.Join(response.Notices, "\n"), "PW: the stored value is the backup's")
	}
	if !warns() {
		t.Error("a deploy takes the backup's value with no word")
	}
	set := c.setPassword(t, "third")
	if secret := set.Secrets[0]; secret.Version <= running || !secret.Pending || set.Deploy != nil {
		t.Errorf("nodes run version %d, and setting another value gives %v", running, set)
	}
	if warns() {
		t.Error("a value that was set since is called the backup's")
	}
}

func TestEarlierValuesOutliveTheController(t *testing.T) {
	t.Parallel()
	cfg := Config{DataDir: t.TempDir()}
	c := start(t, cfg)
	for _, value := range []string{"1", "2", "3", "4", "right", "typo", "typo again"} {
		c.setPassword(t, value)
	}
	c.stop()
	c = start(t, cfg)
	back := func(version uint64) (*tugv1.SetSecretsResponse, error) {
		return c.operator.SetSecrets(t.Context(), &tugv1.SetSecretsRequest{Project: "shop", Versions: map[string]uint64{"PW": version}})
	}
	_, err := back(1)
	wantCode(t, "a version that is no longer kept", err, codes.NotFound)
	// A repeated call changes nothing.
	for range 2 {
		response, err := back(5)
		must(t, err)
		if got := response.Secrets[0]; got.Version != 5 || !slices.Equal(got.EarlierVersions, []uint64{7, 6, 4, 3, 2}) {
			t.Errorf("the secret is %v", got)
		}
	}
	if got := c.setPassword(t, "right").Secrets[0].Version; got != 5 {
		t.Errorf("version 5 has another value, since setting its own makes version %d", got)
	}
	if got := c.setPassword(t, "new").Secrets[0].Version; got != 8 {
		t.Errorf("a new value is version %d, want 8", got)
	}
}

func TestARollbackThatOnlyASecretWouldChangeSaysWhatToRun(t *testing.T) {
	t.Parallel()
	c := startWithNode(t)
	request := shopWithPassword()
	// With no replica, a release succeeds without an agent.
	request.Project.Services[0].Placement = &tugv1.Placement{Replicas: new(uint32(0))}
	for _, password := range []string{"first", "second"} {
		c.setPassword(t, password)
		_, err := c.operator.Deploy(t.Context(), request)
		must(t, err)
	}
	back, err := c.operator.Rollback(t.Context(), &tugv1.RollbackRequest{Project: "shop"})
	must(t, err)
	if got := back.Deploy; !got.Unchanged || !strings.Contains(strings.Join(got.Notices, "\n"), "`tugctl secret rollback PW`") {
		t.Errorf("got %v", got)
	}
}
