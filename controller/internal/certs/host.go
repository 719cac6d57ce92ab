package certs

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// timing is how long things may take, and how long to wait after they fail.
type timing struct {
	// order bounds an ACME order, and plans its wait for the ingress nodes.
	order, plans time.Duration
	// betweenTries is the least time from a failure to the next try.
	betweenTries time.Duration
	// afterRefusal and afterError are the waits after each failure in a row: one
	// that the ACME server decided, or any other. The last one repeats.
	afterRefusal, afterError []time.Duration
}

// Let's Encrypt allows a name five failed validations at once, and one more every
// twelve minutes. afterRefusal leaves some of them to deploys.
var defaultTiming = timing{
	order: 2 * time.Minute, plans: 30 * time.Second, betweenTries: 3 * time.Second,
	afterRefusal: []time.Duration{
		2 * time.Minute, 10 * time.Minute, 20 * time.Minute, time.Hour, 2 * time.Hour, 4 * time.Hour,
	},
	afterError: []time.Duration{10 * time.Second, 30 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute},
}

// hostState is a host that is wanted, or has a stored certificate. Provisioner.mu
// guards all but name and wake.
type hostState struct {
	name string
	wake chan struct{}

	// wants counts the projects that want it: two, while it passes from one to another.
	wants int
	// discard says that its certificate goes once no project wants it, and not when it expires.
	discard    bool
	current    *certificate
	challenges []*tugv1.Challenge
	// due is when the next order starts, if the host is wanted then.
	due time.Time
	// stopOrder is set while an order is under way, and waitingFor while that waits for DNS.
	stopOrder  context.CancelFunc
	waitingFor string
	// avoidsDNS says that its last order in a zone was proved over HTTP.
	avoidsDNS bool
	// askAt is when to ask the ACME server for advice on renewal.
	askAt time.Time
	// obtained is when this term last got a certificate, and restUntil how far advice may bring due forward.
	obtained, restUntil time.Time

	// failures counts failed orders in a row, refusals those of them that the ACME
	// server decided, and problem describes the last.
	failures, refusals int
	problem            string
	// earliest is how far Retry may bring due forward, and retrying says that it has.
	earliest time.Time
	retrying bool
}

func (h *hostState) view(now time.Time) Host {
	status := &tugv1.CertificateStatus{
		Host:       h.name,
		Ordering:   h.wants > 0 && (h.stopOrder != nil || h.retrying || !now.Before(h.due)),
		Problem:    h.problem,
		WaitingFor: h.waitingFor,
	}
	if h.wants > 0 && h.failures > 0 && !status.Ordering {
		status.RetryAt = timestamppb.New(h.due)
	}
	view := Host{Challenges: h.challenges, Status: status}
	if h.current.validAt(now) {
		view.Certificate = h.current.Certificate.Certificate
		status.Issuer, status.Local = issuerName(h.current.leaf), h.current.Directory == ""
		status.ValidFrom, status.ExpiresAt = timestamppb.New(h.current.leaf.NotBefore), timestamppb.New(h.current.leaf.NotAfter)
		if h.wants > 0 && h.failures == 0 && !status.Ordering {
			status.RenewsAt = timestamppb.New(h.due)
		}
	}
	return view
}

// succeed takes a stored certificate into use.
func (h *hostState) succeed(c *certificate, now time.Time) {
	h.current, h.failures, h.refusals, h.problem = c, 0, 0, ""
	// Neither a certificate that arrives past its time for renewal, nor a server that
	// wants each new one replaced at once, must start a flood of orders.
	half := c.leaf.NotAfter.Sub(now) / 2
	rest := min(half, usualAdviceWait)
	if c.renewAt().Before(now.Add(rest)) || now.Sub(h.obtained) < 2*rest {
		h.restUntil = now.Add(rest)
	}
	h.obtained = now
	if c.Advice != nil {
		h.askAt, h.due = c.Advice.AskAt.AsTime(), later(c.renewAt(), h.restUntil)
	} else {
		h.askAt, h.due = now.Add(c.adviceWait()), later(c.renewAt(), now.Add(half))
	}
}

// takesAdvice reports whether the ACME server's advice could change when the host is next ordered.
func (h *hostState) takesAdvice(now time.Time) bool {
	return h.wants > 0 && h.failures == 0 && h.current.validAt(now) && h.current.Directory != ""
}

// fail records a failed order, and sets the time of the next.
func (h *hostState) fail(err error, p timing, now time.Time) {
	h.failures++
	waits, count := p.afterError, h.failures
	if isRefusal(err) {
		h.refusals++
		waits, count = p.afterRefusal, h.refusals
	}
	h.problem = explain(h.name, err)
	h.earliest = now.Add(p.betweenTries)
	if pause, ok := errors.AsType[*retryAfterError](err); ok {
		h.earliest = later(h.earliest, pause.until)
	}
	pause := waits[min(count, len(waits))-1]
	if h.current.validAt(now) {
		// However short its life, a certificate gets several tries before it ends.
		pause = min(pause, h.current.lifetime()/48)
	}
	h.due = later(h.earliest, now.Add(pause))
}

// nextEvent returns when time alone next changes something. It is within an
// hour, since timers stand still while a machine sleeps.
func (h *hostState) nextEvent(now time.Time) time.Time {
	next := now.Add(time.Hour)
	if h.wants > 0 && h.due.Before(next) {
		next = h.due
	}
	if h.takesAdvice(now) && h.askAt.Before(next) {
		next = h.askAt
	}
	if h.current.validAt(now) && h.current.leaf.NotAfter.Before(next) {
		next = h.current.leaf.NotAfter
	}
	return next
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
