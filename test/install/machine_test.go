package install

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tugctl/tug/test/hosts"
)

var dist = flag.String("dist", "", "run the trials, which take minutes, with the packages in this folder")

const (
	// patience is how long a machine may take to reach a state.
	patience = 90 * time.Second
	// scriptTimeout is above the time that tugd and tugctl wait before they say what is wrong.
	scriptTimeout = 6 * time.Minute
)

// A machine is a Debian server with systemd, Docker, ufw as it is when just enabled, and test/app as nginx.
type machine struct {
	*hosts.Host
	t *testing.T
	// dir is the folder in which its last script ended.
	dir string
}

func startHosts(t *testing.T, daemons ...hosts.Daemon) []*hosts.Host {
	if *dist == "" {
		t.Skip("make install-trial runs this")
	}
	all := hosts.StartWith(t, daemons...)
	for _, host := range all {
		host.LoadApp(t, "nginx:1.27")
	}
	return all
}

// newMachine takes a host that is a hosts.Server.
func newMachine(t *testing.T, host *hosts.Host) *machine {
	m := &machine{Host: host, t: t, dir: "/root"}
	m.run("ufw --force enable")
	m.checkFirewall()
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := host.Shell(context.Background(), t, "journalctl --lines 40 --unit 'tug-*'").CombinedOutput()
			t.Logf("%s:\n%s", host.Name, logs)
		}
	})
	return m
}

func (m *machine) checkFirewall() {
	m.t.Helper()
	m.run("ufw status verbose; iptables --list-rules INPUT", "Status: active", "deny (incoming)", "deny (routed)", "-P INPUT DROP")
}

// prepare runs a script outside the machine, with the test's own tools, in the folder that is the machine's /root.
func (m *machine) prepare(script string, args ...string) {
	m.t.Helper()
	cmd := exec.CommandContext(m.t.Context(), "bash", append([]string{"-ec", script, "-"}, args...)...)
	cmd.Dir = m.Home()
	if out, err := cmd.CombinedOutput(); err != nil {
		m.t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (m *machine) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(m.t.Context(), scriptTimeout)
	defer cancel()
	out, err := m.Shell(ctx, m.t, "cd '"+m.dir+"'\n"+script+"\npwd >~/.last-folder").CombinedOutput()
	if err != nil {
		return string(out), err
	}
	dir, err := os.ReadFile(filepath.Join(m.Home(), ".last-folder"))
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
	hosts.Eventually(m.t, patience, m.Name+"$ "+script, func() error {
		if out, err := m.try(script); err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	})
}
