package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/websocket"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
)

const site = `
services:
  web:
    image: app:1
    environment: {VERSION: v1}
    x-tug:
      placement: {nodes: [host1, host2, host3]}
      ingress: {host: site.example.com, port: 80, tls: "off"}
      health: {type: http, path: /healthz, interval: 500ms, retries: 3, start_period: 20s}
      rollout: {strategy: rolling}
`

const siteURL = "http://site.example.com/"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serves checks that every ingress node answers from this version, whichever replica it picks.
func serves(t *testing.T, c *cluster.Cluster, version string, ingresses ...*cluster.Node) {
	t.Helper()
	for _, ingress := range ingresses {
		browser := c.Browser(ingress, nil)
		for range 6 {
			must(t, browser.Expect(http.MethodGet, siteURL, "", http.StatusOK, `"version":"`+version+`"`))
		}
	}
}

func TestRollingReleasesLoseNoRequest(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 2)
	c.Says(c.Deploy("site", site).Stdout, "http://site.example.com")
	stop := c.Load(siteURL, c.Nodes[:2]...)
	for release := range sized(4, 20) {
		version := fmt.Sprint("v", release+2)
		c.Deploy("site", edit(site, "v1", version))
		serves(t, c, version, c.Nodes[:2]...)
	}
	stop()
}

func TestOtherProjectsAndAgentRestartsCutNothing(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 1)
	c.Deploy("site", site)
	conn, err := c.DialVia(c.Nodes[0])(t.Context(), "tcp", ":80")
	must(t, err)
	defer conn.Close()
	config, err := websocket.NewConfig("ws://site.example.com/echo", siteURL)
	must(t, err)
	_, err = websocket.NewClient(config, conn)
	must(t, err)
	// The app echoes bytes, not frames.
	echoes := func(text string) {
		t.Helper()
		_, err := io.WriteString(conn, text)
		must(t, err)
		back := make([]byte, len(text))
		if _, err := io.ReadFull(conn, back); err != nil || string(back) != text {
			t.Fatalf("the WebSocket gave %q, %v for %q", back, err, text)
		}
	}
	runs := c.Runs("site")
	stop := c.Load(siteURL, c.Nodes[0])

	other := edit(site, "site.example.com", "other.example.com")
	c.Fails(c.TryDeploy("other", site), "site.example.com", "project site")
	c.Deploy("other", other)
	echoes("added")
	c.Deploy("other", edit(other, "v1", "v2"))
	c.Run("rm", "-p", "other")
	echoes("removed")
	must(t, c.Browser(c.Nodes[0], nil).Expect(http.MethodGet, "http://other.example.com/", "", http.StatusNotFound, ""))

	c.Nodes[0].Agent.Kill()
	c.Nodes[1].Agent.Stop()
	echoes("without agents")
	c.StartAgent(c.Nodes[0])
	c.StartAgent(c.Nodes[1])
	c.Deploy("site", site)
	c.Controller.Kill()
	c.StartController()
	c.Deploy("site", site)
	echoes("restarted")
	stop()
	c.Restarted("site", runs)
}

// migrated is the site behind a migration that counts its runs in a volume, which db shows.
var migrated = edit(site, "    x-tug:", "    depends_on: {migrate: {condition: service_completed_successfully}}\n    x-tug:") + `
  migrate:
    image: app:1
    command: [append, /data/runs, "+"]
    volumes: [data:/data]
    x-tug: {placement: {nodes: [host2]}}
  db:
    image: app:1
    environment: {VERSION: db1}
    ports: ["5432:80"]
    volumes: [data:/data]
    x-tug: {placement: {nodes: [host2]}}
volumes:
  data:
`

func migrations(t *testing.T, c *cluster.Cluster, want int) {
	t.Helper()
	runs, err := c.Request(c.Nodes[0], http.MethodGet, "http://10.77.0.2:5432/file?path=/data/runs", "")
	if got := strings.Count(runs, "+"); err != nil || got != want {
		t.Fatalf("the migration has run %d times, want %d (%v)", got, want, err)
	}
}

