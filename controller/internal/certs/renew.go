package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/tugctl/tug/controller/internal/dns01"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// maintain orders and renews one host's certificate until ctx ends, or nothing is left of the host.
func (p *Provisioner) maintain(ctx context.Context, ingress Ingress, h *hostState) {
	// served says that Lookup has been giving a certificate.
	p.mu.Lock()
	served := h.current != nil
	p.mu.Unlock()
	for ctx.Err() == nil {
		p.mu.Lock()
		now := time.Now()
		valid := h.current.validAt(now)
		switch {
		case served && !valid:
			p.mu.Unlock()
			ingress.Changed(h.name)
		case h.wants > 0 && !now.Before(h.due):
			wanted, stop := context.WithCancel(ctx)
			h.stopOrder = stop
			p.mu.Unlock()
			valid = p.order(ctx, wanted, ingress, h) || valid
			stop()
		case h.takesAdvice(now) && !now.Before(h.askAt):
			current := h.current
			p.mu.Unlock()
			p.askAdvice(ctx, ingress, h, current)
		case h.wants == 0 && h.current == nil:
			delete(p.hosts, h.name)
			p.mu.Unlock()
			return
		case h.wants == 0 && (!valid || h.discard):
			h.current = nil
			p.mu.Unlock()
			// What this term fails to delete, the next one does.
			_ = p.retryWrite(ctx, func() error { return p.store.DeleteCertificate(ctx, h.name) })
		default:
			next := h.nextEvent(now)
			p.mu.Unlock()
			select {
			case <-time.After(next.Sub(now)):
			case <-h.wake:
			case <-ctx.Done():
			}
		}
		served = valid
	}
}

// order tries once for a new certificate, and reports whether it got one. wanted
// ends with ctx, or when no project wants the host.
func (p *Provisioner) order(ctx, wanted context.Context, ingress Ingress, h *hostState) bool {
	ingress.Changed(h.name)
	c, err := p.obtain(wanted, ingress, h)
	if err == nil {
		// It counts against the issuer's limits, so it is kept even if no longer wanted.
		err = p.retryWrite(ctx, func() error { return p.store.PutCertificate(ctx, c.Certificate) })
	}

	p.mu.Lock()
	switch {
	case err == nil:
		h.succeed(c, time.Now())
		p.log.Info("got a certificate", "host", h.name, "issuer", issuerName(c.leaf), "expires", c.leaf.NotAfter)
	case wanted.Err() == nil:
		h.fail(err, p.timing, time.Now())
		p.log.Warn("cannot get a certificate", "problem", h.problem, "retry", h.due)
	}
	h.challenges, h.stopOrder, h.retrying = nil, nil, false
	p.mu.Unlock()
	ingress.Changed(h.name)
	return err == nil
}

func (p *Provisioner) obtain(ctx context.Context, ingress Ingress, h *hostState) (*certificate, error) {
	if p.isLocal(h.name) {
		return p.local.issue(h.name, time.Now())
	}
	if err := p.CheckHost(h.name); err != nil {
		return nil, err
	}
	byDNS, open, limit := p.usesDNS(h.name), p.httpSlots, p.timing.order
	if byDNS {
		open, limit = p.dnsSlots, limit+dns01.SpreadLimit
	}
	if err := open.take(ctx); err != nil {
		return nil, err
	}
	defer open.free()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	p.mu.Lock()
	wanted := orderRequest{host: h.name, old: h.current}
	p.mu.Unlock()
	if byDNS {
		return p.orderInZone(ctx, ingress, h, wanted)
	}
	wanted.proof = p.httpProof(ingress, h)
	return p.acme.issue(ctx, wanted)
}

// slots bounds how many do something at once. It is a channel so that a context can end the wait.
type slots chan struct{}

func (s slots) take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s slots) free() { <-s }

// httpProof has the ingress nodes answer a host's challenge, until its order ends.
func (p *Provisioner) httpProof(ingress Ingress, h *hostState) proof {
	return proof{acme.ChallengeTypeHTTP01, func(ctx context.Context, c acme.Challenge) (func(), error) {
		answer := &tugv1.Challenge{Host: h.name, Token: c.Token, KeyAuthorization: c.KeyAuthorization}
		return func() {}, p.present(ctx, ingress, h, answer)
	}}
}

// present returns once every ingress node of the host answers the challenge.
func (p *Provisioner) present(ctx context.Context, ingress Ingress, h *hostState, challenge *tugv1.Challenge) error {
	p.mu.Lock()
	h.challenges = []*tugv1.Challenge{challenge}
	p.mu.Unlock()
	ingress.Changed(h.name)
	late := fmt.Errorf("one has not confirmed it within %v", p.timing.plans)
	ctx, cancel := context.WithTimeoutCause(ctx, p.timing.plans, late)
	defer cancel()
	if err := ingress.AwaitPlans(ctx, h.name); err != nil {
		return &ingressError{cmp.Or(context.Cause(ctx), err)}
	}
	return nil
}

// retryWrite repeats a write until it is made or the term is over, since giving up
// on a certificate would cost another order.
func (p *Provisioner) retryWrite(ctx context.Context, write func() error) error {
	for {
		err := write()
		if err == nil || errors.Is(err, store.ErrDeposed) || ctx.Err() != nil {
			return err
		}
		p.log.Warn("cannot store a change to the certificates; trying again", "error", err)
		if !wait.Sleep(ctx, p.timing.betweenTries) {
			return ctx.Err()
		}
	}
}
