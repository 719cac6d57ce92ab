package endpoints

import (
	"net/netip"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/internal/hostports"
	"github.com/tugctl/tug/placement/internal/inventory"
	"github.com/tugctl/tug/placement/internal/ipaddr"
	"github.com/tugctl/tug/placement/internal/ipam"
	"github.com/tugctl/tug/placement/internal/netmode"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/snapshot"
)

// Dialer knows how an ingress reaches a project's containers.
type Dialer struct {
	nodes    *inventory.Nodes
	state    *snapshot.Project
	releases snapshot.Releases
	subnets  *ipam.Subnets
	// owners has the container whose network namespace other services' containers join.
	owners  map[replica.ServiceOnNode]*tugv1.Container
	overlay bool
}

// NewDialer returns the dialer of a project in one state.
func NewDialer(nodes *inventory.Nodes, state *snapshot.Project, releases snapshot.Releases, subnets *ipam.Subnets) *Dialer {
	d := &Dialer{
		nodes: nodes, state: state, releases: releases, subnets: subnets, owners: map[replica.ServiceOnNode]*tugv1.Container{},
	}
	for _, c := range state.Containers {
		d.overlay = d.overlay || netmode.OnOverlay(releases.Project(c))
		at := replica.ServiceOnNodeOf(c.GetReplica())
		if first := d.owners[at]; first == nil || targets.Leaving(first) && !targets.Leaving(c) {
			d.owners[at] = c
		}
	}
	return d
}

// UsesOverlay reports whether some container is of a release on the overlay.
func (d *Dialer) UsesOverlay() bool { return d.overlay }

// NamespaceOwner returns the container whose network namespace c lives in, or nil if there is none.
func (d *Dialer) NamespaceOwner(c *tugv1.Container) *tugv1.Container {
	def := d.releases.Service(c)
	if owner := netmode.NamespaceOwner(d.releases.Project(c), def); owner != def {
		return d.owners[replica.ServiceOnNode{Service: owner.GetName(), Node: c.GetReplica().GetNode()}]
	}
	return c
}

// Dial returns where an ingress node reaches a port of a container, which is
// invalid if it cannot, and the network that it must be on for that, if any.
//
// The container's release says which way comes first. The other is tried too:
// after a failed change of mode, Follow lays out both releases in the newer release's mode.
func (d *Dialer) Dial(ingress *inventory.Node, c *tugv1.Container, port uint32) (address netip.AddrPort, network string) {
	if c = d.NamespaceOwner(c); c == nil {
		return address, ""
	}
	p, def, on := d.releases.Project(c), d.releases.Service(c), d.nodes.Get(c.GetReplica().GetNode())
	address = hostports.DialAddress(ingress, on, def, c, port)
	if !d.overlay || address.IsValid() && !netmode.OnOverlay(p) {
		return address, ""
	}
	network = netmode.IngressNetwork(p, def)
	linked := ingress.GetName() == on.GetName() || d.nodes.CanLink(ingress, on) && d.subnets.MayLink(network, ingress, on)
	if !linked || d.subnets.Find(c, network, ingress.GetName()) == nil {
		return address, ""
	}
	return netip.AddrPortFrom(ipaddr.Parse(replica.AddressOn(c, network)), uint16(port)), network
}

// Upstreams returns the backends that an ingress node can dial. Those that are
// out of rotation are the last resort: it may be only their agent that is down.
func (d *Dialer) Upstreams(ingress *inventory.Node, backends []Backend) []*tugv1.Upstream {
	var live, silent []*tugv1.Upstream
	for _, b := range backends {
		address, _ := d.Dial(ingress, b.Container, b.Port)
		if !address.IsValid() {
			continue
		}
		r := b.GetReplica()
		upstream := &tugv1.Upstream{
			Id: model.UpstreamID(r), Address: address.String(), Replica: model.ReplicaName(r.GetService(), r.GetSlot()),
		}
		if d.state.InRotation(d.nodes.Get(b.GetReplica().GetNode()).Node) {
			live = append(live, upstream)
		} else {
			silent = append(silent, upstream)
		}
	}
	if len(live) == 0 {
		return silent
	}
	return live
}
