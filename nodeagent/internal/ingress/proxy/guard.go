package proxy

import (
	"cmp"
	"context"
	"hash/maphash"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tugctl/tug/internal/htpasswd"
)

// A guard says who may use a route.
type guard struct {
	// closedWith is the status that every client gets, unless it is zero.
	closedWith int
	// allow has the only clients to serve, unless it is empty.
	allow []netip.Prefix
	// users is nil unless the route asks for a password.
	users *htpasswd.File
}

// refusal returns the status for a client that may not come in, whatever its password, or else zero.
func (g *guard) refusal(client netip.Addr) int {
	if len(g.allow) > 0 && !slices.ContainsFunc(g.allow, func(p netip.Prefix) bool { return p.Contains(client) }) {
		return http.StatusForbidden
	}
	return g.closedWith
}

func (g *guard) exists() bool { return g.closedWith != 0 || len(g.allow) > 0 || g.users != nil }

// passGuards returns the refusal, if any. Addresses come first, so that a stranger can try no password.
func (x *exchange) passGuards() reply {
	for _, r := range x.guards {
		if x.needsTLS(x.host, x.site, r) {
			return x.redirect(x.host, true)
		}
		if status := r.guard.refusal(x.client.Addr); status != 0 {
			return reply{status: status}
		}
	}
	for _, r := range x.guards {
		if r.guard.users == nil {
			continue
		}
		user, password, right := x.request.BasicAuth()
		if right && !r.guard.users.Remembers(user, password) {
			var err error
			if right, err = x.passwords.check(x.request.Context(), x.client.Addr, r.guard.users, user, password); err != nil {
				return reply{status: http.StatusTooManyRequests}
			}
		}
		if !right {
			realm := quoteEscapes.Replace(cmp.Or(r.spec.GetBasicAuth().GetRealm(), x.host))
			return reply{status: http.StatusUnauthorized, authenticate: `Basic realm="` + realm + `", charset="UTF-8"`}
		}
		x.user = user
	}
	return reply{}
}

var quoteEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

const (
	// passwordWait is the longest that a password waits to be hashed.
	passwordWait = 10 * time.Second
	// restFactor times the work on a wrong password is spent at rest, so guessing takes a quarter of a core at most.
	restFactor = 3
	// passwordLanes is how many clients can wait side by side.
	passwordLanes = 64
)

// A passwordQueue hashes one password at a time. Each client first waits in a lane, so that a client that sends
// many passwords delays another by only one.
type passwordQueue struct {
	seed    maphash.Seed
	lanes   [passwordLanes]chan struct{}
	hashing chan struct{}
}

func newPasswordQueue() *passwordQueue {
	q := &passwordQueue{seed: maphash.MakeSeed(), hashing: make(chan struct{}, 1)}
	for i := range q.lanes {
		q.lanes[i] = make(chan struct{}, 1)
	}
	return q
}

// lane takes all of an IPv6 /64 for one client.
func (q *passwordQueue) lane(client netip.Addr) chan struct{} {
	network, _ := client.Prefix(min(client.BitLen(), 64))
	return q.lanes[maphash.Comparable(q.seed, network)%passwordLanes]
}

// check fails if the password's turn does not come in time.
func (q *passwordQueue) check(ctx context.Context, client netip.Addr, users *htpasswd.File, user, password string) (right bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, passwordWait)
	defer cancel()
	lane := q.lane(client)
	if err := enter(ctx, lane); err != nil {
		return false, err
	}
	defer func() { <-lane }()
	if err := enter(ctx, q.hashing); err != nil {
		return false, err
	}
	start := time.Now()
	// A browser sends several requests at once, and an earlier one may have had the same password.
	if users.Remembers(user, password) || users.Check(user, password) {
		<-q.hashing
		return true, nil
	}
	time.AfterFunc(restFactor*time.Since(start), func() { <-q.hashing })
	return false, nil
}

// enter takes the one place in a channel, in order of arrival.
func enter(ctx context.Context, place chan<- struct{}) error {
	select {
	case place <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
