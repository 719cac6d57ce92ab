package htpasswd

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// maxWait is the longest that a password waits to be hashed.
	maxWait = 10 * time.Second
	// restFactor times the work on a wrong password is spent at rest, so guessing takes a quarter of a core at most.
	restFactor = 3
	// All clients are forgiven when there are maxClients, or when no password has been wrong for forgiveAfter.
	maxClients, forgiveAfter = 1 << 14, 10 * time.Minute
	// clientBits of an IPv6 address stand for one client, since anyone can get a network of that size.
	clientBits = 48
)

// A Queue hashes one password at a time. The client that has sent the fewest wrong passwords goes first, so guessing
// keeps no one else out. The zero Queue is ready for use.
type Queue struct {
	mu   sync.Mutex
	busy bool
	// waiting is in order of arrival.
	waiting []*waiter
	// wrong counts each client's wrong passwords.
	wrong     map[netip.Prefix]*int
	lastWrong time.Time
}

type waiter struct {
	wrong *int
	// turn is closed when the waiter may hash.
	turn chan struct{}
}

// Check reports whether the password is the user's. It fails if the password's turn does not come in time.
// One that the file remembers does not wait.
func (q *Queue) Check(ctx context.Context, client netip.Addr, f *File, name, password string) (right bool, err error) {
	if f.remembers(name, password) {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	w := q.join(client)
	select {
	case <-w.turn:
	case <-ctx.Done():
		q.leave(w)
		return false, ctx.Err()
	}
	start := time.Now()
	// A browser sends several requests at once, and an earlier one may have had the same password.
	if f.remembers(name, password) || f.Check(name, password) {
		q.leave(w)
		return true, nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	*w.wrong++
	q.lastWrong = time.Now()
	time.AfterFunc(restFactor*time.Since(start), func() { q.leave(w) })
	return false, nil
}

func (q *Queue) join(client netip.Addr) *waiter {
	network, _ := client.Prefix(min(client.BitLen(), clientBits))
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.wrong) >= maxClients || time.Since(q.lastWrong) >= forgiveAfter {
		q.wrong, q.lastWrong = map[netip.Prefix]*int{}, time.Now()
	}
	if q.wrong[network] == nil {
		q.wrong[network] = new(int)
	}
	w := &waiter{wrong: q.wrong[network], turn: make(chan struct{})}
	if q.waiting = append(q.waiting, w); !q.busy {
		q.callNext()
	}
	return w
}

// leave gives up a waiter's place, or its turn if that has come.
func (q *Queue) leave(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.remove(w) {
		q.callNext()
	}
}

func (q *Queue) callNext() {
	if q.busy = len(q.waiting) > 0; q.busy {
		next := slices.MinFunc(q.waiting, func(a, b *waiter) int { return cmp.Compare(*a.wrong, *b.wrong) })
		q.remove(next)
		close(next.turn)
	}
}

func (q *Queue) remove(w *waiter) (found bool) {
	i := slices.Index(q.waiting, w)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0
}
