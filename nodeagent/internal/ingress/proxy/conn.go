package proxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A conn leads to a replica. It hides TCPConn.ReadFrom, which would bypass Write.
type conn struct {
	net.Conn
	tcp         *net.TCPConn
	sendTimeout time.Duration

	mu sync.Mutex
	// doubters counts the requests for which it is probed. Over HTTP/2 there may be several.
	doubters int
}

func (c *conn) Write(p []byte) (int, error) {
	if c.sendTimeout > 0 {
		_ = c.SetWriteDeadline(time.Now().Add(c.sendTimeout))
	}
	return c.Conn.Write(p)
}

func (c *conn) CloseWrite() error { return c.tcp.CloseWrite() }

// probeAfter makes the connection fail if the peer is silent between the end of
// ctx and a call to stop. This tells a lost node from a slow replica that is
// draining, whose kernel answers keep-alive probes however long it takes.
func (c *conn) probeAfter(ctx context.Context) (stop func()) {
	probing := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		// The kernel would not look at the new limit before its next retransmission, which is seconds away.
		if c.retransmissions() >= silentRetransmissions {
			_ = c.tcp.SetLinger(0)
			_ = c.Close()
		}
		giveUp := silentAfter
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			giveUp = routedSilentAfter
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.doubters++
		c.probe(time.Second, giveUp)
		close(probing)
	})
	return func() {
		if !cancel() {
			<-probing
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.doubters--; c.doubters == 0 {
				c.probe(0, 0)
			}
		}
	}
}

// probe takes zero for the defaults. It can fail only on a closed connection.
func (c *conn) probe(every, giveUp time.Duration) {
	_ = c.tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: every, Interval: every})
	if raw, err := c.tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(giveUp.Milliseconds()))
		})
	}
}

// retransmissions counts those of the oldest data that the peer has not acknowledged.
func (c *conn) retransmissions() (count uint8) {
	if raw, err := c.tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				count = info.Retransmits
			}
		})
	}
	return count
}
