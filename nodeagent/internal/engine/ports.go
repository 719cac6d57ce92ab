package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/docker/go-connections/nat"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// dockerPorts spells ranges out, since Docker takes container ports one by one.
func dockerPorts(expose []string, ports []*tugv1.Port) (nat.PortSet, nat.PortMap, error) {
	exposed, bindings := nat.PortSet{}, nat.PortMap{}
	for _, text := range expose {
		first, last, err := nat.Port(text).Range()
		if err != nil {
			return nil, nil, fmt.Errorf("expose %q: %w", text, err)
		}
		for n := first; n <= last; n++ {
			exposed[nat.Port(fmt.Sprintf("%d/%s", n, nat.Port(text).Proto()))] = struct{}{}
		}
	}
	for _, p := range ports {
		for i := range max(p.GetTarget(), p.GetTargetEnd()) - p.GetTarget() + 1 {
			binding := nat.PortBinding{HostIP: p.GetHostIp()}
			if p.GetPublishedEnd() != 0 && p.GetTargetEnd() == 0 {
				binding.HostPort = fmt.Sprintf("%d-%d", p.GetPublished(), p.GetPublishedEnd())
			} else if p.GetPublished() != 0 {
				binding.HostPort = strconv.Itoa(int(p.GetPublished() + i))
			}
			target := nat.Port(fmt.Sprintf("%d/%s", p.GetTarget()+i, cmp.Or(p.GetProtocol(), "tcp")))
			exposed[target] = struct{}{}
			bindings[target] = append(bindings[target], binding)
		}
	}
	return exposed, bindings, nil
}

// portsOf returns the bindings that name a host port, in a fixed order.
func portsOf(bindings nat.PortMap) []*tugv1.Port {
	var ports []*tugv1.Port
	for target, list := range bindings {
		for _, binding := range list {
			first, last, err := nat.ParsePortRangeToInt(binding.HostPort)
			if err != nil || first == 0 {
				continue
			}
			p := &tugv1.Port{HostIp: binding.HostIP, Published: uint32(first), Target: uint32(target.Int()), Protocol: target.Proto()}
			if last > first {
				p.PublishedEnd = uint32(last)
			}
			ports = append(ports, p)
		}
	}
	slices.SortFunc(ports, func(a, b *tugv1.Port) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Protocol, b.Protocol),
			cmp.Compare(a.HostIp, b.HostIp), cmp.Compare(a.Published, b.Published))
	})
	return ports
}
