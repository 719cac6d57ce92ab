package dns01

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// maxAliases bounds a chain of CNAME records.
const maxAliases = 8

// A provider reads and writes one zone. Names are whole, in lower case and without a final dot. Its errors are *Error.
type provider interface {
	// add and remove leave the name's other TXT records alone. To remove what is not there is no error.
	add(ctx context.Context, name, value string) error
	remove(ctx context.Context, name, value string) error
	// alias returns the target of the name's own CNAME record, or "".
	alias(ctx context.Context, name string) (string, error)
	// isImplied reports whether a name does not exist, and gets its address from a wildcard record above it.
	isImplied(ctx context.Context, name string) (bool, error)
	// nameservers returns the zone's public servers as HOST:PORT, whatever the machine's resolver makes of the zone.
	nameservers(ctx context.Context) ([]string, error)
	// lag is how much later than here a record may appear elsewhere in the world.
	lag() time.Duration
}

type zone struct {
	*tugv1.DnsZone
	provider provider
}

func newZone(settings *tugv1.DnsZone, network Network) *zone {
	if settings.GetRfc2136() != nil {
		return &zone{settings, &rfc2136{settings, network}}
	}
	return &zone{settings, &cloudflareAPI{settings, network}}
}

func (z *zone) domains() []string {
	if len(z.Domains) == 0 {
		return []string{z.Name}
	}
	return z.Domains
}

// nameservers returns the servers to ask for a new record. It fails if the provider does not know the zone or the secret.
func (z *zone) nameservers(ctx context.Context) ([]string, error) {
	servers, err := z.provider.nameservers(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(z.Nameservers) > 0:
		return z.Nameservers, nil
	case len(servers) == 0 && z.Wait == nil:
		return nil, failure("name them with --nameserver", "the zone %s lists no name servers", z.Name)
	}
	return servers, nil
}

// zoneSet holds zones by name. It never changes.
type zoneSet map[string]*zone

func (zones zoneSet) with(z *zone) zoneSet {
	next := zoneSet{}
	maps.Copy(next, zones)
	next[z.Name] = z
	return next
}

func (zones zoneSet) without(name string) zoneSet {
	next := maps.Clone(zones)
	delete(next, name)
	return next
}

func within(name, domain string) bool { return strings.HasSuffix("."+name, "."+domain) }

func (zones zoneSet) covers(host string) bool {
	for _, z := range zones {
		if slices.ContainsFunc(z.domains(), func(domain string) bool { return within(host, domain) }) {
			return true
		}
	}
	return false
}

// holder returns the innermost zone that a name is in, or nil.
func (zones zoneSet) holder(name string) *zone {
	for ; name != ""; _, name, _ = strings.Cut(name, ".") {
		if z := zones[name]; z != nil {
			return z
		}
	}
	return nil
}

// locate returns where the CA will look for a host's challenge, after any CNAME records.
func (zones zoneSet) locate(ctx context.Context, resolver *net.Resolver, host string) (*zone, string, error) {
	first := challengeLabel + strings.TrimPrefix(host, "*.")
	name := first
	for range maxAliases {
		var target string
		var err error
		z := zones.holder(name)
		if z != nil {
			target, err = z.provider.alias(ctx, name)
		} else {
			target, err = lookupAlias(ctx, resolver, name)
		}
		switch {
		case err != nil:
			return nil, "", err
		case target != "":
			name = target
		case z != nil:
			return z, name, nil
		case name == first:
			return nil, "", failure("make it a CNAME for a name in a zone of `tugctl dns ls`, in any private view of the domain too",
				"the controller's resolver finds no CNAME at %s", first)
		default:
			return nil, "", failure("add that name's zone with `tugctl dns add`, or change the CNAME",
				"%s is a CNAME for %s, where Tug cannot write", first, name)
		}
	}
	return nil, "", failure("point it straight at a name in a zone", "the CNAME records from %s do not end", first)
}

// hides reports whether a host's challenge would take the address from its name, and from all below that.
// DNS applies no wildcard to a name that has a record beneath it (RFC 4592).
func (zones zoneSet) hides(ctx context.Context, host string) (bool, error) {
	name := strings.TrimPrefix(host, "*.")
	z := zones.holder(name)
	if z == nil || name == z.Name {
		return false, nil
	}
	return z.provider.isImplied(ctx, name)
}

// lookupAlias is provider.alias for a name in none of the zones.
func lookupAlias(ctx context.Context, resolver *net.Resolver, name string) (string, error) {
	target, err := resolver.LookupCNAME(ctx, name+".")
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound || plainName(target) == name {
		return "", nil
	}
	if err != nil {
		return "", failure("check the controller's resolver", "cannot look for a CNAME: %v", err)
	}
	return plainName(target), nil
}

func plainName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
