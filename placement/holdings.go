package placement

import (
	"net/netip"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// holdings is one project's share of the cluster's indexes.
type holdings struct {
	load    map[string]int
	ports   []claim        // which may repeat
	subnets []netip.Prefix // in order
	vnis    []span
	usage   usage // without its slots
	names   map[sharedName][]holder
}

// SetProject replaces what a project holds: host ports, subnets, VXLAN IDs, load,
// reservations, ingress hosts, and the names of its networks and volumes that are not
// external. Both layouts and the containers count, so nothing is given away
// that a release under way, or its failure, could need.
func (c *Cluster) SetProject(state *tugv1.ProjectState) {
	c.setHoldings(state.GetName(), newHoldings(state))
}

// RemoveProject frees all that a project holds, if anything.
func (c *Cluster) RemoveProject(name string) {
	c.setHoldings(name, &holdings{})
	delete(c.projects, name)
}

// holdingsOf returns what the cluster last heard that a project holds.
func (c *Cluster) holdingsOf(project string) *holdings {
	if h := c.projects[project]; h != nil {
		return h
	}
	return &holdings{}
}

func (c *Cluster) setHoldings(project string, h *holdings) {
	old := c.holdingsOf(project)
	c.projects[project] = h

	c.addresses = c.addresses.replacing(spansOf(old.subnets), spansOf(h.subnets))
	c.vnis = c.vnis.replacing(old.vnis, h.vnis)
	c.reserved.remove(project, old.usage)
	c.reserved.add(project, h.usage)
	if slices.Equal(old.ports, h.ports) {
		h.ports = old.ports // which the table points into
	} else {
		c.ports.remove(old.ports...)
		c.ports.add(h.ports...)
	}
	for name, replicas := range old.load {
		c.addLoad(name, h.load[name]-replicas)
	}
	for name, replicas := range h.load {
		if old.load[name] == 0 {
			c.addLoad(name, replicas)
		}
	}
	for name, holders := range old.names {
		for _, by := range holders {
			delete(c.names[name], by)
		}
		if len(c.names[name]) == 0 {
			delete(c.names, name)
		}
	}
	for name, holders := range h.names {
		if c.names[name] == nil {
			c.names[name] = map[holder]bool{}
		}
		for _, by := range holders {
			c.names[name][by] = true
		}
	}
}

func newHoldings(s *tugv1.ProjectState) *holdings {
	h := &holdings{load: map[string]int{}, usage: usageOf(s), names: map[sharedName][]holder{}}
	h.usage.slots = nil
	replicas := everyReplica(s)
	counted, networks := make(map[placedSlot]bool, len(replicas)), map[string]bool{}
	for _, r := range replicas {
		if at := placedSlotOf(r); !counted[at] {
			counted[at] = true
			h.load[r.GetNode()]++
		}
		h.ports = append(h.ports, claimsOf(s.GetName(), r)...)
		for _, a := range r.GetAddresses() {
			networks[a.GetNetwork()] = true
		}
	}

	hold := func(kind nameKind, key, name string) {
		shared := sharedName{kind, key}
		h.names[shared] = append(h.names[shared], holder{s.GetName(), name})
	}
	for _, layout := range []*tugv1.Layout{s.GetSettled(), s.GetWanted()} {
		for _, subnet := range layout.GetSubnets() {
			networks[subnet.GetNetwork()] = true
			if vni := subnet.GetVni(); vni != 0 {
				h.vnis = append(h.vnis, spanOfVNI(vni))
			}
			if prefix := parsePrefix(subnet.GetPrefix()); prefix.Addr().Is4() {
				h.subnets = append(h.subnets, prefix)
			}
		}
		for _, pin := range layout.GetPins() {
			if pin.GetVolume() != "" && !pin.GetExternal() {
				hold(volumeName, pin.GetVolume(), pin.GetVolume())
			}
		}
		for _, host := range layout.GetHosts() {
			hold(hostName, host, host)
			hold(hostUnderWildcard, wildcardOver(host), host)
		}
	}
	slices.SortFunc(h.subnets, netip.Prefix.Compare)
	h.subnets = slices.Compact(h.subnets)
	for name := range networks {
		hold(networkName, name, name)
	}
	return h
}
