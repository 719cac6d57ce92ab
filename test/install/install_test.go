package install

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

const (
	visit = "curl -fsS -H 'Host: shop.example.com' http://127.0.0.1/"
	// starts changes when any container does.
	starts = "docker inspect --format '{{.Id}} {{.State.StartedAt}}' $(docker ps -q) | sort"
)

// followGettingStarted runs each of the page's blocks where its first line says, with the hosts'
// names and addresses, and the last token printed.
func followGettingStarted(t *testing.T, machines map[string]*machine) {
	page, err := os.ReadFile("../../docs/getting-started.md")
	if err != nil {
		t.Fatal(err)
	}
	var token string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(page), -1) {
		place, script, _ := strings.Cut(block[1], "\n")
		m := machines[strings.TrimPrefix(place, "# on ")]
		if m == nil {
			t.Fatalf("%q names no machine", place)
		}
		if place == "# on laptop" {
			admin := machines["app3"].Dir + "/admin.yaml"
			machines["app3"].run("cp /var/lib/tug/controller/admin.yaml " + admin)
			m.run("cp " + admin + " .")
		}
		out := m.run(strings.NewReplacer("10.0.0.", "10.77.0.", "app1", "host1", "app2", "host2", "app3", "host3", "TOKEN", token).Replace(script))
		if printed := regexp.MustCompile(`(?m)^tug-(node|controller)-\S+$`).FindString(out); printed != "" {
			token = printed
		}
	}
}

func TestThePackageFromGettingStartedToItsPurge(t *testing.T) {
	all := startMachines(t, 4)
	if *deb == "" {
		t.Fatal("there is no package: run make dist")
	}
	app1, app2, app3, laptop := all[0], all[1], all[2], all[3]
	for _, m := range all {
		m.run("cp '" + *deb + "' .")
	}
	laptop.run("(cd '" + filepath.Dir(*deb) + "'; sha256sum --check SHA256SUMS; cp tug_*_linux_" + runtime.GOARCH + ".tar.gz " + laptop.dir + ")")
	laptop.run("tar -C /usr/local --strip-components 1 --no-overwrite-dir -xf tug_*.tar.gz")
	followGettingStarted(t, map[string]*machine{"app1": app1, "app2": app2, "app3": app3, "laptop": laptop})

	t.Log("Installing starts nothing, and a refused token is told at once.")
	laptop.run("dpkg -i tug_*.deb; test ! -e /etc/tug; test ! -e /var/lib/tug; test $(systemctl is-enabled tug-agent.service) = disabled")
	laptop.run("systemd-analyze verify --man=no /usr/lib/systemd/system/tug-*.service; systemd-analyze verify --man=no /usr/local/lib/systemd/system/tug-*.service")
	laptop.run(`token=$(TUG_CONFIG=admin.yaml tugctl node token --ttl 1ms)
		tugd agent --service --join $token || echo "exit $?"`, "tug-agent.service has stopped", "exit 1")

	t.Log("A machine is one node.")
	app1.run(`tugd agent --service || echo "exit $?"`, "already a node", "exit 1")
	app2.run(`tugd controller --service --agent || echo "exit $?"`, "already a node", "exit 1")

	app1.run(`tugctl node label host1 region=eu-west
		tugctl deploy -f /usr/share/doc/tug/examples/spheron/icl.yaml`)
	app1.await("curl -fsS http://web.spheron.localhost/")

	t.Log("An upgrade restarts the daemons, and neither containers nor the ingress.")
	const daemons, ingress = "cat /run/systemd/system/*.pid", "cat /var/lib/tug/agent/ingress/pid"
	app2.run("stat -c %a /etc/tug/agent.env", "600")
	containers, pids, proxy := app2.run(starts), app2.run(daemons), app2.run(ingress)
	app2.run("dpkg -i tug_*.deb; " + visit)
	for _, pid := range strings.Fields(pids) {
		app2.run("test ! -e /proc/" + pid)
	}
	app2.await("test $(grep -c 'ready for tugctl' /var/log/tug-controller.service) = 2")
	app1.await("tugctl node ls | grep 'host2 .*online'")
	app2.run("systemctl is-active tug-agent.service; " + visit)
	if app2.run(starts) != containers || app2.run(ingress) != proxy {
		t.Error("the upgrade restarted a container or the ingress")
	}

	t.Log("A purge keeps the data, with which the node comes back without a token.")
	app2.run("dpkg -P tug; test ! -e /etc/tug; test ! -e /usr/bin/tugd; " + visit)
	app2.run("if systemctl is-active tug-agent.service || ls /etc/systemd/system/*.wants | grep ^tug-; then exit 1; fi")
	if app2.run(starts) != containers {
		t.Error("the purge touched a container")
	}
	app2.run("dpkg -i tug_*.deb; tugd agent --service --address 10.77.0.2 --ingress --metrics-listen 127.0.0.1:9180")
	app2.run("curl -fsS http://127.0.0.1:9180/healthz; tugd controller --service --listen 10.77.0.2:7443")
	app1.await("tugctl node ls | grep 'host2 .*online'")

	t.Log("The others go on without the first, and it is back after a reboot.")
	app1.PowerOff(t)
	laptop.await("TUG_CONFIG=admin.yaml tugctl node ls | grep 'host1 .*offline'")
	app3.await(visit)
	app1.PowerOn(t, nil)
	app1.run("systemctl boot")
	app1.await("tugctl node ls | grep 'host1 .*online' && " + visit)
	app3.Reboot(t)
	app3.run("systemctl boot")
	app3.await("tugctl node ls | grep 'host3 .*online' && " + visit)
}

func TestAClone(t *testing.T) {
	m := startMachines(t, 1)[0]
	m.run("git clone -q 'file://" + absolute(t, "../..") + "' tug; cd tug; make")
	// As under sudo, Go is not on the PATH.
	m.run("PATH=/usr/bin:/bin make install")
	m.run("cp -r examples/hello ..; (cd examples/hello; CGO_ENABLED=0 go build -o ../../../hello/hello .); cd ../hello; rm -rf ../tug")
	m.run("tugd --version; tugd controller --service --agent --ingress; tugctl deploy")
	m.run("curl -fsSL --cacert /var/lib/tug/controller/local-ca.crt http://hello.localhost/", "visitor number 1")

	t.Log("A lone server on loopback can take an address later.")
	m.run("tugd controller --service --listen 10.77.0.1:7443 --agent --address 10.77.0.1 --ingress; tugctl controller ls", "10.77.0.1:7443")
	m.await("tugctl node ls | grep 'online *10.77.0.1'")
	m.run("curl -fsSL --cacert /var/lib/tug/controller/local-ca.crt http://hello.localhost/", "visitor number 2")
}
