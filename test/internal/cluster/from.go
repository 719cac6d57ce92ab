package cluster

import (
	"context"
	"net"
	"net/http"
	"os/exec"
	"time"
)

// TugctlFrom returns a tugctl command for any host, for a test in which the first one may be down.
func (c *Cluster) TugctlFrom(ctx context.Context, from *Node, args ...string) *exec.Cmd {
	return from.Command(ctx, "env", c.tugctl(args)...)
}

// BrowserFrom is Browser for plain HTTP from any host. It gives up on a silent ingress after timeout.
func (c *Cluster) BrowserFrom(from, ingress *Node, timeout time.Duration) *Browser {
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return from.DialContext(ctx, network, net.JoinHostPort(ingress.Address.String(), "80"))
	}
	transport := &http.Transport{DialContext: dial, ResponseHeaderTimeout: timeout}
	c.t.Cleanup(transport.CloseIdleConnections)
	return &Browser{ctx: c.t.Context(), transport: transport}
}

// Close ends the connections that the browser keeps alive.
func (b *Browser) Close() { b.transport.CloseIdleConnections() }
