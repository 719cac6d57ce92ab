package placement

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// claim is a service's hold on a range of host ports.
type claim struct {
	node, protocol   string
	address          netip.Addr // the invalid address overlaps every other
	first, last      uint32
	project, service string
}

func newClaim(project, service, node string, address netip.Addr, p *tugv1.Port) claim {
	return claim{
		node: node, protocol: p.GetProtocol(), address: address,
		first: p.GetPublished(), last: max(p.GetPublished(), p.GetPublishedEnd()),
		project: project, service: service,
	}
}

// claimsOf returns the host ports that a replica holds. Those that Docker picks
// freely are its own to account for.
func claimsOf(project string, r *tugv1.Replica) []claim {
	var claims []claim
	for _, b := range r.GetBindings() {
		c := newClaim(project, r.GetService(), r.GetNode(), parseAddress(b.GetPort().GetHostIp()), b.GetPort())
		if c.first != 0 {
			claims = append(claims, c)
		}
		if alternate := b.GetAlternatePublished(); alternate != 0 {
			claims = append(claims, c.at(alternate))
		}
	}
	return claims
}

// ingressClaims returns the host ports that a node's ingress holds. They belong to no project.
func ingressClaims(n *tugv1.Node) (claims []claim) {
	for _, listen := range []string{n.GetHttpListen(), n.GetHttpsListen()} {
		at, err := netip.ParseAddrPort(listen)
		if err != nil || !n.GetIngress() {
			continue
		}
		addresses := []netip.Addr{at.Addr()}
		if at.Addr().IsUnspecified() {
			addresses = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
		}
		for _, address := range addresses {
			claims = append(claims, newClaim("", "", n.GetName(), address, &tugv1.Port{Published: uint32(at.Port()), Protocol: "tcp"}))
		}
	}
	return claims
}

// at returns the claim moved to a single port.
func (c claim) at(port uint32) claim {
	c.first, c.last = port, port
	return c
}

func (c claim) sharesAddress(other claim) bool {
	a, b := c.address, other.address
	return !a.IsValid() || a == b || a.Is4() == b.Is4() && (a.IsUnspecified() || b.IsUnspecified())
}

// String returns the ports as in "10.0.0.2:8000-8002/tcp".
func (c claim) String() string {
	text := netip.AddrPortFrom(c.address, uint16(c.first)).String()
	if c.last != c.first {
		text += fmt.Sprint("-", c.last)
	}
	return text + "/" + c.protocol
}

// taken words the claim as its node's reason to refuse a service of a project.
func (c claim) taken(project string) string {
	if c.project == "" {
		return fmt.Sprintf("has port %s taken by the ingress (x-tug.ingress routes requests through it)", c)
	}
	if c.project == project {
		return fmt.Sprintf("has port %s taken by %s", c, c.service)
	}
	return fmt.Sprintf("has port %s taken by %s of project %s", c, c.service, c.project)
}

func compareClaims(a, b claim) int {
	return cmp.Or(
		cmp.Compare(a.first, b.first), cmp.Compare(a.last, b.last), a.address.Compare(b.address),
		strings.Compare(a.project, b.project), strings.Compare(a.service, b.service),
	)
}

// portTable has each node's claims, in order of page. A claim is filed under each page of
// ports that it touches, which bounds the search for wide ranges and for many single ports
// alike. The table keeps pointers into the slices of claims that it is given.
type portTable map[string][]filedClaim

const portsPerPage = 128

// filedClaim repeats a claim's ports, so that a search need not follow most pointers.
type filedClaim struct {
	page, first, last uint32
	claim             *claim
}

func (c claim) pages(yield func(uint32) bool) {
	for page := c.first / portsPerPage; page <= c.last/portsPerPage; page++ {
		if !yield(page) {
			return
		}
	}
}

// pageIn returns a page of a node's claims, and where it starts.
func pageIn(filed []filedClaim, page uint32) (claims []filedClaim, start int) {
	start, _ = slices.BinarySearchFunc(filed, page, func(f filedClaim, page uint32) int { return cmp.Compare(f.page, page) })
	end := start
	for end < len(filed) && filed[end].page == page {
		end++
	}
	return filed[start:end], start
}

func (c claim) is(f filedClaim) bool { return f.first == c.first && *f.claim == c }

func (t portTable) add(claims ...claim) {
	for i := range claims {
		c := &claims[i]
		for page := range c.pages {
			if same, start := pageIn(t[c.node], page); !slices.ContainsFunc(same, c.is) {
				t[c.node] = slices.Insert(t[c.node], start+len(same), filedClaim{page, c.first, c.last, c})
			}
		}
	}
}

// remove goes backwards, since ports tend to be given out in rising order.
func (t portTable) remove(claims ...claim) {
	for _, c := range slices.Backward(claims) {
		for page := range c.pages {
			same, start := pageIn(t[c.node], page)
			if i := slices.IndexFunc(same, c.is); i >= 0 {
				t[c.node] = slices.Delete(t[c.node], start+i, start+i+1)
			}
		}
		if len(t[c.node]) == 0 {
			delete(t, c.node)
		}
	}
}

// rival says whether a held claim can stand in a wanted one's way.
type rival func(wanted, held claim) bool

func anyone(_, _ claim) bool               { return true }
func otherProject(wanted, held claim) bool { return wanted.project != held.project }
func otherService(wanted, held claim) bool { return wanted.service != held.service }

// clash returns the lowest rival claim that overlaps c, whatever the order in
// which the claims were added.
func (t portTable) clash(c claim, counts rival) (lowest claim, found bool) {
	for page := range c.pages {
		same, _ := pageIn(t[c.node], page)
		for _, f := range same {
			if f.first > c.last || c.first > f.last {
				continue
			}
			if held := *f.claim; c.protocol == held.protocol && c.sharesAddress(held) && counts(c, held) && (!found || compareClaims(held, lowest) < 0) {
				lowest, found = held, true
			}
		}
		if found {
			break
		}
	}
	return lowest, found
}

func (t portTable) free(c claim, counts rival) bool {
	_, found := t.clash(c, counts)
	return !found
}
