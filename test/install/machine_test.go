package install

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tugctl/tug/test/hosts"
)

var (
	trial = flag.Bool("trial", false, "run the trials, which take minutes")
	deb   = flag.String("deb", "", "the package to install")
)

const (
	patience = 90 * time.Second
	// buildPatience allows for compiling every dependency.
	buildPatience = 20 * time.Minute
)

// A machine is a host with files of its own, a stand-in for systemd, and test/app as nginx.
type machine struct {
	*hosts.Host
	t *testing.T
	// dir is the folder in which its last script ended.
	dir string
}

func startMachines(t *testing.T, n int) (machines []*machine) {
	if !*trial {
		t.Skip("make install-trial runs this")
	}
	for _, host := range hosts.Start(t, n) {
		host.OwnFiles(t)
		host.LoadApp(t, "nginx:1.27")
		m := &machine{Host: host, t: t, dir: filepath.Join(host.Dir, "home")}
		if err := os.Mkdir(m.dir, 0o755); err != nil {
			t.Fatal(err)
		}
		m.run("mv /usr/bin/systemctl /usr/bin/systemctl.real; cp '" + absolute(t, "testdata/systemctl") + "' /usr/bin; systemctl boot")
		t.Cleanup(func() {
			if t.Failed() {
				logs, _ := host.Shell(context.Background(), t, "/", "tail -n 25 /var/log/tug-*").CombinedOutput()
				t.Logf("%s:\n%s", host.Name, logs)
			}
		})
		machines = append(machines, m)
	}
	return machines
}

func absolute(t *testing.T, path string) string {
	path, err := filepath.Abs(path)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func (m *machine) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(m.t.Context(), buildPatience)
	defer cancel()
	last := filepath.Join(m.Dir, "last-folder")
	out, err := m.Shell(ctx, m.t, m.dir, script+"\npwd >"+last).CombinedOutput()
	if err != nil {
		return string(out), err
	}
	dir, err := os.ReadFile(last)
	m.dir = strings.TrimSpace(string(dir))
	return string(out), err
}

// run runs a script, which must succeed and say each of these things.
func (m *machine) run(script string, saying ...string) string {
	m.t.Helper()
	out, err := m.try(script)
	m.t.Logf("%s$ %s\n%s", m.Name, script, out)
	if err != nil {
		m.t.Fatal(err)
	}
	for _, thing := range saying {
		if !strings.Contains(out, thing) {
			m.t.Fatalf("want %q", thing)
		}
	}
	return out
}

func (m *machine) await(script string) {
	m.t.Helper()
	hosts.Eventually(m.t, patience, script, func() error {
		_, err := m.try(script)
		return err
	})
}
