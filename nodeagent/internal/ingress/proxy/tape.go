package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
)

const (
	// tapeLength is how much of a body can be sent again.
	tapeLength = 64 << 10
	// The least and the most that a tape makes room for before a read.
	minTapeRead, maxTapeRead = 512, 32 << 10
)

var errTapeSpent = errors.New("too much of the body has been sent to send it again")

// A tape is a request's body for HTTP/2, which needs two things. A replica may turn a stream away unprocessed
// after some of the body has left, so the start is kept. And the transport ends a stream by closing the body, which
// must interrupt a read that waits for a silent client.
type tape struct {
	source io.Reader
	// The source fills received as it ends, at any time. The transport looks at trailer, which is filled in its turn.
	received, trailer http.Header

	mu      sync.Mutex
	changed sync.Cond
	data    []byte
	// end is the error with which the source has ended.
	end       error
	lastRead  int
	recording bool
	// spent says that data no longer has to begin where the body does.
	spent bool
	// player is the only one that may read.
	player *player
}

func newTape(source io.Reader, trailer http.Header) *tape {
	t := &tape{source: source, received: trailer, trailer: trailer.Clone()}
	t.changed.L = &t.mu
	return t
}

// rewind returns the body from its start, and ends the earlier readers.
func (t *tape) rewind() (io.ReadCloser, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.spent {
		return nil, errTapeSpent
	}
	t.player = &player{tape: t}
	t.changed.Broadcast()
	return t.player, nil
}

// spend lets the tape forget what has been read.
func (t *tape) spend() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spent = true
}

// record reads once from the source, into the room behind data.
func (t *tape) record(room []byte) {
	n, err := t.source.Read(room)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data, t.end, t.lastRead, t.recording = t.data[:len(t.data)+n], err, n, false
	t.changed.Broadcast()
}

type player struct {
	tape   *tape
	offset int
}

func (p *player) Read(to []byte) (int, error) {
	t := p.tape
	t.mu.Lock()
	defer t.mu.Unlock()
	for ; t.player == p; t.changed.Wait() {
		switch {
		case p.offset < len(t.data):
			n := copy(to, t.data[p.offset:])
			p.offset += n
			return n, nil
		case t.end != nil:
			maps.Copy(t.trailer, t.received)
			return 0, t.end
		case !t.recording:
			if t.spent = t.spent || len(t.data) > tapeLength; t.spent {
				t.data, p.offset = t.data[:0], 0
			}
			t.data, t.recording = slices.Grow(t.data, min(max(2*t.lastRead, minTapeRead), maxTapeRead)), true
			go t.record(t.data[len(t.data):cap(t.data)])
		}
	}
	return 0, http.ErrBodyReadAfterClose
}

func (p *player) Close() error {
	t := p.tape
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.player == p {
		t.player = nil
		t.changed.Broadcast()
	}
	return nil
}
