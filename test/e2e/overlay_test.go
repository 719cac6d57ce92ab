package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
)

const tiers = `
services:
  web:
    image: app:1
    ports: ["8080:80"]
    networks: [front]
    x-tug: {placement: {nodes: [host1]}}
  api:
    image: app:1
    environment: {NAME: api}
    networks:
      front: {aliases: [backend]}
      back:
    x-tug: {placement: {nodes: [host2]}} # api
  db:
    image: app:1
    container_name: main-db
    environment: {NAME: db-of-PROJECT}
    networks:
      back: {ipv4_address: 192.168.77.10}
    x-tug: {placement: {nodes: [host3]}}
networks:
  front:
  back:
    internal: true
    ipam: {config: [{subnet: 192.168.77.0/24}]}
`

// via is the URL at which the app at base fetches another URL.
func via(base, url string) string { return base + "/get?url=" + strings.ReplaceAll(url, "?", "%3F") }

func unreachable(t *testing.T, c *cluster.Cluster, url string) {
	t.Helper()
	if answer, err := c.Request(c.Nodes[0], http.MethodGet, url, ""); err == nil || !strings.Contains(err.Error(), "502") {
		t.Errorf("%s gives %q, %v; want the app's 502", url, answer, err)
	}
}

func TestTheOverlayConnectsWhatComposeWouldAndNothingElse(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3)
	one := edit(tiers, "PROJECT", "one")
	c.Deploy("one", one)
	c.Fails(c.TryDeploy("two", edit(tiers, "8080", "8081", "main-db", "other-db")), "192.168.77.0/24")
	c.Deploy("two", edit(tiers, "PROJECT", "two", "8080", "8081", "main-db", "other-db", "77.10", "78.10", "77.0", "78.0"))
	const two = "http://10.77.0.1:8081"

	c.Answers(via(web, "http://backend/"), `"name":"api"`)
	c.Answers(via(web, via("http://api", "http://db/")), "db-of-one")
	c.Answers(via(web, via("http://api", "http://main-db/")), `"local_address":"192.168.77.10:80"`)
	c.Answers(via(two, via("http://api", "http://db/")), "db-of-two")
	for _, url := range []string{
		via(web, "http://db/"),
		via(web, "http://192.168.77.10/"),
		via(two, via("http://api", "http://db.one.tug/")),
		via(two, via("http://api", "http://192.168.77.10/")),
		via(two, "http://"+c.Container(c.Nodes[1], "one", "api").NetworkSettings.Networks["tug_one_front"].IPAddress+"/"),
	} {
		unreachable(t, c, url)
	}

	// A move keeps the address, so it works at the first request, even for a caller that has cached it.
	runs := c.Runs("one")
	address := c.Container(c.Nodes[1], "one", "api").NetworkSettings.Networks["tug_one_front"].IPAddress
	for _, node := range []string{"host3", "host1", "host2"} {
		c.Deploy("one", edit(one, "[host2]}} # api", "["+node+"]}}"))
		c.Answers(via(web, via("http://"+address, "http://db/")), "db-of-one")
		runs = c.Restarted("one", runs, "api")
	}

	// With no controller, the overlay comes back after Docker has restarted.
	c.Controller.Kill()
	c.Nodes[1].RestartDocker(t)
	c.AwaitAnswer(via(web, via("http://api", "http://db/")), "db-of-one")
}

func TestALargeResponseCrossesANarrowLink(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 2)
	// This is Tailscale's MTU. Less VXLAN's bytes, it is below the least that IPv6 allows.
	for _, n := range c.Nodes {
		if output, err := n.Command(t.Context(), "ip", "link", "set", "eth0", "mtu", "1280").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	c.StartController()
	c.Join(c.Nodes...)
	c.Deploy("app", `
services:
  web: {image: 'app:1', ports: ['8080:80'], networks: [default, dual], x-tug: {placement: {nodes: [host1]}}}
  far: {image: 'app:1', x-tug: {placement: {nodes: [host2]}}}
  six: {image: 'app:1', networks: [dual], x-tug: {placement: {nodes: [host2]}}}
networks:
  dual: {enable_ipv6: true, ipam: {config: [{subnet: 'fd00:77::/64'}]}}`)
	for _, name := range []string{"far", "six"} {
		answer, err := c.Request(c.Nodes[0], http.MethodGet, via(web, "http://"+name+"/bytes?n=10000000"), "")
		if err != nil || len(answer) != 10_000_000 {
			t.Errorf("%s: got %d bytes, %v", name, len(answer), err)
		}
	}
}

func TestCallersInsideTheProjectLoseNothingInARoll(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 2, 1)
	file := `
services:
  web:
    image: app:1
    x-tug:
      placement: {nodes: [host1]}
      ingress: {host: site.example.com, port: 80, tls: "off"}
  api:
    image: app:1
    environment: {VERSION: v1, READY_AFTER: 1s}
    x-tug:
      placement: {nodes: [host1, host2]}
      health: {type: http, path: /healthz}
      rollout: {strategy: rolling}
`
	c.Deploy("site", file)
	if ports := c.Container(c.Nodes[0], "site", "web").HostConfig.PortBindings; len(ports) > 0 {
		t.Errorf("web publishes %v", ports)
	}
	// /healthz fails on a replica that is not ready yet.
	browser, rolled := c.Browser(c.Nodes[0], nil), c.Background(c.DeployArgs("site", edit(file, "v1", "v2"))...)
	for done := false; !done; {
		select {
		case <-rolled.Done():
			done = true
		case <-time.After(20 * time.Millisecond):
		}
		must(t, browser.Expect(http.MethodGet, via("http://site.example.com", "http://api/healthz"), "", http.StatusOK, ""))
	}
	if rolled.ExitCode() != 0 {
		t.Fatal(rolled.Output())
	}
	must(t, browser.Expect(http.MethodGet, via("http://site.example.com", "http://api/"), "", http.StatusOK, `"version":"v2"`))
}

// Docker's own address pools end at 31 networks.
func TestManyProjectsFitOnOneNode(t *testing.T) {
	t.Parallel()
	projects := sized(35, 100)
	c := cluster.Start(t, 1)
	var deploys errgroup.Group
	deploys.SetLimit(10)
	for i := range projects {
		args := c.DeployArgs(fmt.Sprint("p", i), "services: {web: {image: 'app:1'}}")
		deploys.Go(func() error { return c.Try(args...).Err() })
	}
	must(t, deploys.Wait())
	listing := &tugv1.ListProjectsResponse{}
	c.JSON(listing, "status", "--all")
	ready := 0
	for _, project := range listing.Projects {
		if project.Replicas[0].Status.State == tugv1.ContainerState_CONTAINER_STATE_READY {
			ready++
		}
	}
	if ready != projects {
		t.Errorf("%d projects are ready", ready)
	}
}
