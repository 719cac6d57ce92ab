package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"
)

// errUpgraded takes an upgraded request out of reverse_proxy, whose own tunnel holds two large buffers, four
// goroutines and a deep stack for as long as it lasts.
var errUpgraded = errors.New("the replica has switched protocols")

// A tunnel joins the two connections of an upgraded request, such as a WebSocket.
type tunnel struct {
	client, replica tunnelEnd
	isWebSocket     bool
}

// openTunnel passes a replica's 101 on to the client. If it returns nil, it has answered as well as it can.
func (x *exchange) openTunnel(res *http.Response) *tunnel {
	replica, ok := res.Body.(*tunnelEnd)
	protocol := res.Header.Get("Upgrade")
	if !ok || !strings.EqualFold(protocol, x.request.Header.Get("Upgrade")) {
		_ = refuse(&x.response, http.StatusBadGateway)
		return nil
	}
	header := x.response.Header()
	for name, values := range res.Header {
		// Some clients know these names only as the standard spells them.
		header[strings.Replace(name, "Sec-Websocket-", "Sec-WebSocket-", 1)] = values
	}
	header.Set("Connection", "Upgrade")
	x.response.WriteHeader(http.StatusSwitchingProtocols)
	client, buffered, err := http.NewResponseController(&x.response).Hijack()
	if err != nil {
		return nil
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	if _, err := replica.Write(early); err != nil {
		_ = client.Close()
		return nil
	}
	return &tunnel{
		client: tunnelEnd{ReadWriteCloser: client, conn: client}, replica: *replica,
		isWebSocket: strings.EqualFold(protocol, "websocket"),
	}
}

// tunnels are those that are open.
type tunnels struct{ open sync.Map }

// sayGoodbye ends them side by side, since a peer that does not read holds up its own.
func (s *tunnels) sayGoodbye() {
	var saying sync.WaitGroup
	for t := range s.open.Range {
		saying.Go(t.(*tunnel).sayGoodbye)
	}
	saying.Wait()
}

// halfOpenLimit is how long a client may keep a tunnel after its replica has ended its side.
const halfOpenLimit = time.Minute

// run carries both directions of a tunnel until they have ended, or one fails.
func (s *tunnels) run(t *tunnel) {
	s.open.Store(t, nil)
	defer s.open.Delete(t)
	defer t.close()
	var other sync.WaitGroup
	other.Go(func() { t.carry(&t.client, &t.replica) })
	t.carry(&t.replica, &t.client)
	defer time.AfterFunc(halfOpenLimit, t.close).Stop()
	other.Wait()
}

func (t *tunnel) carry(from, to *tunnelEnd) {
	err := from.copyTo(to)
	if half, ok := to.ReadWriteCloser.(halfCloser); !errors.Is(err, io.EOF) || !ok || half.CloseWrite() != nil {
		t.close()
	}
}

func (t *tunnel) close() {
	_ = t.client.Close()
	_ = t.replica.Close()
}

// sayGoodbye sends both sides of a WebSocket the close code 1001, "going away". A frame to a server has a mask.
func (t *tunnel) sayGoodbye() {
	if t.isWebSocket {
		_, _ = io.WriteString(t.client, "\x88\x02\x03\xe9")
		_, _ = io.WriteString(t.replica, "\x88\x82\x00\x00\x00\x00\x03\xe9")
	}
	t.close()
}

const (
	// idleBufferSize is what a tunnel waits with, in each direction.
	idleBufferSize = 1 << 10
	busyBufferSize = 32 << 10
	// busyFor is how long a tunnel borrows a large buffer at a time.
	busyFor = time.Second
)

var busyBuffers = sync.Pool{New: func() any { return new([busyBufferSize]byte) }}

// A tunnelEnd is a connection, with whatever has been read ahead from it.
type tunnelEnd struct {
	io.ReadWriteCloser
	conn net.Conn
}

// copyTo returns io.EOF if all went well. Most tunnels are idle most of the time, so it borrows a large buffer
// only once a read has filled the small one.
func (e *tunnelEnd) copyTo(to io.Writer) (err error) {
	relay := func(buffer []byte) (filled bool, err error) {
		n, err := e.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return false, errTunnelWrite
			}
		}
		return n == len(buffer), err
	}
	for small := make([]byte, idleBufferSize); err == nil; {
		var filled bool
		if filled, err = relay(small); !filled || err != nil {
			continue
		}
		large := busyBuffers.Get().(*[busyBufferSize]byte)
		for err = e.conn.SetReadDeadline(time.Now().Add(busyFor)); err == nil; {
			_, err = relay(large[:])
		}
		busyBuffers.Put(large)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = e.conn.SetReadDeadline(time.Time{})
		}
	}
	return err
}

// errTunnelWrite hides the cause, which may be a timeout that would pass for the end of busyFor.
var errTunnelWrite = errors.New("the other end of the tunnel takes no more")
