package nodeplan

import (
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/placement/endpoints"
	"github.com/tugctl/tug/placement/internal/ipam"
	"github.com/tugctl/tug/placement/internal/netmode"
	"github.com/tugctl/tug/placement/internal/storage"
)

// OneOff returns the plan of a container that is like a replica's, but has no slot, port, alias or address of its own.
// present is the plan of its node. The container cannot join a network that this plan lacks; those are returned too.
// The plan's own networks only say where the container's resolvers are, and what they know.
// The plan is a copy, which the caller may change.
func OneOff(in Input, like *tugv1.Container, present *tugv1.NodePlan) (plan *tugv1.NodePlan, missingNetworks []string) {
	subnets := ipam.SubnetsOf(in.Nodes, in.State, in.Releases)
	book := endpoints.NewBook(in.Nodes, in.State, in.Releases, subnets, endpoints.RotationFrom(in.Nodes, in.State, in.Reports), in.Others)
	plan = &tugv1.NodePlan{Project: in.State.Name, PreviewId: in.State.PreviewID}
	addContainer(in, plan, like, storage.RecordedIn(in.State), book.OneOffHosts(like))
	for _, n := range present.GetNetworks() {
		if n.GetResolver() != "" && netmode.Attachment(in.Releases.Service(like), n.GetNetwork().GetName()) != nil {
			plan.Networks = append(plan.Networks, &tugv1.NetworkPlan{
				Network: n.GetNetwork(), Subnet: n.GetSubnet(), Resolver: n.GetResolver(), Names: n.GetNames(),
			})
		}
	}
	plan = proto.CloneOf(plan)
	removeRepeats(plan)

	cp := plan.Containers[0]
	cp.Key, cp.Name, cp.Ports, cp.Endpoints = &tugv1.ContainerKey{Service: like.GetReplica().GetService()}, "", nil, nil
	spec := cp.GetSpec()
	// Docker's DNS would answer for its host name.
	spec.ContainerName, spec.Hostname, spec.MacAddress, spec.PreStop = "", "", "", nil
	// As under Compose, it gets anonymous volumes of its own.
	cp.Anonymous = slices.DeleteFunc(cp.Anonymous, func(m *tugv1.Mount) bool {
		return !volume.TargetIsName(volume.TargetAt(spec, m.GetTarget()))
	})
	for _, a := range spec.GetNetworks() {
		a.Aliases, a.Ipv4Address, a.Ipv6Address, a.LinkLocalIps, a.MacAddress = nil, "", "", nil, ""
		if HasNetwork(present, a.GetNetwork()) || model.Network(in.Releases.Project(like), a.GetNetwork()).GetExternal() {
			cp.Endpoints = append(cp.Endpoints, &tugv1.Endpoint{Network: a.GetNetwork()})
		} else {
			missingNetworks = append(missingNetworks, a.GetNetwork())
		}
	}
	return plan, missingNetworks
}

// HasNetwork reports whether a plan puts its node on a network.
func HasNetwork(plan *tugv1.NodePlan, network string) bool {
	return slices.ContainsFunc(plan.GetNetworks(), func(n *tugv1.NetworkPlan) bool { return n.GetNetwork().GetName() == network })
}
