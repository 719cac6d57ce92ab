package install

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/hosts"
)

// containerStarts changes when any container does.
const containerStarts = "docker inspect --format '{{.Id}} {{.State.StartedAt}}' $(docker ps -q) | sort"

// notes is an app whose requests cross all three servers, when they come in at the third.
const notes = `
name: notes
services:
  web:
    image: nginx:1.27
    x-tug:
      placement: {nodes: [host1]}
      ingress: {host: notes.example.com, port: 80, tls: "off"}
  db:
    image: nginx:1.27
    volumes: ["data:/data"]
    x-tug:
      placement: {nodes: [host2]}
  exporter:
    image: nginx:1.27
    network_mode: host
    environment: {PORTS: "9000"}
    x-tug:
      placement: {nodes: [host1]}
volumes:
  data:
`

// A cluster is the machines of the getting-started page.
type cluster struct{ app1, app2, app3, laptop *machine }

func (c cluster) servers() []*machine { return []*machine{c.app1, c.app2, c.app3} }

func curl(ingress *machine, host, path string) string {
	return fmt.Sprintf("curl -fsS --max-time 10 -H 'Host: %s' 'http://%s%s'", host, ingress.Address, path)
}

func visitShop(ingress *machine) string { return curl(ingress, "shop.example.com", "/") }

// readNote succeeds if web gets from db what was written to db's volume.
func readNote(ingress *machine) string {
	return curl(ingress, "notes.example.com", "/get?url=http://db/file?path=/data/note") + " | grep -x kept"
}

func TestThePackageFromGettingStartedToItsPurge(t *testing.T) {
	all := startHosts(t, hosts.Server, hosts.Server, hosts.Server, hosts.Server, hosts.Machine)
	c := cluster{
		app1: newMachine(t, all[0]), app2: newMachine(t, all[1]), app3: newMachine(t, all[2]), laptop: newMachine(t, all[3]),
	}
	for _, m := range append(c.servers(), c.laptop) {
		m.prepare(`cp "$1"/* .`, *dist)
	}
	c.laptop.run("sha256sum --check SHA256SUMS")
	c.laptop.run("tar -C /usr/local --strip-components 1 --no-overwrite-dir -xf tug_*_linux_" + runtime.GOARCH + ".tar.gz")

	follow(t, c, "guide/getting-started.md")
	checkInstalling(t, c)
	checkUnits(t, c)
	checkAppsBehindTheFirewall(t, c)
	checkDoctor(t, c)
	checkUpgrade(t, c)
	checkPurge(t, c)
	c.app2.checkDockerStaysStopped()
	c.awaitHealth()
	checkReboots(t, c)
	checkPackagedExample(t, c, all[4])
}

func checkInstalling(t *testing.T, c cluster) {
	t.Log("Installing starts nothing, and a refused token is told at once.")
	c.laptop.run("dpkg -i tug_*.deb; test ! -e /etc/tug; test ! -e /var/lib/tug; test $(systemctl is-enabled tug-agent.service) = disabled")
	c.laptop.run("dpkg --status tug", "Depends: restic, rsync")
	c.laptop.run("for prefix in /usr /usr/local; do systemd-analyze verify --man=no $prefix/lib/systemd/system/tug-*.service; done")
	c.laptop.run(`token=$(TUG_CONFIG=admin.yaml tugctl node token --ttl 1ms)
		tugd agent --service --join $token || echo "exit $?"`, "tug-agent.service has stopped", "expired", "exit 1")
	c.laptop.run("systemctl disable --now tug-agent.service")

	t.Log("A machine is one node.")
	c.app1.run(`tugd agent --service || echo "exit $?"`, "already a node", "exit 1")
	c.app2.run(`tugd controller --service --agent || echo "exit $?"`, "already a node", "exit 1")
}

func checkUnits(t *testing.T, c cluster) {
	t.Log("The units have root's HOME, write nothing there, and start again when they die.")
	c.app2.run("stat -c %a /etc/tug/agent.env", "600")
	for _, unit := range []string{"tug-agent", "tug-controller"} {
		c.app2.run("grep -zx HOME=/root /proc/$(" + mainPid(unit) + ")/environ")
	}
	c.app2.run(`if { journalctl --unit 'tug-*'; cat /var/lib/tug/agent/ingress/stderr; } | grep HOME; then exit 1; fi
		test -z "$(find /root -iname '*caddy*')"`)
	dead := strings.TrimSpace(c.app2.run(mainPid("tug-agent")))
	c.app2.run("kill -KILL " + dead)
	c.app2.await("systemctl is-active tug-agent; test $(" + mainPid("tug-agent") + ") != " + dead)
	c.app1.await("tugctl doctor")
}

func mainPid(unit string) string { return "systemctl show --property MainPID --value " + unit }

func checkAppsBehindTheFirewall(t *testing.T, c cluster) {
	t.Log("Apps serve through every ingress, across nodes, also after ufw has reloaded.")
	c.app1.run("mkdir ~/notes; cd ~/notes; cat >compose.yaml <<'END'" + notes + "END\ntugctl deploy")
	c.app1.run("tugctl exec db /app append /data/note kept </dev/null")
	for _, m := range c.servers() {
		c.laptop.run(readNote(m))
		m.run("ufw reload")
	}
	for _, m := range c.servers() {
		c.laptop.run(readNote(m) + "\n" + visitShop(m))
	}
	c.laptop.run(curl(c.app3, "notes.example.com", "/get?url=http://db/bytes?n=1000000")+" | wc -c", "1000000")

	t.Log("A container reaches its own node once the firewall page has been followed.")
	callNode := curl(c.app1, "notes.example.com", "/get?url=http://10.77.0.1:9000/")
	c.laptop.run(callNode+" || true", "502")
	follow(t, c, "reference/firewall.md")
	c.laptop.run(callNode, `"hostname":"host1"`)
}

