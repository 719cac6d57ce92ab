package link

import (
	"context"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
)

// heartbeats is more bytes than pings and heartbeats make in a second, and fewer than a full packet has.
const heartbeats = 512

// Meter tells whether data is arriving on a connection. A message can wait behind a download for
// longer than its reader would wait for a silent controller.
type Meter struct{ received atomic.Int64 }

// Option makes a connection report to the meter.
func (m *Meter) Option() grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		return meteredConn{conn, m}, nil
	})
}

// Busy reports whether more than heartbeats has arrived since the last call.
func (m *Meter) Busy() bool { return m.received.Swap(0) > heartbeats }

type meteredConn struct {
	net.Conn
	meter *Meter
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.meter.received.Add(int64(n))
	return n, err
}
