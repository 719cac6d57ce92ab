package tunnel

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// sizes notes the size of each write.
type sizes []int

func (s *sizes) Write(p []byte) (int, error) {
	*s = append(*s, len(p))
	return len(p), nil
}

func TestATunnelHasALargeBufferOnlyWhileItIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			for _, pause := range []time.Duration{0, 0, time.Hour} {
				time.Sleep(pause)
				_, _ = far.Write(make([]byte, 5*idleBufferSize))
			}
		}()
		var got sizes
		err := (&End{ReadWriteCloser: near, Conn: near}).copyTo(&got)
		if want := (sizes{1 << 10, 4 << 10, 5 << 10, 1 << 10, 4 << 10}); !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Errorf("got writes of %v and %v, want %v", got, err, want)
		}
	})
}

// A halfPipe takes a half-close, and does nothing about it.
type halfPipe struct{ net.Conn }

func (halfPipe) CloseWrite() error { return nil }

func TestAClientCannotHoldATunnelThatItsReplicaHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, fromClient := net.Pipe()
		replica, fromReplica := net.Pipe()
		defer client.Close()
		_ = replica.Close()
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			new(Set).Run(&Tunnel{
				Client: End{halfPipe{fromClient}, fromClient}, Replica: End{halfPipe{fromReplica}, fromReplica},
			})
		}()
		select {
		case <-ended:
		case <-time.After(time.Hour):
			t.Error("the tunnel is still open")
		}
	})
}