func TestAFailedRollingReleaseLeavesTheOldOneServing(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 1)
	c.Deploy("site", migrated)
	migrations(t, c, 1)
	runs := c.Runs("site")
	stop := c.Load(siteURL, c.Nodes[0])
	next := edit(migrated, "v1", "v2")

	c.Says(c.Deploy("site", next, "--dry-run").Stdout, "web", "environment.VERSION", "migrate")
	c.Fails(c.TryDeploy("site", edit(next, "app:1", "localhost:1/missing")), "localhost:1/missing")
	c.Restarted("site", runs)

	c.Fails(c.TryDeploy("site", edit(next, `[append, /data/runs, "+"]`, `[exit, "3", "no such column"]`)), "migrate", "3", "no such column")
	serves(t, c, "v1", c.Nodes[0])
	runs = c.Restarted("site", runs, "migrate")

	unhealthy := edit(next, "VERSION: v2", "VERSION: v2, UNHEALTHY: 1", "start_period: 20s", "start_period: 1s")
	c.Fails(c.TryDeploy("site", unhealthy), "web", "503")
	serves(t, c, "v1", c.Nodes[0])
	migrations(t, c, 2)

	// The database is updated first, and only an automatic rollback takes it back.
	auto := "x-tug: {rollback: auto}\n" + edit(unhealthy, "db1", "db2", "depends_on: {", "depends_on: {db: {condition: service_healthy}, ")
	c.Fails(c.TryDeploy("site", auto), "503", "release 1")
	c.Answers("http://10.77.0.2:5432/", `"version":"db1"`)
	serves(t, c, "v1", c.Nodes[0])
	migrations(t, c, 3)
	stop()
	c.Restarted("site", runs, "migrate", "db")
}

func TestRollbackReturnsToAnEarlierRelease(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 1)
	c.Deploy("site", site)
	c.Fails(c.Try("rollback", "-p", "site"), "no earlier good release")
	c.Deploy("site", edit(site, "v1", "v2"))
	c.Deploy("site", edit(site, "v1", "v3"))
	stop := c.Load(siteURL, c.Nodes[0])
	c.Run("rollback", "-p", "site")
	serves(t, c, "v2", c.Nodes[0])
	c.Run("rollback", "-p", "site", "1")
	serves(t, c, "v1", c.Nodes[0])
	stop()

	history := &tugv1.ListReleasesResponse{}
	c.JSON(history, "history", "-p", "site")
	if releases := history.Releases; len(releases) != 5 || releases[0].RollbackTo != 1 || releases[1].RollbackTo != 2 {
		t.Errorf("the history is %v", releases)
	}
}

func TestAReleaseOutlivesTugctlAndTheController(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 1)
	c.Deploy("site", migrated)
	stop := c.Load(siteURL, c.Nodes[0])
	slowly := func(version string) []string {
		return c.DeployArgs("site", edit(migrated, "VERSION: v1", "READY_AFTER: 2s, VERSION: "+version))
	}
	awaitRoll := func() {
		c.Eventually("the first replica to roll", func() error {
			if n := strings.Count(c.Runs("site")["web"], "["); n < 4 {
				return fmt.Errorf("web has %d containers", n)
			}
			return nil
		})
	}

	client := c.Background(slowly("v2")...)
	awaitRoll()
	client.Kill()
	c.Controller.Kill()
	c.StartController()
	c.Eventually("release 2 to finish by itself", func() error {
		if release := c.Status("site").Release; release.Number != 2 || release.State != tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED {
			return fmt.Errorf("the release is %v", release)
		}
		return nil
	})
	serves(t, c, "v2", c.Nodes[0])

	client = c.Background(slowly("v3")...)
	awaitRoll()
	c.Controller.Kill()
	c.StartController()
	if client.ExitCode() != 0 {
		t.Fatalf("tugctl did not sit out the restart:\n%s", client.Output())
	}
	serves(t, c, "v3", c.Nodes[0])
	migrations(t, c, 3)
	stop()
}

func TestAnUnreadyReplicaLeavesTheRoutesAndIsReplaced(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 1)
	c.Deploy("site", site)
	sick := c.Container(c.Nodes[2], "site", "web")
	_, _ = c.Request(c.Nodes[2], http.MethodGet, "http://"+sick.NetworkSettings.Networks["tug_site"].IPAddress+"/healthz?set=fail", "")

	browser := c.Browser(c.Nodes[0], nil)
	inRotation := func(want uint32) func() error {
		return func() error {
			if got := c.Status("site").Routes[0].Upstreams; got != want {
				return fmt.Errorf("%d replicas are in rotation", got)
			}
			for range 9 {
				if err := browser.Expect(http.MethodGet, siteURL+"healthz", "", http.StatusOK, ""); err != nil {
					return err
				}
			}
			return nil
		}
	}
	c.Eventually("the replica to leave the routes", inRotation(2))
	c.Eventually("its successor to join them", inRotation(3))
	if c.Container(c.Nodes[2], "site", "web").ID == sick.ID {
		t.Error("the unhealthy container was not replaced")
	}
}
