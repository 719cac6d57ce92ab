package pipes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

const dialTimeout = 10 * time.Second

// forward carries one connection, until both its directions have ended.
func forward(ctx context.Context, s *stream, c *engine.Entrance, port uint16) error {
	conn, err := dial(ctx, c, port)
	if err != nil {
		return err
	}
	// Once this has returned, the stream reuses the part that the writer holds.
	var writer sync.WaitGroup
	defer writer.Wait()
	reading, stop := context.WithCancel(ctx)
	defer stop()
	defer conn.Close()
	// A reset keeps the container from taking a connection that broke off for a whole one.
	defer context.AfterFunc(ctx, func() { link.Reset(conn) })()
	if err := s.open(); err != nil {
		return err
	}
	written := make(chan error, 1)
	writer.Go(func() {
		_, err := io.Copy(conn, s.reader(reading))
		if err == nil {
			_ = conn.CloseWrite() // It fails if the container has closed its end already.
		}
		written <- err
	})
	err = link.CopyConnection(s, conn)
	if err == nil {
		err = cmp.Or(s.closeWrite(), <-written)
	}
	if errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		return fmt.Errorf("the container has reset a connection to port %d", port)
	}
	return err
}

// dial connects from inside the container's network namespace, so no network's rules stand in the way.
func dial(ctx context.Context, c *engine.Entrance, port uint16) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addresses := append([]string{"127.0.0.1", "::1"}, c.Addresses...)
	if c.SharesNetwork {
		var err error
		if addresses, err = ownListeners(c, port); err != nil {
			return nil, err
		}
	}
	for _, address := range addresses {
		conn, err := procfs.Dial(ctx, c.ID, c.Pid, "tcp", net.JoinHostPort(address, strconv.Itoa(int(port))))
		switch {
		case err == nil:
			return conn.(*net.TCPConn), nil
		case errors.Is(err, procfs.ErrNoProcess):
			return nil, err
		case errors.Is(err, os.ErrPermission):
			return nil, fmt.Errorf("the agent may not enter the container's network (%w); run it as root", err)
		case ctx.Err() != nil:
			return nil, fmt.Errorf("port %d accepted no connection within %v", port, dialTimeout)
		}
	}
	return nil, fmt.Errorf("nothing in the container listens on TCP port %d; name the container's own port, "+
		"and not one that it is published under", port)
}
