package bench

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
)

const (
	// The first WebSockets also pay for what a proxy sets up once, so they are not counted.
	firstWebSockets, idleWebSockets = 500, 5000
	webSocketMessage                = 1024
)

// BenchmarkIngressWebSockets measures how much a fresh proxy's memory grows for each WebSocket that has carried one
// message each way, and is then idle.
func BenchmarkIngressWebSockets(b *testing.B) {
	names := hostNames(1)
	c, proxies := startProxies(b, names, false)
	var costs []*figures.Series
	for _, p := range proxies {
		var open []net.Conn
		growTo := func(count int) (megabytes float64) {
			for len(open) < count {
				c.Eventually(p.name+" to open a WebSocket", func() error {
					conn, err := openWebSocket(b, c, names[0], p.port)
					if err == nil {
						open = append(open, conn)
					}
					return err
				})
			}
			time.Sleep(time.Second)
			return processMegabytes(b, p.processes(b))
		}
		before := growTo(firstWebSockets)
		growth := growTo(firstWebSockets+idleWebSockets) - before
		costs = append(costs, &figures.Series{Name: p.name, Unit: "KB", Values: []float64{1000 * growth / idleWebSockets}})
		// One that the proxy had closed would have cost it nothing.
		for _, conn := range open {
			must(b, echo(conn))
			must(b, conn.Close())
		}
	}
	figures.Print(b, "The proxy's memory (PSS) for each idle WebSocket", costs...)
}

func openWebSocket(t testing.TB, c *cluster.Cluster, host string, port int) (net.Conn, error) {
	config, err := websocket.NewConfig("ws://"+host+"/echo", "http://"+host)
	must(t, err)
	conn, err := c.DialVia(c.Nodes[0])(t.Context(), "tcp", fmt.Sprint(":", port))
	if err != nil {
		return nil, err
	}
	if _, err = websocket.NewClient(config, conn); err == nil {
		err = echo(conn)
	}
	if err != nil {
		_ = conn.Close()
	}
	return conn, err
}

// echo sends bytes, not frames, since that is what the app returns.
func echo(conn net.Conn) error {
	message := make([]byte, webSocketMessage)
	_, err := conn.Write(message)
	if err == nil {
		_, err = io.ReadFull(conn, message)
	}
	return err
}
