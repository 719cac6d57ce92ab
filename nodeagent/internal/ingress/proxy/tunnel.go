package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// idleBufferSize is what a tunnel waits with, in each direction.
	idleBufferSize = 1 << 10
	busyBufferSize = 32 << 10
	// busyFor is how long a tunnel borrows a large buffer at a time.
	busyFor = time.Second
)

var busyBuffers = sync.Pool{New: func() any { return new([busyBufferSize]byte) }}

// A tunnelEnd is one of the two connections of an upgraded request, such as a WebSocket.
type tunnelEnd struct {
	net.Conn
	// stream is the connection, with whatever has been read ahead from it.
	stream io.ReadWriteCloser
}

func (e *tunnelEnd) Read(p []byte) (int, error)  { return e.stream.Read(p) }
func (e *tunnelEnd) Write(p []byte) (int, error) { return e.stream.Write(p) }
func (e *tunnelEnd) Close() error                { return e.stream.Close() }

func (e *tunnelEnd) CloseWrite() error {
	if half, ok := e.stream.(halfCloser); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// WriteTo is how io.Copy empties this end. Most tunnels are idle most of the time, so it borrows a large buffer
// only once a read has filled the small one.
func (e *tunnelEnd) WriteTo(to io.Writer) (written int64, err error) {
	relay := func(buffer []byte) (filled bool, err error) {
		n, err := e.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return false, errTunnelWrite
			}
			written += int64(n)
		}
		return n == len(buffer), err
	}
	for small := make([]byte, idleBufferSize); err == nil; {
		var filled bool
		if filled, err = relay(small); !filled || err != nil {
			continue
		}
		large := busyBuffers.Get().(*[busyBufferSize]byte)
		for err = e.SetReadDeadline(time.Now().Add(busyFor)); err == nil; {
			_, err = relay(large[:])
		}
		busyBuffers.Put(large)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = e.SetReadDeadline(time.Time{})
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return written, err
}

// errTunnelWrite hides the cause, which may be a timeout that would pass for the end of busyFor.
var errTunnelWrite = errors.New("the other end of the tunnel takes no more")
