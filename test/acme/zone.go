package acme

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/miekg/dns"
)

// zone is a DNS server that knows only what the test has told it.
type zone struct {
	mu    sync.Mutex
	names map[string][]netip.Addr
	// authority, if set, has the TXT records.
	authority Authority
}

// Authority is an authoritative DNS server.
type Authority interface {
	Ask(name string, kind uint16) ([]dns.RR, error)
}

// lookupTXT follows a CNAME, as a resolver does.
func lookupTXT(authority Authority, name string) []dns.RR {
	records, _ := authority.Ask(name, dns.TypeTXT) // Pebble reports that there are none.
	if len(records) == 1 {
		if alias, ok := records[0].(*dns.CNAME); ok {
			records, _ = authority.Ask(alias.Target, dns.TypeTXT)
		}
	}
	return records
}

// serve answers over TCP, as Pebble asks, until the test ends. It returns the address.
func (z *zone) serve(t testing.TB, listener net.Listener) string {
	z.names = map[string][]netip.Addr{}
	started := make(chan struct{})
	server := &dns.Server{Listener: listener, Handler: z, NotifyStartedFunc: func() { close(started) }}
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })
	return listener.Addr().String()
}

func (z *zone) set(name string, addrs []netip.Addr) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.names[dns.CanonicalName(name)] = slices.Clone(addrs)
}

// ServeDNS relies on the server, which passes on only queries with one question.
func (z *zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0]
	z.mu.Lock()
	addrs, authority := z.names[dns.CanonicalName(question.Name)], z.authority
	z.mu.Unlock()

	reply := new(dns.Msg).SetReply(query)
	if question.Qtype == dns.TypeTXT && authority != nil {
		reply.Answer = lookupTXT(authority, question.Name)
	} else if len(addrs) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	for _, addr := range addrs {
		switch {
		case question.Qtype == dns.TypeA && addr.Is4():
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		case question.Qtype == dns.TypeAAAA && addr.Is6():
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	_ = w.WriteMsg(reply) // Pebble reports a lost answer.
}
