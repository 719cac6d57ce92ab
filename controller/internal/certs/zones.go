package certs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mholt/acmez/v3/acme"

	"github.com/tugctl/tug/controller/internal/dns01"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Zones describes the DNS zones, without their secrets.
func (p *Provisioner) Zones() []*tugv1.DnsZone { return p.dns.Zones() }

// SetZone tries and stores a valid DNS zone, and then retries the failed orders that it may mend.
func (p *Provisioner) SetZone(ctx context.Context, zone *tugv1.DnsZone) error {
	hosts := p.wantedFromACME()
	if err := p.dns.SetZone(ctx, zone, hosts); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, h := range p.hosts {
		if p.usesDNS(name) {
			p.retry(h)
		}
	}
	return nil
}

// RemoveZone forgets a DNS zone, unless a wildcard host depends on it.
func (p *Provisioner) RemoveZone(ctx context.Context, name string) error {
	return p.dns.RemoveZone(ctx, name, p.wantedFromACME())
}

func (p *Provisioner) wantedFromACME() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	hosts := slices.Sorted(maps.Keys(p.hosts))
	return slices.DeleteFunc(hosts, func(name string) bool { return p.hosts[name].wants == 0 || p.isLocal(name) })
}

// CheckHost refuses a host that cannot get an automatic certificate. It does no I/O.
func (p *Provisioner) CheckHost(host string) error {
	if strings.HasPrefix(host, "*.") && !p.isLocal(host) && !p.dns.Covers(host) {
		return fmt.Errorf("%s: %w", host, errNoZone)
	}
	return nil
}

func (p *Provisioner) usesDNS(host string) bool { return !p.isLocal(host) && p.dns.Covers(host) }

// orderInZone proves a host in DNS, or over HTTP if the challenge's record would keep it from resolving.
func (p *Provisioner) orderInZone(ctx context.Context, ingress Ingress, h *hostState, wanted orderRequest) (*certificate, error) {
	hides, err := p.dns.Hides(ctx, h.name)
	if err != nil {
		return nil, err
	}
	if hides && strings.HasPrefix(h.name, "*.") {
		return nil, &dns01.Error{Cause: "its record would hide these hosts from the wildcard record above them", Fix: "add a record for " + h.name}
	}
	p.mu.Lock()
	h.avoidsDNS = hides
	p.mu.Unlock()
	if wanted.proof = p.dnsProof(ingress, h); hides {
		wanted.proof = p.httpProof(ingress, h)
	}
	c, err := p.acme.issue(ctx, wanted)
	if err != nil {
		return nil, &zoneOrderError{err, hides}
	}
	return c, nil
}

// dnsProof answers a host's challenge with a TXT record.
func (p *Provisioner) dnsProof(ingress Ingress, h *hostState) proof {
	waiting := func(what string) {
		p.mu.Lock()
		changed := h.waitingFor != excerpt(what)
		h.waitingFor = excerpt(what)
		p.mu.Unlock()
		if changed {
			ingress.Changed(h.name)
		}
	}
	return proof{acme.ChallengeTypeDNS01, func(ctx context.Context, challenge acme.Challenge) (func(), error) {
		defer waiting("")
		return p.dns.Publish(ctx, h.name, challenge.DNS01KeyAuthorization(), waiting)
	}}
}
