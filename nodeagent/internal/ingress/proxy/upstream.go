package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/nodeagent/internal/ingress/tunnel"
)

const (
	// dialTimeout allows for one lost SYN.
	dialTimeout = 2 * time.Second
	// avoidFor is how long an upstream is a last resort after a failure.
	avoidFor = 5 * time.Second
	// doubtAfter is how long a request waits before it asks whether a routed upstream's node is still there.
	doubtAfter = 2 * time.Second
	// silentAfter is how long a dropped upstream's kernel may acknowledge nothing.
	silentAfter = 2 * time.Second
	// routedSilentAfter is the same for one that is only doubted. It allows for a lost probe.
	routedSilentAfter = 4 * time.Second
	// silentRetransmissions, in a row, take at least 1.4 seconds.
	silentRetransmissions = 3
	// maxRefusals is how often one attempt lets a replica turn its stream away unprocessed.
	maxRefusals = 3
)

var (
	errDropped = errors.New("the replica has left the route")
	errSilent  = errors.New("the replica's node does not answer")
	errRefused = errors.New("the replica keeps refusing the stream")
)

// An unsentError says that the replica cannot have acted on the request.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// An upstreamKey is all that must stay the same for connections to be kept.
type upstreamKey struct {
	id, replica, address     string
	readTimeout, sendTimeout time.Duration
}

// An upstream is one port of one container, whichever of the project's routes lead there. It has its own
// connections, so none outlives it to reach a later container at the same address.
type upstream struct {
	upstreamKey
	// A replica may close an idle connection just as a request is written to
	// it, and nobody can then tell whether it acted on the request. So only
	// requests that can be repeated are pooled, and the rest get a fresh one.
	pooled, fresh *http.Transport
	// multiplexed speaks h2c, in which a replica that closes a connection says which requests it has taken.
	multiplexed *http.Transport
	// token names it in a sticky cookie.
	token string

	open                    atomic.Int64
	failedAt, unreachableAt atomic.Pointer[time.Time]
	dropped                 context.Context
	markDropped             func()
	drained                 func()
}

func newUpstream(key upstreamKey, drained func()) *upstream {
	u := &upstream{upstreamKey: key, token: token(key.id), drained: drained}
	u.dropped, u.markDropped = context.WithCancel(context.Background())
	transport := func(keepAlive bool) *http.Transport {
		return &http.Transport{
			DialContext:           func(context.Context, string, string) (net.Conn, error) { return u.dial(keepAlive) },
			DisableKeepAlives:     !keepAlive,
			DisableCompression:    true,
			MaxIdleConnsPerHost:   256,
			IdleConnTimeout:       time.Minute,
			ResponseHeaderTimeout: key.readTimeout,
		}
	}
	u.pooled, u.fresh, u.multiplexed = transport(true), transport(false), transport(true)
	u.multiplexed.Protocols = new(http.Protocols)
	u.multiplexed.Protocols.SetUnencryptedHTTP2(true)
	return u
}

// release ends a request that Table.acquire counted.
func (u *upstream) release() {
	if last := u.open.Add(-1) == 0; u.dropped.Err() != nil {
		u.closeIdle()
		if last {
			u.drained()
		}
	}
}

func (u *upstream) closeIdle() {
	u.pooled.CloseIdleConnections()
	u.multiplexed.CloseIdleConnections()
}

// isRecent reports whether an upstream is still avoided for what happened at a time.
func isRecent(event *atomic.Pointer[time.Time]) bool {
	at := event.Load()
	return at != nil && time.Since(*at) < avoidFor
}

