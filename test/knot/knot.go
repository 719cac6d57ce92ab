// Package knot gives a test a real authoritative DNS server that takes signed updates, on loopback or inside a test host.
package knot

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/tugctl/tug/test/hosts"
)

const (
	program = "/usr/sbin/knotd"
	// KeyName names the hmac-sha256 key that may update TXT records.
	KeyName = "tug"
	// Secret is that key, in base64.
	Secret = "c2VjcmV0LW9mLXRoZS10ZXN0cy1vd24tc2VydmVyISE="
)

const config = `server:
  rundir: %[1]s
  listen: %[2]s
  udp-workers: 1
  tcp-workers: 1
  background-workers: 1
database:
  storage: %[1]s
log:
  - target: stderr
    any: info
key:
  - id: %[3]s
    algorithm: hmac-sha256
    secret: %[4]s
acl:
  - id: challenges
    key: %[3]s
    action: update
    update-type: TXT
template:
  - id: default
    storage: %[1]s
    acl: challenges
    journal-content: none
zone:
`

// Server is a running Knot DNS.
type Server struct {
	// Address is IP:PORT. On a test host the port is 53.
	Address string
	t       testing.TB
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

// Start serves zones until the test ends. Each has the given lines, and a name server "ns" with the server's IP.
// A nil host means loopback.
func Start(t testing.TB, host *hosts.Host, zones map[string]string) *Server {
	t.Helper()
	if _, err := os.Stat(program); err != nil {
		hosts.Require(t, fmt.Errorf("it needs Debian's package knot: %w", err))
	}
	// An address of its own spares the race for a free port.
	ip, port := fmt.Sprintf("127.53.%d.%d", rand.N(256), 1+rand.N(254)), "15353"
	s, command := &Server{t: t, dial: new(net.Dialer).DialContext}, exec.CommandContext
	if host != nil {
		ip, port, s.dial, command = host.Address.String(), "53", host.DialContext, host.Command
	}
	s.Address = net.JoinHostPort(ip, port)

	// The path of its control socket must be short.
	dir, err := os.MkdirTemp("", "knot")
	s.must(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	text := fmt.Sprintf(config, dir, ip+"@"+port, KeyName, Secret)
	for zone, lines := range zones {
		text += "  - domain: " + zone + "\n"
		records := "$TTL 60\n@ SOA ns hostmaster 1 60 60 60 60\n@ NS ns\nns A " + ip + "\n" + lines + "\n"
		s.must(os.WriteFile(filepath.Join(dir, zone+".zone"), []byte(records), 0o600))
	}
	file := filepath.Join(dir, "knot.conf")
	s.must(os.WriteFile(file, []byte(text), 0o600))

	var log strings.Builder
	cmd := command(t.Context(), program, "--config", file)
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	s.must(cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // The test's context has killed it.
		if t.Failed() {
			t.Logf("Knot's log:\n%s", &log)
		}
	})
	for zone := range zones {
		hosts.Eventually(t, time.Minute, "Knot to serve "+zone, func() error {
			if records, err := s.Ask(zone, dns.TypeSOA); len(records) == 0 {
				return fmt.Errorf("no SOA record: %w", err)
			}
			return nil
		})
	}
	return s
}

// Ask returns the answer to one question.
func (s *Server) Ask(name string, kind uint16) ([]dns.RR, error) {
	conn, err := s.dial(s.t.Context(), "tcp", s.Address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := &dns.Client{Timeout: time.Minute}
	answer, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), &dns.Conn{Conn: conn})
	if err != nil {
		return nil, err
	}
	return answer.Answer, nil
}

// AwaitTXT waits until a name has just these TXT values.
func (s *Server) AwaitTXT(name string, want ...string) {
	s.t.Helper()
	hosts.Eventually(s.t, time.Minute, fmt.Sprintf("%s to have the TXT values %q", name, want), func() error {
		records, err := s.Ask(name, dns.TypeTXT)
		var got []string
		for _, rr := range records {
			if txt, ok := rr.(*dns.TXT); ok {
				got = append(got, txt.Txt...)
			}
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("it has %q", got)
		}
		return err
	})
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("DNS server: %v", err)
	}
}
