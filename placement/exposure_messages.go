package placement

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// exposed is a service's ports of one exposure, across its replicas.
type exposed struct {
	entries []entry // each once
	nodes   []*node // in name order
}

// exposedAs returns those ports of the replicas for which match holds.
func (pl *planner) exposedAs(replicas []*tugv1.Replica, match func(hostPort) bool) (found exposed) {
	var nodes []string
	seen := map[string]bool{}
	for _, r := range replicas {
		for _, p := range pl.ports[r] {
			if !match(p) {
				continue
			}
			nodes = append(nodes, r.GetNode())
			if text := p.shortSyntax(loopback); !seen[text] {
				seen[text], found.entries = true, append(found.entries, p.entry)
			}
		}
	}
	found.nodes = pl.cluster.nodesNamed(nodes)
	return found
}

// on lists the `ports` entries that would bind them to an IP.
func (x exposed) on(ip netip.Addr) string {
	texts := make([]string, len(x.entries))
	for i, e := range x.entries {
		texts[i] = fmt.Sprintf("%q", e.shortSyntax(ip))
	}
	return list(texts)
}

// everywhere lists the `ports` entries that would open them on every interface.
func (x exposed) everywhere() string { return x.on(everyInterface(x.nodes[0])) }

func (x exposed) nodeNames() string {
	names := make([]string, len(x.nodes))
	for i, n := range x.nodes {
		names[i] = n.GetName()
	}
	return list(names)
}

// everyInterface returns the unspecified address of the family in which others reach a node.
func everyInterface(n *node) netip.Addr {
	if n.address.Is6() {
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

// shortSyntax writes the entry as under `ports`, with an IP.
func (e entry) shortSyntax(ip netip.Addr) string {
	ports := func(first, last uint32) string {
		switch {
		case first == 0:
			return ""
		case last > first:
			return fmt.Sprintf("%d-%d", first, last)
		}
		return fmt.Sprint(first)
	}
	host := ip.String()
	if ip.Is6() {
		host = "[" + host + "]"
	}
	published, target := ports(e.GetPublished(), e.GetPublishedEnd()), ports(e.GetTarget(), e.GetTargetEnd())
	return strings.TrimSuffix(fmt.Sprintf("%s:%s:%s/%s", host, published, target, e.GetProtocol()), "/tcp")
}

// checkOpenPorts refuses a file that leaves it unsaid whether a port which is open today stays so.
func (pl *planner) checkOpenPorts(layout *tugv1.Layout) (problems []error) {
	replicas := replicasByService(layout)
	for _, s := range pl.services {
		open := pl.exposedAs(replicas[s.GetName()], func(p hostPort) bool { return p.exposure == keptOpen })
		if len(open.nodes) == 0 {
			continue
		}
		keep := open.everywhere()
		if len(s.on) == 1 {
			keep += " or, for that node's address alone, " + open.on(open.nodes[0].address)
		}
		problems = append(problems, fmt.Errorf(
			"%s: it has a port open today on %s, past any host firewall, for which the file names no IP; "+
				"to close it write %s under ports, and to keep it open write %s", s.GetName(), open.nodeNames(), open.on(loopback), keep))
	}
	return problems
}

// exposureNotices says which ports the default has closed, and which are still open without the file's word.
func (pl *planner) exposureNotices(s *service, replicas []*tugv1.Replica) (notices []string) {
	closed := pl.exposedAs(replicas, func(p hostPort) bool { return p.exposure == closedByDefault && !p.spare })
	if len(closed.nodes) > 0 && !s.loopbackNetwork {
		notices = append(notices, fmt.Sprintf(
			"%s: a port that names no IP binds to 127.0.0.1 on %s, whose address is public; to open it, past any host firewall, write %s",
			s.GetName(), closed.nodeNames(), closed.everywhere()))
	}
	if open := pl.exposedAs(replicas, func(p hostPort) bool { return p.exposure == keptOpen }); len(open.nodes) > 0 {
		notices = append(notices, fmt.Sprintf(
			"%s: a port that names no IP stays open on %s, as it is today; the next deploy needs %s to close it, or %s to keep it open",
			s.GetName(), open.nodeNames(), open.on(loopback), open.everywhere()))
	}
	public := slices.DeleteFunc(sortedKeys(s.on), func(name string) bool { return !isPublic(pl.cluster.node(name).address) })
	if s.GetContainer().GetNetworkMode() == "host" && len(public) > 0 {
		notices = append(notices, fmt.Sprintf(
			"%s: it is in the host's network on %s, whose address is public, so only the host's firewall guards what it listens on",
			s.GetName(), list(public)))
	}
	return notices
}

// closedIngressPorts returns the ports that the ingress would dial, had the default not closed them.
func (pl *planner) closedIngressPorts(replicas []*tugv1.Replica) exposed {
	return pl.exposedAs(replicas, func(p hostPort) bool { return p.ingress && p.exposure == closedByDefault })
}
