package link

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// Silence is counted in beats, not timed, so that a client which was itself
// stopped or starved looks for what has arrived before it blames the server.
const (
	beat = 500 * time.Millisecond
	// A live server pings after a second, so this many beats are not an idle connection.
	silentBeats = 8
	// Until one address has failed, gRPC does not try the others a second time.
	firstBeats = 5
	// An upload can fill a slow link's queue, where a lost packet then holds up everything for seconds.
	uploadBeats = 30
	// A connection is uploading while a link of drainRate bytes a second would need longer than minBacklog for what
	// has been written. No queue holds more than maxBacklog, so an upload is forgotten a minute after its end.
	drainRate  = 16 << 10
	minBacklog = 15 * time.Second
	maxBacklog = minBacklog + time.Minute
)

var errSilent = errors.New("the controller has fallen silent")

func dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: firstBeats * beat}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &watchedConn{Conn: conn, beats: firstBeats}, nil
}

// watchedConn ends when the server is frozen or cut off, which gRPC's own pings take 20 seconds to find.
type watchedConn struct {
	net.Conn
	beats int

	mu sync.Mutex
	// drained is when a slow link would have carried all that has been written.
	drained time.Time
}

func (c *watchedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	backlog := max(time.Until(c.drained), 0) + time.Duration(len(p))*time.Second/drainRate
	c.drained = time.Now().Add(min(backlog, maxBacklog))
	c.mu.Unlock()
	return c.Conn.Write(p)
}

func (c *watchedConn) uploading() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Until(c.drained) > minBacklog
}

func (c *watchedConn) Read(p []byte) (int, error) {
	for silent := 0; silent < c.beats || silent < uploadBeats && c.uploading(); silent++ {
		if err := c.SetReadDeadline(time.Now().Add(beat)); err != nil {
			return 0, err
		}
		if n, err := c.Conn.Read(p); !errors.Is(err, os.ErrDeadlineExceeded) {
			c.beats = silentBeats
			return n, err
		}
	}
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // Otherwise its unsent megabytes would compete with the next connection.
	}
	_ = c.Close() // A write may be stuck too.
	return 0, errSilent
}
