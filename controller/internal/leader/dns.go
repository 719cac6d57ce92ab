package leader

import (
	"context"

	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/events"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// DNSZones changes and describes the zones for DNS challenges. It does not hold the lock while a provider is asked.
type DNSZones struct {
	certs  *certs.Provisioner
	events *Events
}

// Set tries a zone, and stores it.
func (z *DNSZones) Set(ctx context.Context, author string, zone *tugv1.DnsZone) error {
	if err := z.certs.SetZone(ctx, zone); err != nil {
		return err
	}
	return z.events.Record(events.OfDNSZone(author, "set", zone.Name))
}

// List describes the zones, in order of name.
func (z *DNSZones) List() []*tugv1.DnsZone { return z.certs.Zones() }

// Remove forgets a zone.
func (z *DNSZones) Remove(ctx context.Context, author, name string) error {
	if err := z.certs.RemoveZone(ctx, name); err != nil {
		return err
	}
	return z.events.Record(events.OfDNSZone(author, "removed", name))
}