func checkDoctor(t *testing.T, c cluster) {
	t.Log("The doctor passes the ports of the docs, and names the node that lacks one.")
	c.app1.run("tugctl doctor | tee ~/findings; for check in controllers nodes programs overlay; do grep -q \"^ok *$check\" ~/findings; done")
	const rule = "allow from 10.77.0.0/24 to any port 4790 proto udp"
	c.app3.run("ufw delete " + rule)
	c.app1.run(`tugctl doctor || echo "exit $?"`, "no VXLAN packet reaches host3", "4790", "exit 1")
	c.app3.run("ufw " + rule)
	c.awaitHealth()
}

func checkUpgrade(t *testing.T, c cluster) {
	t.Log("An upgrade restarts the daemons and replaces the ingress, but no container.")
	before := map[*machine]string{}
	for _, m := range c.servers() {
		before[m] = m.run(containerStarts)
	}
	for _, m := range c.servers() {
		const daemons = "pgrep --full '^/usr/bin/tugd (agent|controller)'"
		old := strings.Fields(m.run(daemons))
		m.run("dpkg -i ~/tug_*.deb")
		c.laptop.run(visitShop(m) + "\n" + readNote(m))
		for _, pid := range old {
			m.run("test ! -e /proc/" + pid)
		}
		m.await(`journalctl "_SYSTEMD_INVOCATION_ID=$(systemctl show --property InvocationID --value tug-controller)" |
			grep 'ready for tugctl'`)
		c.awaitHealth()
		m.run(fmt.Sprintf("test $(%s | wc -l) = %d", daemons, len(old)))
	}
	for _, m := range c.servers() {
		m.await(`test "/proc/$(find /var/lib/tug -maxdepth 4 -path '*/ingress/pid' -exec cat {} +)/exe" -ef /usr/bin/tugd`)
		if m.run(containerStarts) != before[m] {
			t.Errorf("the upgrade restarted a container on %s", m.Name)
		}
	}
}

func checkPurge(t *testing.T, c cluster) {
	t.Log("A purge keeps the data, with which the node comes back without a token.")
	m := c.app2
	containers := m.run(containerStarts)
	m.run("dpkg -P tug; test ! -e /etc/tug; test ! -e /usr/bin/tugd; " + visitShop(m))
	m.run("if systemctl is-active tug-agent tug-controller || ls /etc/systemd/system/*.wants | grep ^tug-; then exit 1; fi")
	m.run("if systemctl cat docker | grep -i tug; then exit 1; fi")
	if m.run(containerStarts) != containers {
		t.Error("the purge touched a container")
	}
	m.run("dpkg -i tug_*.deb; tugd agent --service --address 10.77.0.2 --ingress --metrics-listen 127.0.0.1:9180")
	m.run("curl -fsS http://127.0.0.1:9180/healthz; tugd controller --service --listen 10.77.0.2:7443")
	c.awaitHealth()
}

// checkDockerStaysStopped stops Docker, leaves both a running and a restarted agent time to call it, and starts it again.
func (m *machine) checkDockerStaysStopped() {
	m.t.Log("The agent does not start a Docker that was stopped.")
	for _, command := range []string{"systemctl stop docker", "systemctl try-restart tug-controller tug-agent"} {
		m.run(command + "; sleep 4; systemctl is-active docker.socket; test $(systemctl is-active docker.service) = inactive")
	}
	m.run("systemctl start docker")
}

func checkReboots(t *testing.T, c cluster) {
	t.Log("The others go on without the first, and it is back after a power cut.")
	c.app1.PowerOff(t)
	c.laptop.await("TUG_CONFIG=admin.yaml tugctl node ls | grep -E 'host1 .*(offline|lost)'")
	c.laptop.await(visitShop(c.app3))
	c.app1.PowerOn(t, nil)
	c.awaitHealth()

	t.Log("The apps, their data and the firewall are back after a reboot of each server.")
	for _, m := range c.servers() {
		m.RebootCleanly(t)
		c.awaitHealth()
		m.checkFirewall()
		m.run("systemctl is-system-running --wait || { systemctl --failed; exit 1; }")
	}
}

// checkPackagedExample adds a node without systemd for an example that limits its CPU. A hosts.Server cannot do that
// on a machine that keeps its controllers in cgroup v1.
func checkPackagedExample(t *testing.T, c cluster, node *hosts.Host) {
	t.Log("An example from the package runs.")
	token := printedToken.FindString(c.app1.run("tugctl node token; cp /usr/bin/tugd ~"))
	node.Spawn(t, filepath.Join(c.app1.Home(), "tugd"), "agent", "--join", token,
		"--address", node.Address.String(), "--data-dir", filepath.Join(node.Dir, "agent"))
	c.app1.await("tugctl node ls | grep '" + node.Name + " .*online'")
	c.app1.run("tugctl node label " + node.Name + " region=eu-west; tugctl deploy -f /usr/share/doc/tug/examples/spheron/icl.yaml")
	c.app1.await("curl -fsS http://web.spheron.localhost/")
}

// awaitHealth waits until every node is online, the doctor finds nothing broken, and every ingress serves both apps.
func (c cluster) awaitHealth() {
	c.laptop.t.Helper()
	c.laptop.await("export TUG_CONFIG=admin.yaml; test $(tugctl node ls | grep -c ' online') = 3; tugctl doctor")
	for _, m := range c.servers() {
		c.laptop.await(visitShop(m) + "\n" + readNote(m))
	}
}
