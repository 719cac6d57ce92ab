package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

func TestTheDoctorAndTheMetricsTellWhatIsWrong(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 2)
	one, two := c.Nodes[0], c.Nodes[1]
	sh := func(n *cluster.Node, script string) {
		t.Helper()
		output, err := n.Command(t.Context(), "sh", "-ec", script).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
	}
	// The disk is the machine's own, so it alone may be found broken.
	passes := func(saying ...string) {
		t.Helper()
		result := c.Try("doctor")
		if result.ExitCode != 0 && result.Stderr != "tugctl: broken: disk\n" {
			t.Fatal(result)
		}
		c.Says(result.Stdout, saying...)
	}
	get := func(n *cluster.Node, url string) string {
		t.Helper()
		answer, err := c.Request(n, http.MethodGet, url, "")
		must(t, err)
		return answer
	}
	const sound = "ok       overlay       unfragmented packets of full size (1500 bytes or more) cross all 2 paths"
	two.Flags = []string{"--metrics-listen", "127.0.0.1:9101", "--log-format", "json"}
	c.StartController("--metrics-listen", "127.0.0.1:9100")
	c.Join(c.Nodes...)

	// No project spans the nodes yet, and the probe leaves nothing behind.
	passes(sound, "ok       controllers", "ok       nodes", "ok       versions", "ok       clocks", "ok       certificates", "ok       binds",
		"ok       programs")
	c.Eventually("the probe to go", func() error {
		return two.Command(t.Context(), "sh", "-c", `test -z "$(ip -o link show type vxlan)" && ! nft list tables | grep tug`).Run()
	})

	sh(two, "nft 'add table inet wall; add chain inet wall in {type filter hook input priority 0;}; add rule inet wall in udp dport 4790 drop'")
	blocked := c.Try("doctor")
	c.Fails(blocked, "blocked: no VXLAN packet reaches host2 from host1", "let UDP 4790 through to 10.77.0.2")
	if strings.Contains(blocked.Stdout, "reaches host1") {
		t.Errorf("the way back is open, but %s", blocked)
	}
	sh(two, "nft delete table inet wall")

	// Both ends still say 1500. Fragments would fit the path.
	two.NarrowPath(t, 1400)
	c.Fails(c.Try("doctor", "--json"), "MTU too small: packets of 1400 bytes pass between host2 and host1, but not the 1500", "mtu 1400")
	sh(two, "ip link set eth0 mtu 1400")

	c.Deploy("app", `
services:
  web: {image: 'app:1', ports: ['8080:80', '0.0.0.0:8081:80'], x-tug: {placement: {nodes: [host1]}}}
  far: {image: 'app:1', x-tug: {placement: {nodes: [host2]}}}`)
	passes(strings.Replace(sound, "1500", "1400", 1), "web (project app) is open on 0.0.0.0:8081/tcp of host1")
	c.Answers(via(web, "http://far/"), "local_address")

	c.Says(get(one, "http://127.0.0.1:9100/metrics"), "tug_controller_leader 1", "tug_controller_quorum 1", `tug_nodes{state="online"} 2`,
		`tug_replicas_wanted{project="app",service="far"} 1`, `tug_replicas_ready{project="app",service="far"} 1`, `tug_releases_total{outcome="succeeded"} 1`)
	c.Says(get(two, "http://127.0.0.1:9101/metrics"), "tug_agent_connected 1", "tug_agent_docker_up 1")
	c.Says(get(one, "http://127.0.0.1:9100/readyz")+get(two, "http://127.0.0.1:9101/readyz"), "ok\nok\n")
	c.Says(two.Agent.Output(), `"msg":"connected to a controller","node":"host2"`)
	c.Says(c.Run("version").Stdout, "tugctl ", "\ncluster ")

	c.Controller.Kill()
	c.Eventually("the agent to miss its controller", func() error {
		if _, err := c.Request(two, http.MethodGet, "http://127.0.0.1:9101/readyz", ""); err == nil {
			return errors.New("it is still ready")
		}
		return nil
	})
	c.Says(get(two, "http://127.0.0.1:9101/metrics")+get(two, "http://127.0.0.1:9101/healthz"), "tug_agent_connected 0", "\nok\n")
}

func TestTheDoctorFindsThatDockerHasLostItsChains(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1)
	c.Says(c.Try("doctor").Stdout, "ok       nodes")
	must(t, c.Nodes[0].Command(t.Context(), "nft", "flush", "ruleset").Run())
	c.Fails(c.Try("doctor"), "Docker's iptables chains are gone on host1", "systemctl restart docker")
}
