package proxy

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/hosts"
)

// haproxy runs HAProxy with a listen section for each of the settings, and returns their addresses.
// It calls its servers from trustedIP.
func (f *front) haproxy(sections ...string) (addresses []string) {
	const program = "/usr/sbin/haproxy"
	_, err := exec.LookPath(program)
	hosts.Require(f.t, err)
	dir := f.t.TempDir()
	certificate := f.certificate()
	f.must(os.WriteFile(filepath.Join(dir, "site.pem"), slices.Concat(certificate.Chain, certificate.Key), 0o600))

	cmd := exec.CommandContext(f.t.Context(), program, "-db", "-f", "config")
	config := "global\n maxconn 100\n nbthread 1\ndefaults\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n" +
		" timeout check 1m\n source " + trustedIP + "\n"
	for i, section := range sections {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		f.must(err)
		file, err := listener.File()
		f.must(err)
		f.t.Cleanup(func() { _, _ = listener.Close(), file.Close() })
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
		addresses = append(addresses, listener.Addr().String())
		config += fmt.Sprintf("listen l%d\n bind fd@%d %s\n", i, 3+i, section)
	}
	config = strings.NewReplacer("PLAIN", f.plain, "SECURE", f.secure).Replace(config)
	f.must(os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600))
	cmd.Dir, cmd.Stderr = dir, f.t.Output()
	f.must(cmd.Start())
	f.t.Cleanup(func() { _ = cmd.Wait() })
	return addresses
}

func TestBehindHAProxy(t *testing.T) {
	f := startFront(t, true, clientTimeouts)
	f.route(nil, f.app(tellClient))
	const (
		endsTLS = "ssl crt site.pem\n"
		forward = " mode http\n option forwardfor\n http-request set-header X-Forwarded-Proto https\n"
		check   = "\n option httpchk GET " + healthPath + "\n default-server check inter 100ms fall 1 rise 1\n"
	)
	addresses := f.haproxy(
		check+" server a PLAIN send-proxy",
		check+" server a PLAIN send-proxy-v2",
		check+" server a SECURE send-proxy-v2 check-ssl verify none",
		endsTLS+" server a PLAIN send-proxy-v2-ssl",
		endsTLS+forward+" server a PLAIN",
		endsTLS+forward+" server a PLAIN proto h2",
	)
	plain := func(address string) func() string {
		return func() string { return f.dial(strangerIP, address).get("plain.test", "/", claimsAddress, claimsTLS) }
	}
	secure := func(address string) func() string {
		return func() string {
			return f.dial(strangerIP, address).withTLS("secure.test").get("secure.test", "/", claimsAddress)
		}
	}
	for _, address := range addresses[3:] {
		f.want(secure(address)(), "200 127.0.0.3 https")
	}
	// The checks take the ingress out, and then let it in again.
	f.leaving.Store(true)
	f.await("no answer", plain(addresses[0]))
	f.await("no answer", plain(addresses[1]))
	f.await("no answer", secure(addresses[2]))
	f.leaving.Store(false)
	f.await("200 127.0.0.3 http", plain(addresses[0]))
	f.await("200 127.0.0.3 http", plain(addresses[1]))
	f.await("200 127.0.0.3 https", secure(addresses[2]))
}
