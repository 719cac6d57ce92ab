package install

import (
	"path/filepath"
	"testing"

	"github.com/tugctl/tug/test/hosts"
)

func TestAClone(t *testing.T) {
	m := newMachine(t, startHosts(t, hosts.Server)[0])
	repository, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	m.prepare(`git clone -q "file://$1" tug; cd tug; make
		cp -r examples/hello ..; cd examples/hello; CGO_ENABLED=0 go build -o ../../../hello/hello .`, repository)
	// As under sudo, Go is not on the PATH.
	m.run("cd tug; make install; cd ../hello; rm -rf ../tug")
	m.run("tugd --version; tugd controller --service --agent --ingress; tugctl deploy")
	const visit = "curl -fsSL --cacert /var/lib/tug/controller/local-ca.crt http://hello.localhost/"
	m.run(visit, "visitor number 1")

	t.Log("A lone server on loopback can take an address later.")
	m.run("tugd controller --service --listen 10.77.0.1:7443 --agent --address 10.77.0.1 --ingress; tugctl controller ls", "10.77.0.1:7443")
	m.await("tugctl node ls | grep 'online *10.77.0.1'")
	m.run(visit, "visitor number 2")

	m.checkDockerStaysStopped()
	m.await(visit + " | grep 'visitor number'")

	t.Log("It is back after a reboot, even if Docker is not set to start.")
	m.run("systemctl disable docker.service docker.socket")
	m.RebootCleanly(t)
	m.await(visit + " | grep 'visitor number'")
}
