package compose

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// singlePorts converts entries as compose-go leaves them: one container port each.
func singlePorts(p place, configs []types.ServicePortConfig) (ports []*tugv1.Port) {
	for _, config := range configs {
		first, last, ok := parseRange(cmp.Or(config.Published, "0"))
		if !ok {
			p.at("published").failf("%q is not a port or range; write one such as 8080 or 8000-8010", config.Published)
			continue
		}
		port := &tugv1.Port{
			HostIp:    config.HostIP,
			Published: first,
			Target:    config.Target,
			Protocol:  strings.ToLower(cmp.Or(config.Protocol, "tcp")),
		}
		if last != first {
			port.PublishedEnd = last
		}
		if address, err := netip.ParseAddr(strings.Trim(config.HostIP, "[]")); err == nil {
			port.HostIp = address.String()
		}
		ports = append(ports, port)
	}
	slices.SortFunc(ports, comparePorts)
	return slices.CompactFunc(ports, func(a, b *tugv1.Port) bool { return comparePorts(a, b) == 0 })
}

// parseRange reads "80" or "80-82".
func parseRange(text string) (first, last uint32, ok bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	a, fromErr := strconv.ParseUint(from, 10, 16)
	b, toErr := strconv.ParseUint(to, 10, 16)
	return uint32(a), uint32(b), fromErr == nil && toErr == nil && a <= b
}

func comparePorts(a, b *tugv1.Port) int {
	return cmp.Or(
		cmp.Compare(a.Target, b.Target),
		cmp.Compare(a.Protocol, b.Protocol),
		cmp.Compare(a.HostIp, b.HostIp),
		cmp.Compare(a.Published, b.Published),
		cmp.Compare(a.PublishedEnd, b.PublishedEnd),
	)
}

// coalesce joins sorted single ports into ranges. An entry that publishes an
// ingress port stays on its own, because placement binds it differently.
func coalesce(singles []*tugv1.Port, routes []*tugv1.Route) (ports []*tugv1.Port) {
	routed := map[uint32]bool{}
	for _, route := range routes {
		routed[route.Port] = true
	}
	type next struct {
		protocol, hostIP  string
		published, target uint32
	}
	// Each range, by the entry that would extend it.
	open := map[next]*tugv1.Port{}
	for _, p := range singles {
		if p.PublishedEnd != 0 || p.Target == 0 || p.Protocol == "tcp" && routed[p.Target] {
			ports = append(ports, p)
			continue
		}
		key := next{p.Protocol, p.HostIp, p.Published, p.Target}
		run := open[key]
		if run == nil {
			run = p
			ports = append(ports, run)
		} else {
			run.PublishedEnd, run.TargetEnd = p.Published, p.Target
		}
		key.target++
		if key.published != 0 {
			key.published++
		}
		open[key] = run
	}
	return ports
}

func exposed(entries []string) []string {
	for i, entry := range entries {
		ports, protocol, _ := strings.Cut(entry, "/")
		entries[i] = ports + "/" + strings.ToLower(cmp.Or(protocol, "tcp"))
	}
	return sortedSet(entries)
}

// tcpPorts returns the ranges of container ports that a service publishes or
// exposes, each as its first and last port.
func tcpPorts(service *tugv1.Service) (ranges [][2]uint32) {
	for _, p := range service.Ports {
		if p.Protocol == "tcp" {
			ranges = append(ranges, [2]uint32{p.Target, max(p.Target, p.TargetEnd)})
		}
	}
	for _, entry := range service.Container.Expose {
		if first, last, ok := parseRange(strings.TrimSuffix(entry, "/tcp")); ok {
			ranges = append(ranges, [2]uint32{first, last})
		}
	}
	return slices.Compact(slices.SortedFunc(slices.Values(ranges), func(a, b [2]uint32) int { return slices.Compare(a[:], b[:]) }))
}
