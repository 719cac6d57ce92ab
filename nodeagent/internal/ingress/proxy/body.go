package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tugctl/tug/nodeagent/internal/ingress/tunnel"
)

// An upload is a request's body as one attempt sees it. The transport reads it
// from a goroutine that may outlive the attempt.
type upload struct {
	// reading is held during each read of source.
	reading sync.Mutex
	source  io.Reader
	state   atomic.Int32
	// end is io.EOF or the client's fault, once reading has met either.
	end atomic.Pointer[error]
}

const (
	untouched int32 = iota
	begun
	revoked
)

func (u *upload) Read(p []byte) (int, error) {
	if u.state.CompareAndSwap(untouched, begun); u.state.Load() == revoked {
		return 0, http.ErrBodyReadAfterClose
	}
	u.reading.Lock()
	defer u.reading.Unlock()
	n, err := u.source.Read(p)
	if err != nil {
		u.end.Store(new(err))
	}
	return n, err
}

// Close leaves the source open for the next attempt. The server closes it.
func (u *upload) Close() error { return nil }

// revoke takes the body back for another attempt, unless reading has begun.
func (u *upload) revoke() bool { return u.state.CompareAndSwap(untouched, revoked) }

// outcome says whether the body was read to its end, or else why it cannot be.
func (u *upload) outcome() (complete bool, fault error) {
	end := u.end.Load()
	if end == nil || errors.Is(*end, io.EOF) {
		return end != nil, nil
	}
	return false, *end
}

// The most that linger waits for, and reads.
const (
	lingerTime  = 2 * time.Second
	lingerBytes = 1 << 20
)

// linger lets a client finish a body that its replica has answered without reading.
// Were the connection closed at once, the client's next write would fail, and
// many clients then report that and not the answer.
func (u *upload) linger(w http.ResponseWriter) {
	if u.end.Load() != nil {
		return
	}
	_ = http.NewResponseController(w).Flush()
	drained := make(chan struct{})
	// The read ends with the connection, at the latest.
	go func() {
		defer close(drained)
		_, _ = io.CopyN(io.Discard, u, lingerBytes)
	}()
	select {
	case <-drained:
	case <-time.After(lingerTime):
	}
}

// limitSilence makes a read of a response's body fail after the timeout. Time
// spent waiting for the client does not count.
func limitSilence(body io.ReadCloser, timeout time.Duration) io.ReadCloser {
	limited := &limitedBody{ReadCloser: body, timeout: timeout}
	limited.timer = time.AfterFunc(timeout, func() { _ = body.Close() })
	limited.timer.Stop()
	if upgraded, ok := body.(tunnel.HalfCloser); ok {
		return struct {
			io.ReadCloser
			tunnel.HalfCloser
		}{limited, upgraded}
	}
	return limited
}

type limitedBody struct {
	io.ReadCloser
	timeout time.Duration
	timer   *time.Timer
}

var errReadTimeout = errors.New("the replica was silent for longer than read_timeout")

func (b *limitedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.ReadCloser.Read(p)
	if !b.timer.Stop() {
		err = errReadTimeout
	}
	return n, err
}
