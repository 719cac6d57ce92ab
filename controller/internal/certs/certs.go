// Package certs gets and renews the certificates of `tls: auto` hosts, from an
// ACME server or the local CA, for the length of a term.
//
// The leader is the cluster's one ACME client. Challenges and certificates reach
// the ingress nodes in their plans, so a host has one order however many nodes
// serve it. A host in one of the cluster's DNS zones is proved there instead.
// Each host has a goroutine, which alone writes that host's key in
// etcd, and a certificate is stored before Lookup gives it out.
package certs

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/tugctl/tug/controller/internal/dns01"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// maxOrders bounds the ACME orders that are open at once, for each kind of challenge.
const maxOrders = 8

// Settings say where certificates come from.
type Settings struct {
	// Directory is the ACME directory's URL, and Email the account's contact, if any.
	Directory, Email string
	// Profile is the kind of certificate to ask the directory for. Empty means its default.
	Profile string
	// Roots is the trust for the directory's own TLS. Nil is the system's.
	Roots *x509.CertPool
	// LocalOnly takes every certificate from the local CA.
	LocalOnly bool
}

// Ingress carries what Lookup gives to the ingress nodes. It is never called
// from within Want, Retry or Lookup, nor under a lock that they need.
type Ingress interface {
	// Changed says that Lookup(host) gives something new. It may block briefly.
	Changed(host string)
	// AwaitPlans returns once every live ingress node that serves host has applied what Lookup gave at the last
	// Changed.
	AwaitPlans(ctx context.Context, host string) error
}

// Host is what there is for one host. None of its values ever changes.
type Host struct {
	// Certificate is nil if there is none, or it has expired.
	Certificate *tugv1.Certificate
	Challenges  []*tugv1.Challenge
	// Status is never nil.
	Status *tugv1.CertificateStatus
}

// Provisioner keeps a certificate for every host that a project wants one for.
type Provisioner struct {
	store    store.CertStore
	settings Settings
	log      *slog.Logger
	timing   timing
	local    *localCA
	acme     *acmeIssuer
	dns      *dns01.Solver
	// These hold a value for each open ACME order. Orders that wait minutes for DNS do not hold up the others.
	httpSlots, dnsSlots slots
	wake                chan struct{}

	mu       sync.Mutex
	projects map[string][]string
	hosts    map[string]*hostState
	// unstarted holds the hosts whose goroutines Run has yet to start.
	unstarted []*hostState
}

// New loads what is stored, and makes the local CA if there is none. It does
// not contact the ACME server. Nothing is ordered until Run.
func New(ctx context.Context, term *store.Term, settings Settings, log *slog.Logger) (*Provisioner, error) {
	p := &Provisioner{
		store: term.CertStore(), settings: settings, log: log, timing: defaultTiming,
		acme:      newACMEIssuer(term.CertStore(), settings, log),
		httpSlots: make(slots, maxOrders), dnsSlots: make(slots, maxOrders),
		wake:     make(chan struct{}, 1),
		projects: map[string][]string{},
		hosts:    map[string]*hostState{},
	}
	var err error
	if p.local, err = openLocalCA(ctx, term, !settings.LocalOnly); err != nil {
		return nil, fmt.Errorf("open the local CA: %w", err)
	}
	if p.dns, err = dns01.New(ctx, p.store, dns01.SystemNetwork(), log); err != nil {
		return nil, err
	}
	stored, err := p.store.Certificates(ctx)
	if err != nil {
		return nil, err
	}
	for _, c := range stored {
		h := p.host(c.Host)
		if h.current, err = parseCertificate(c); err != nil {
			return nil, fmt.Errorf("%w: the certificate of %s: %w", store.ErrUnreadable, c.Host, err)
		}
		if p.fromConfiguredIssuer(h.current) {
			h.due, h.askAt = h.current.renewAt(), h.current.firstAskAt(time.Now())
		}
	}
	return p, nil
}

// Run orders, renews and deletes certificates until ctx ends. It returns once
// its goroutines have.
func (p *Provisioner) Run(ctx context.Context, ingress Ingress) {
	defer p.acme.transport.CloseIdleConnections()
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { p.dns.Run(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		}
		p.mu.Lock()
		for _, h := range p.unstarted {
			workers.Go(func() { p.maintain(ctx, ingress, h) })
		}
		p.unstarted = nil
		p.mu.Unlock()
	}
}

// Want replaces a project's `tls: auto` hosts. It does no I/O, and may be called before Run.
func (p *Provisioner) Want(project string, hosts []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.projects[project]
	if slices.Equal(before, hosts) {
		return
	}
	// Counting up first leaves alone the order of a host that is in both lists.
	for _, name := range hosts {
		h := p.host(name)
		if h.wants++; h.wants == 1 {
			h.discard = false
			wait.Notify(h.wake)
		}
	}
	for _, name := range before {
		h := p.hosts[name]
		if h.wants--; h.wants == 0 {
			if h.stopOrder != nil {
				h.stopOrder()
			}
			wait.Notify(h.wake)
		}
	}
	if p.projects[project] = slices.Clone(hosts); len(hosts) == 0 {
		delete(p.projects, project)
	}
}

// Discard has the certificates of some hosts deleted as soon as no project wants them. It does no I/O.
func (p *Provisioner) Discard(hosts []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range hosts {
		if h := p.hosts[name]; h != nil {
			h.discard = true
			wait.Notify(h.wake)
		}
	}
}

// Retry cuts short the back-off of a project's hosts whose last order failed,
// and Lookup shows them as ordering at once. A host for which the ACME server
// has asked for a pause stays as it is.
func (p *Provisioner) Retry(project string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range p.projects[project] {
		p.retry(p.hosts[name])
	}
}

// retry is Retry for one host. The caller holds p.mu.
func (p *Provisioner) retry(h *hostState) {
	if h.failures > 0 && h.earliest.Before(time.Now().Add(p.timing.betweenTries)) {
		h.due, h.retrying = h.earliest, true
		wait.Notify(h.wake)
	}
}

// Lookup returns what there is for a host now. It does no I/O.
func (p *Provisioner) Lookup(host string) Host {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h := p.hosts[host]; h != nil {
		view := h.view(time.Now())
		view.Status.DnsChallenge = p.usesDNS(host) && !h.avoidsDNS
		return view
	}
	return Host{Status: &tugv1.CertificateStatus{Host: host}}
}

// LocalCA returns the local CA's certificate in PEM, for users to trust.
func (p *Provisioner) LocalCA() string { return p.local.pem }

// host returns a host's state, which it makes if need be. The caller holds p.mu.
func (p *Provisioner) host(name string) *hostState {
	if p.hosts[name] == nil {
		p.hosts[name] = &hostState{name: name, wake: make(chan struct{}, 1)}
		p.unstarted = append(p.unstarted, p.hosts[name])
		wait.Notify(p.wake)
	}
	return p.hosts[name]
}

func (p *Provisioner) isLocal(host string) bool { return p.settings.LocalOnly || underLocalhost(host) }

func (p *Provisioner) fromConfiguredIssuer(c *certificate) bool {
	if p.isLocal(c.Host) {
		return c.leaf.CheckSignatureFrom(p.local.pair.Leaf) == nil
	}
	return c.Directory == p.settings.Directory
}
