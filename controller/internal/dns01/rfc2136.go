package dns01

import (
	"context"
	"crypto/rand"
	"net"
	"time"

	"github.com/miekg/dns"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// tsigFudge is the difference between clocks, in seconds, that RFC 8945 recommends to allow.
const tsigFudge = 300

// rfc2136 writes a zone by dynamic updates. It signs its questions too, since a server with views chooses one by the key.
type rfc2136 struct {
	zone    *tugv1.DnsZone
	network Network
}

func (p *rfc2136) add(ctx context.Context, name, value string) error {
	return p.update(ctx, (*dns.Msg).Insert, name, value)
}

func (p *rfc2136) remove(ctx context.Context, name, value string) error {
	return p.update(ctx, (*dns.Msg).Remove, name, value)
}

func (p *rfc2136) update(ctx context.Context, change func(*dns.Msg, []dns.RR), name, value string) error {
	update := new(dns.Msg).SetUpdate(dns.Fqdn(p.zone.Name))
	// With a TTL of zero, no cache hides the value of the next order.
	header := dns.RR_Header{Name: dns.Fqdn(name), Rrtype: dns.TypeTXT, Class: dns.ClassINET}
	change(update, []dns.RR{&dns.TXT{Hdr: header, Txt: []string{value}}})
	answer, err := p.send(ctx, update)
	if err != nil || answer.Rcode == dns.RcodeSuccess {
		return err
	}
	key := p.zone.GetRfc2136()
	return failure("name the zone's primary server, and let the key "+key.KeyName+" update TXT records there",
		"%s refuses to change the TXT records of %s (%s)", key.Server, name, dns.RcodeToString[answer.Rcode])
}

func (p *rfc2136) alias(ctx context.Context, name string) (string, error) {
	target, err := p.cname(ctx, name)
	if target == "" || name == p.zone.Name {
		return target, err
	}
	// A wildcard CNAME answers for every name that does not exist, and so stops once the TXT record does.
	second, _ := dns.NextLabel(name, 0)
	wildcard, err := p.cname(ctx, rand.Text()+"."+name[second:])
	if wildcard == target {
		return "", err
	}
	return target, err
}

func (p *rfc2136) cname(ctx context.Context, name string) (string, error) {
	answer, err := p.send(ctx, question(name, dns.TypeCNAME))
	if err != nil {
		return "", err
	}
	for _, rr := range answer.Answer {
		if cname, ok := rr.(*dns.CNAME); ok {
			return plainName(cname.Target), nil
		}
	}
	return "", nil
}

// isImplied asks below the name's own wildcard. If the name exists, with that wildcard or without, nothing answers there.
func (p *rfc2136) isImplied(ctx context.Context, name string) (bool, error) {
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		answer, err := p.send(ctx, question("x.*."+name, kind))
		if err != nil || len(answer.Answer) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

func (p *rfc2136) nameservers(ctx context.Context) (servers []string, err error) {
	answer, err := p.send(ctx, question(p.zone.Name, dns.TypeNS))
	if err != nil {
		return nil, err
	}
	// The server's own addresses for them come first: a private view of the zone may not have their names.
	addresses := map[string]string{}
	for _, rr := range answer.Extra {
		if a, ok := rr.(*dns.A); ok {
			addresses[plainName(a.Hdr.Name)] = a.A.String()
		}
	}
	for _, rr := range answer.Answer {
		if ns, ok := rr.(*dns.NS); ok && answer.Authoritative && plainName(ns.Hdr.Name) == p.zone.Name {
			host := ns.Ns
			if address, known := addresses[plainName(host)]; known {
				host = address
			}
			servers = append(servers, net.JoinHostPort(host, "53"))
		}
	}
	if len(servers) == 0 {
		return nil, p.noSuchZone()
	}
	return servers, nil
}

func (p *rfc2136) noSuchZone() error {
	return failure("check the zone's name and the server, and give a part of a zone with --domain",
		"%s has no zone %s", p.zone.GetRfc2136().Server, p.zone.Name)
}

func (*rfc2136) lag() time.Duration { return 0 }

// send signs a message. An answer that reports success is believed only if it is signed too.
func (p *rfc2136) send(ctx context.Context, message *dns.Msg) (*dns.Msg, error) {
	key := p.zone.GetRfc2136()
	name := dns.CanonicalName(key.KeyName)
	message.SetTsig(name, dns.Fqdn(key.KeyAlgorithm), tsigFudge, time.Now().Unix())
	client := &dns.Client{Timeout: requestTimeout, TsigSecret: map[string]string{name: p.zone.Secret}}
	answer, err := p.network.exchange(ctx, client, key.Server, message)
	if answer == nil {
		return nil, failure("check the server's address, and that the controller can reach it over TCP",
			"the DNS server %s does not answer: %v", key.Server, err)
	}
	signature := answer.IsTsig()
	switch {
	case signature != nil && signature.Error == dns.RcodeBadTime:
		return nil, failure("set both clocks", "the clocks of the controller and of %s differ by minutes", key.Server)
	case signature != nil && signature.Error == dns.RcodeBadSig:
		return nil, failure("give the secret again with `tugctl dns add`",
			"%s has another secret for the key %s (BADSIG)", key.Server, key.KeyName)
	case signature != nil && signature.Error != dns.RcodeSuccess:
		return nil, failure("check the key's name and algorithm, and that it may update the zone's TXT records",
			"%s does not accept the %s key %s for %s (%s)",
			key.Server, key.KeyAlgorithm, key.KeyName, p.zone.Name, dns.RcodeToString[int(signature.Error)])
	case answer.Rcode == dns.RcodeNotAuth:
		return nil, p.noSuchZone()
	case answer.Rcode == dns.RcodeSuccess && (signature == nil || err != nil):
		return nil, failure("check the server's address, and that it has the key",
			"the answer of %s is not signed with the key %s", key.Server, key.KeyName)
	}
	return answer, nil
}

func question(name string, kind uint16) *dns.Msg {
	message := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind)
	message.RecursionDesired = false
	return message
}

// exchange sends one message over TCP. An answer whose signature is wrong comes with an error.
func (n Network) exchange(ctx context.Context, client *dns.Client, server string, message *dns.Msg) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, client.Timeout)
	defer cancel()
	conn, err := n.Dial(ctx, "tcp", server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	answer, _, err := client.ExchangeWithConnContext(ctx, message, &dns.Conn{Conn: conn})
	return answer, err
}
