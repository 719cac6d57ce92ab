package proxy

import (
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"go.uber.org/zap"
)

// An exchange is one request on its way through one or more attempts.
type exchange struct {
	table               *Table
	log                 *zap.Logger
	project, host, path string
	route               *route
	// header is that of the response to the client.
	header http.Header

	tried []string
	// The request is counted against both the upstream of the coming attempt,
	// and the one whose answer is in hand.
	next, answerer *upstream
	// upload is the latest attempt's body, if the request has one.
	upload *upload
}

type exchangeKey struct{}

// attempts lends reverse_proxy the exchange in a request's context. Retries are
// made beneath reverse_proxy, whose own rules cannot differ from route to route.
type attempts struct{}

func (attempts) GetUpstreams(r *http.Request) ([]*reverseproxy.Upstream, error) {
	return []*reverseproxy.Upstream{{Dial: r.Context().Value(exchangeKey{}).(*exchange).next.address}}, nil
}

func (attempts) RoundTrip(r *http.Request) (*http.Response, error) {
	x := r.Context().Value(exchangeKey{}).(*exchange)
	forward(r, x.route.spec)
	res, err := x.roundTrip(r)
	if x.upload != nil && r.ProtoMajor == 1 {
		// To keep the connection, the server would swallow the rest of the body
		// before it sent an early answer, though the replica may still want it.
		if complete, _ := x.upload.outcome(); !complete {
			x.header.Set("Connection", "close")
		}
	}
	return res, err
}

// advance picks the upstream of the next attempt, and reports whether there is one.
func (x *exchange) advance() bool {
	x.next = x.table.acquire(x.project, x.host, x.path, x.tried)
	return x.next != nil
}

// end stops counting the request.
func (x *exchange) end() {
	for _, u := range []*upstream{x.next, x.answerer} {
		if u != nil {
			u.release()
		}
	}
}

// roundTrip returns the last answer that any attempt got, or else the last error.
func (x *exchange) roundTrip(req *http.Request) (answer *http.Response, err error) {
	start := time.Now()
	for again := true; again; again = again && x.advance() {
		u := x.next
		var res *http.Response
		res, err = u.send(x.withUpload(req), len(x.tried)+1 < len(x.route.upstreams))
		x.next = nil
		if err != nil {
			again = x.failed(req, u, err, start)
			u.release()
			continue
		}
		if answer != nil {
			_ = answer.Body.Close()
			x.answerer.release()
		}
		answer, x.answerer = res, u
		x.tried = append(x.tried, u.id)
		again = req.Body == nil && isIdempotent(req.Method) && x.allows(strconv.Itoa(res.StatusCode), start)
	}
	if answer != nil {
		return answer, nil
	}
	return nil, err
}

func (x *exchange) withUpload(req *http.Request) *http.Request {
	if req.Body == nil {
		return req
	}
	x.upload = &upload{source: req.Body}
	lent := *req
	lent.Body = x.upload
	return &lent
}

// failed records an attempt's error, and reports whether to make another.
func (x *exchange) failed(req *http.Request, u *upstream, err error, start time.Time) (again bool) {
	if req.Context().Err() != nil || x.clientFault() != nil {
		return false
	}
	// Leaving the route is no failure, so the route's options do not apply:
	// they must not make a release lose requests.
	if !errors.Is(err, errDropped) {
		x.tried = append(x.tried, u.id)
		u.failedAt.Store(new(time.Now()))
		x.log.Warn("a replica failed", zap.String("project", x.project), zap.String("service", x.route.service),
			zap.String("address", u.address), zap.Error(err))
		failure := "error"
		if isTimeout(err) {
			failure = "timeout"
		}
		if !errors.Is(err, errSilent) && !x.allows(failure, start) {
			return false
		}
	}
	_, unsent := errors.AsType[dialError](err)
	return (unsent || isIdempotent(req.Method)) && (x.upload == nil || x.upload.revoke())
}

// allows reports whether the route's options permit an attempt after a failure,
// which is named as in next_cases.
func (x *exchange) allows(failure string, start time.Time) bool {
	options := x.route.options
	if tries := options.GetNextTries(); tries > 0 && uint32(len(x.tried)) >= tries {
		return false
	}
	if limit := options.GetNextTimeout().AsDuration(); limit > 0 && time.Since(start) >= limit {
		return false
	}
	if cases := options.GetNextCases(); len(cases) > 0 {
		return slices.Contains(cases, failure)
	}
	return failure == "error" || failure == "timeout"
}

// clientFault returns why the request's body could not be read, or nil.
func (x *exchange) clientFault() (fault error) {
	if x.upload != nil {
		_, fault = x.upload.outcome()
	}
	return fault
}

// status returns what to tell the client when no attempt got an answer.
func (x *exchange) status(err error) int {
	fault := x.clientFault()
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](fault); {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case fault != nil:
		return http.StatusBadRequest
	case errors.Is(err, errDropped):
		return http.StatusServiceUnavailable
	case isTimeout(err), errors.Is(err, errSilent):
		return http.StatusGatewayTimeout
	}
	return http.StatusBadGateway
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

func isIdempotent(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}
