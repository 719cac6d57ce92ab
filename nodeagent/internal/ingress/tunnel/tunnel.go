// Package tunnel carries upgraded connections, such as WebSockets, with little memory while they are idle.
package tunnel

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A Tunnel joins the two connections of an upgraded request, such as a WebSocket.
type Tunnel struct {
	Client, Replica End
	IsWebSocket     bool
}

// A Set holds the tunnels that are open. The zero Set is empty.
type Set struct{ open sync.Map }

// SayGoodbye ends them side by side, since a peer that does not read holds up its own.
func (s *Set) SayGoodbye() {
	var saying sync.WaitGroup
	for t := range s.open.Range {
		saying.Go(t.(*Tunnel).sayGoodbye)
	}
	saying.Wait()
}

// halfOpenLimit is how long a client may keep a tunnel after its replica has ended its side.
const halfOpenLimit = time.Minute

// Run carries both directions of a tunnel until they have ended, or one fails.
func (s *Set) Run(t *Tunnel) {
	s.open.Store(t, nil)
	defer s.open.Delete(t)
	defer t.close()
	var other sync.WaitGroup
	other.Go(func() { t.carry(&t.Client, &t.Replica) })
	t.carry(&t.Replica, &t.Client)
	defer time.AfterFunc(halfOpenLimit, t.close).Stop()
	other.Wait()
}

func (t *Tunnel) carry(from, to *End) {
	err := from.copyTo(to)
	if half, ok := to.ReadWriteCloser.(HalfCloser); !errors.Is(err, io.EOF) || !ok || half.CloseWrite() != nil {
		t.close()
	}
}

func (t *Tunnel) close() {
	_ = t.Client.Close()
	_ = t.Replica.Close()
}

// sayGoodbye sends both sides of a WebSocket the close code 1001, "going away". A frame to a server has a mask.
func (t *Tunnel) sayGoodbye() {
	if t.IsWebSocket {
		_, _ = io.WriteString(t.Client, "\x88\x02\x03\xe9")
		_, _ = io.WriteString(t.Replica, "\x88\x82\x00\x00\x00\x00\x03\xe9")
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

// A HalfCloser is the writing side of an upgraded connection.
type HalfCloser interface {
	io.Writer
	CloseWrite() error
}

// An End is a connection, with whatever has been read ahead from it.
type End struct {
	io.ReadWriteCloser
	Conn net.Conn
}

// copyTo returns io.EOF if all went well. Most tunnels are idle most of the time, so it borrows a large buffer
// only once a read has filled the small one.
func (e *End) copyTo(to io.Writer) (err error) {
	relay := func(buffer []byte) (filled bool, err error) {
		n, err := e.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return false, errWrite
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
		for err = e.Conn.SetReadDeadline(time.Now().Add(busyFor)); err == nil; {
			_, err = relay(large[:])
		}
		busyBuffers.Put(large)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = e.Conn.SetReadDeadline(time.Time{})
		}
	}
	return err
}

// errWrite hides the cause, which may be a timeout that would pass for the end of busyFor.
var errWrite = errors.New("the other end of the tunnel takes no more")