// send makes one attempt. If there is a spare upstream, it does not wait for a
// controller to drop a silent one: the lost node may have been the controller's.
func (u *upstream) send(req *http.Request, multiplexed, spare bool) (*http.Response, error) {
	ctx, transport, doubt := req.Context(), u.fresh, u.dropped
	repeatable := req.Body == nil && isIdempotent(req.Method)
	switch {
	case multiplexed:
		transport = u.multiplexed
	// These are what http.Transport repeats when a pooled connection was closed.
	case repeatable && req.Method != http.MethodPut && req.Method != http.MethodDelete:
		transport = u.pooled
	}
	overdue := func() bool { return errors.Is(doubt.Err(), context.DeadlineExceeded) }
	var used *conn
	// A shared connection to a lost node would go on taking requests, so it is watched whatever they are.
	if repeatable || multiplexed || isUpgrade(req) {
		if spare {
			var release func()
			doubt, release = context.WithTimeout(u.dropped, doubtAfter)
			defer release()
		}
		// An attempt that is not abandoned ends with its request.
		attempt, abandon := context.WithCancelCause(ctx)
		stop := func() {}
		defer func() { stop() }()
		ctx = httptrace.WithClientTrace(attempt, &httptrace.ClientTrace{
			GetConn: func(string) {
				// The transport would go through its idle connections, and wait on each in turn.
				if !multiplexed && overdue() {
					abandon(errSilent)
				}
			},
			GotConn: func(got httptrace.GotConnInfo) {
				stop()
				used = got.Conn.(*conn)
				stop = used.probeAfter(doubt)
			},
		})
	}
	req = req.WithContext(ctx)
	target := *req.URL
	target.Scheme, target.Host = "http", u.address
	req.URL = &target
	roundTrip := (*http.Transport).RoundTrip
	if multiplexed {
		roundTrip = openStream
	}
	res, err := roundTrip(transport, req)
	switch {
	case err == nil:
	case u.dropped.Err() != nil && isSilence(err):
		return nil, errDropped
	case overdue() && isSilence(err):
		u.closeIdle()
		return nil, errSilent
	default:
		return nil, err
	}
	if u.readTimeout > 0 {
		res.Body = limitSilence(res.Body, u.readTimeout)
	}
	if stream, upgraded := res.Body.(io.ReadWriteCloser); upgraded && isUpgrade(req) {
		res.Body = &tunnel.End{ReadWriteCloser: stream, Conn: used}
	}
	return res, nil
}

// openStream is a round trip over HTTP/2, whose error is an unsentError if the replica has not taken the request.
// The transport asks for the body again only after a GOAWAY or a refusal that says so.
func openStream(transport *http.Transport, req *http.Request) (*http.Response, error) {
	var sent atomic.Bool
	trace := &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }}
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), trace))
	if rewind, refusals := req.GetBody, 0; rewind != nil {
		req.GetBody = func() (io.ReadCloser, error) {
			if sent.Swap(false) {
				refusals++
			}
			// The transport would go on for a minute, though another replica may be free.
			if refusals == maxRefusals {
				return nil, errRefused
			}
			return rewind()
		}
	}
	res, err := transport.RoundTrip(req)
	if err != nil && !sent.Load() {
		err = unsentError{err}
	}
	return res, err
}

// isSilence reports whether the kernel or probeAfter has given up on a connection.
func isSilence(err error) bool {
	_, unsent := errors.AsType[unsentError](err)
	return !unsent && (errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.EHOSTUNREACH) ||
		errors.Is(err, net.ErrClosed) || errors.Is(err, errSilent))
}

func (u *upstream) dial(keepAlive bool) (net.Conn, error) {
	c, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(u.dropped, "tcp", u.address)
	if err != nil {
		if u.dropped.Err() != nil {
			err = errDropped
		}
		return nil, unsentError{err}
	}
	tcp := c.(*net.TCPConn)
	if !keepAlive {
		// A connection for each request would otherwise use up the local ports
		// in TIME_WAIT. It is closed only once the answer is read, or unwanted.
		_ = tcp.SetLinger(0)
	}
	return &conn{Conn: c, tcp: tcp, sendTimeout: u.sendTimeout}, nil
}
