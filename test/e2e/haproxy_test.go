package e2e

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

// cdnConfig ends TLS on port 8443, and forwards plain HTTP with headers, as a CDN may.
const cdnConfig = `
listen cdn
    mode http
    bind :8443 ssl crt %s alpn h2,http/1.1
    option forwardfor
    http-request set-header X-Forwarded-Proto https
    server node1 10.77.0.1:80 no-send-proxy-v2
    server node2 10.77.0.2:80 no-send-proxy-v2
`

// haproxyConfig is the manual's, for the first two hosts. It polls more often, uses version 1 of the PROXY protocol
// on port 80, and retries nothing, so that it hides no loss.
func haproxyConfig(t *testing.T) string {
	_, config, _ := strings.Cut(read(t, "../../docs/reference/load-balancers.md"), "```haproxy\n")
	config, _, _ = strings.Cut(config, "```")
	return "global\n    maxconn 500\n" + edit(config,
		"10.0.0.2:80", "10.77.0.1:80 no-send-proxy-v2 send-proxy", "10.0.0.2:443", "10.77.0.1:443",
		"10.0.0.3:80", "10.77.0.2:80 no-send-proxy-v2 send-proxy", "10.0.0.3:443", "10.77.0.2:443",
		"inter 2s", "inter 300ms",
		"mode tcp", "mode tcp\n    retries 0\n    timeout check 30s")
}

// startHAProxy balances over the first two hosts.
func startHAProxy(t *testing.T, c *cluster.Cluster, on *cluster.Node, certificate cluster.Certificate) *hosts.Process {
	t.Helper()
	bundle := c.Write("haproxy", "bundle.pem", read(t, certificate.File)+read(t, certificate.KeyFile))
	config := c.Write("haproxy", "haproxy.cfg", haproxyConfig(t)+fmt.Sprintf(cdnConfig, bundle))
	haproxy := on.Spawn(t, images.Installed(t, "haproxy", "/usr/sbin/haproxy"), "-db", "-f", config)
	c.Eventually("HAProxy to listen", func() error {
		conn, err := on.DialContext(t.Context(), "tcp", "127.0.0.1:8443")
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return haproxy
}

// throughCDN returns the visitor with its HTTPS ended by HAProxy.
func (v visitor) throughCDN() visitor {
	dial := v.dial
	v.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		return dial(ctx, network, strings.Replace(address, ":443", ":8443", 1))
	}
	return v
}
