package project

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/forward"
)

// processTries is how often, over some six seconds, a container's process may be
// missing before that is the agent's fault. Docker can be slow to announce an exit.
const processTries = 7

// awaitsForwards reports whether the container is up, and its ports have yet to be forwarded in this run.
func (c *container) awaitsForwards() bool {
	return len(c.plan.GetSpec().GetForwards()) > 0 && c.up() && !c.history.Forwarded.Equal(c.docker.StartedAt)
}

// forwardsOutdated reports whether the container's rules may be for other nodes than the plan has.
func (c *container) forwardsOutdated(plan *tugv1.NodePlan) bool {
	return len(c.plan.GetSpec().GetForwards()) > 0 && c.running() && c.forwardsFor != fmt.Sprint(forwardNetworks(plan, c.plan))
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

func (w *worker) forwardPorts(ctx context.Context, s step) task {
	c := w.containers[s.key]
	have, forwards, networks := c.docker, c.plan.GetSpec().GetForwards(), forwardNetworks(w.plan, c.plan)
	needed := slices.ContainsFunc(forwards, func(f *tugv1.Forward) bool { return !f.GetOptional() })
	var err error
	work := w.onContainer(ctx, s, func() (string, error) {
		if err = forward.Apply(have.ID, have.Pid, forwards, networks); err != nil && !needed {
			w.log.Warn(s.failure(err))
			err = nil
		}
		return have.ID, err
	})
	return func() func() error {
		finish := work()
		return func() error {
			if err == nil {
				c.history.Forwarded, c.forwardsFor, w.unsaved = have.StartedAt, fmt.Sprint(networks), true
			}
			return finish()
		}
	}
}

// forwardFailure says why a container cannot become ready for want of its forwards, or "".
func (c *container) forwardFailure(last setback) string {
	if !isVerdict(last.err) || !c.awaitsForwards() || errors.Is(last.err, forward.ErrNoProcess) && last.count < processTries {
		return ""
	}
	f := c.plan.GetSpec().GetForwards()[0]
	return fmt.Sprintf("cannot forward port %d/%s to %d: %v", f.GetPort(), f.GetProtocol(), f.GetTarget(), last.err)
}
