package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"go.uber.org/zap"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/ingress/paths"
)

// An exchange is one request on its way through one or more attempts.
type exchange struct {
	*handler
	// request is the client's, which is never changed.
	request  *http.Request
	client   *client
	host     string
	path     paths.Path
	visit    *access.Visit
	response response

	admission
	// preferred is the upstream that a sticky client is tied to, if any.
	preferred *upstream

	// attempted says that an attempt has been made.
	attempted bool
	tried     []string
	// The request is counted against both the upstream of the coming attempt,
	// and the one whose answer is in hand.
	next, answerer *upstream
	// bodiless says that the answer in hand has no body.
	bodiless bool
	// upgraded is the answer, if it switches protocols.
	upgraded *http.Response
	// upload is the request's body, if it has one. From the first attempt over HTTP/2 on, it is read through tape.
	upload *upload
	tape   *tape
	// rewound is the tape at its start, for the coming attempt.
	rewound io.ReadCloser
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
	res, err := x.roundTrip(r)
	if err == nil && res.StatusCode == http.StatusSwitchingProtocols {
		x.upgraded = res
		return nil, errUpgraded
	}
	if x.upload != nil && r.ProtoMajor == 1 {
		// To keep the connection, the server would swallow the rest of the body
		// before it sent an early answer, though the replica may still want it.
		if complete, _ := x.upload.outcome(); !complete {
			x.response.Header().Set("Connection", "close")
		}
	}
	return res, err
}

// advance picks the upstream of the next attempt. If there is none, it sets the reply and returns false. The request
// is admitted again whenever the plan has changed, so it reaches only the replicas of a route whose guards it passed.
func (x *exchange) advance() bool {
	for x.reply.status == 0 {
		x.preferred = x.route.stuckTo(x.request)
		var current *site
		switch x.next, current = x.table.acquire(x.host, x.site, x.pick); {
		case x.next != nil:
			return true
		case current == x.site, x.attempted && (current == nil || current.project != x.site.project):
			x.reply = reply{status: http.StatusServiceUnavailable}
		case current == nil:
			x.reply = reply{status: http.StatusNotFound}
		default:
			x.admit(current)
		}
	}
	return false
}

func (x *exchange) pick() *upstream {
	if x.route.spec.GetMaintenance() {
		return nil
	}
	return x.route.pick(x.preferred, x.tried)
}

// end stops counting the request.
func (x *exchange) end() {
	if x.answerer != nil {
		x.visit.Replica = x.answerer.replica
	}
	for _, u := range []*upstream{x.next, x.answerer} {
		if u != nil {
			u.release()
		}
	}
}

// roundTrip returns the last answer that any attempt got, or else the last error.
func (x *exchange) roundTrip(prepared *http.Request) (answer *http.Response, err error) {
	start, route, req := time.Now(), x.route, x.rewrite(prepared)
	for again := true; again; again = again && x.advance() {
		if x.route != route {
			route, req = x.route, x.rewriteAgain(prepared, req)
		}
		u, multiplexed := x.next, x.route.spec.GetProtocol() == tugv1.RouteProtocol_ROUTE_PROTOCOL_H2C && !isUpgrade(req)
		x.attempted, x.visit.Replica = true, u.replica
		var res *http.Response
		res, err = u.send(x.withUpload(req, multiplexed), multiplexed, len(x.tried)+1 < len(x.route.upstreams))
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
	if answer == nil {
		return nil, err
	}
	if x.tape != nil {
		x.tape.spend()
	}
	// Over HTTP/1, only a body of unknown length can have a trailer.
	if len(answer.Trailer) > 0 {
		delete(answer.Header, "Content-Length")
	}
	x.bodiless = answer.ContentLength == 0 && len(answer.Trailer) == 0
	return answer, nil
}

// rewriteAgain is rewrite for a route that has changed since an earlier attempt, whose body it takes over.
func (x *exchange) rewriteAgain(prepared, earlier *http.Request) *http.Request {
	bare := *prepared
	// The earlier attempt may still be writing its header.
	bare.Body, bare.Header = nil, prepared.Header.Clone()
	req := x.rewrite(&bare)
	req.Body = earlier.Body
	return req
}

// withUpload lends the request's body to one attempt.
func (x *exchange) withUpload(req *http.Request, multiplexed bool) *http.Request {
	if req.Body == nil {
		return req
	}
	lent := *req
	if x.tape == nil {
		x.upload = &upload{source: req.Body}
		if lent.Body = x.upload; !multiplexed {
			return &lent
		}
		x.tape = newTape(x.upload, req.Trailer)
		x.takeBackBody()
	}
	lent.Body, lent.Trailer = x.rewound, x.tape.trailer
	if multiplexed {
		lent.GetBody = x.tape.rewind
	}
	return &lent
}

// takeBackBody reports whether another attempt can have all of the body.
func (x *exchange) takeBackBody() bool {
	if x.tape == nil {
		return x.upload == nil || x.upload.revoke()
	}
	var err error
	x.rewound, err = x.tape.rewind()
	return err == nil
}

// failed records an attempt's error, and reports whether to make another.
func (x *exchange) failed(req *http.Request, u *upstream, err error, start time.Time) (again bool) {
	if req.Context().Err() != nil || x.clientFault() != nil {
		return false
	}
	_, unsent := errors.AsType[unsentError](err)
	// Leaving the route is no failure, so the route's options do not apply:
	// they must not make a release lose requests.
	if !errors.Is(err, errDropped) {
		x.tried = append(x.tried, u.id)
		now := time.Now()
		u.failedAt.Store(&now)
		if unsent || errors.Is(err, errSilent) {
			u.unreachableAt.Store(&now)
		}
		x.log.Warn("a replica failed", zap.String("project", x.site.project), zap.String("service", x.route.service),
			zap.String("address", u.address), zap.Error(err))
		failure := "error"
		if isTimeout(err) {
			failure = "timeout"
		}
		if !errors.Is(err, errSilent) && !x.allows(failure, start) {
			return false
		}
	}
	return (unsent || isIdempotent(req.Method)) && x.takeBackBody()
}

// allows reports whether the route's options permit an attempt after a failure,
// which is named as in next_cases.
func (x *exchange) allows(failure string, start time.Time) bool {
	options := x.route.spec.GetHttp()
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

// failure returns what to tell the client when no attempt got an answer.
func (x *exchange) failure(err error) reply {
	// A new plan may have turned the request away before its retry.
	if x.reply.status != 0 && x.reply.status != http.StatusServiceUnavailable {
		return x.reply
	}
	return reply{status: x.status(err)}
}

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

func isUpgrade(req *http.Request) bool { return req.Header["Upgrade"] != nil }

func isIdempotent(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}
