package reconciler

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/forward"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

// processTries is how often, over some six seconds, a container's process may be
// missing before that is the agent's fault. Docker can be slow to announce an exit.
const processTries = 7

// forwardsOutdated reports whether the container's rules may be for other nodes than the plan has.
func forwardsOutdated(s *state, c *container.Container) bool {
	return len(c.Plan.GetSpec().GetForwards()) > 0 && c.Running() &&
		s.forwarded[c.Key] != fmt.Sprint(forwardNetworks(s.plan, c.Plan))
}

// forwardNetworks returns those of a container's networks whose addresses are Tug's.
func forwardNetworks(plan *tugv1.NodePlan, c *tugv1.ContainerPlan) (networks []forward.Network) {
	for _, n := range plan.GetNetworks() {
		i := slices.IndexFunc(c.GetEndpoints(), func(e *tugv1.Endpoint) bool { return e.GetNetwork() == n.GetNetwork().GetName() })
		if i < 0 {
			continue
		}
		address, _ := netip.ParseAddr(c.GetEndpoints()[i].GetAddress())
		subnet, _ := netip.ParsePrefix(n.GetSubnet())
		if !address.Is4() || !subnet.Contains(address) {
			continue
		}
		network := forward.Network{Address: address, Subnet: subnet}
		addGateway := func(text string) {
			if gateway, _ := netip.ParseAddr(text); gateway.Is4() {
				network.Gateways = append(network.Gateways, gateway)
			}
		}
		addGateway(n.GetGateway())
		for _, peer := range n.GetPeers() {
			if neighbours := peer.GetNeighbours(); len(neighbours) > 0 {
				addGateway(neighbours[0].GetAddress())
			}
		}
		networks = append(networks, network)
	}
	return networks
}

// forwardFailure says why a container cannot become ready for want of its forwards, or "".
func forwardFailure(c *container.Container, last retryState) string {
	if !isRefusal(last.err) || !c.AwaitsForwards() || errors.Is(last.err, procfs.ErrNoProcess) && last.count < processTries {
		return ""
	}
	f := c.Plan.GetSpec().GetForwards()[0]
	return fmt.Sprintf("cannot forward port %d/%s to %d: %v", f.GetPort(), f.GetProtocol(), f.GetTarget(), last.err)
}
