package engine

import (
	"context"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	defaultMTU = 1500
	optionMTU  = "com.docker.network.driver.mtu"
)

// Network is one of the node's networks.
type Network struct {
	ID, Subnet string
}

// Networks returns a project's networks by name.
func (e *Engine) Networks(ctx context.Context, project string) (map[string]Network, error) {
	return e.networks(ctx, e.filter(labelProject+"="+project))
}

// AllNetworks returns the networks of all the node's projects by name.
func (e *Engine) AllNetworks(ctx context.Context) (map[string]Network, error) {
	return e.networks(ctx, e.filter())
}

func (e *Engine) networks(ctx context.Context, filter filters.Args) (map[string]Network, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := e.docker().NetworkList(ctx, network.ListOptions{Filters: filter})
	networks := map[string]Network{}
	for _, n := range found {
		networks[n.Name] = networkOf(n)
	}
	return networks, explain(err)
}

func networkOf(n network.Summary) Network {
	if len(n.IPAM.Config) == 0 {
		return Network{ID: n.ID}
	}
	return Network{ID: n.ID, Subnet: n.IPAM.Config[0].Subnet}
}

// CheckNetworks says why the project could not have the networks, if it could not.
func (e *Engine) CheckNetworks(ctx context.Context, project string, plans ...*tugv1.NetworkPlan) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	existing, err := e.docker().NetworkList(ctx, network.ListOptions{})
	if err != nil {
		return explain(err)
	}
	for _, plan := range plans {
		for _, other := range existing {
			if err := e.clash(project, plan, other); err != nil {
				return err
			}
		}
	}
	return nil
}

// clash passes the project's own networks, which give way when the plan no longer has them.
func (e *Engine) clash(project string, plan *tugv1.NetworkPlan, other network.Summary) error {
	if e.projectOf(other.Labels) == project {
		return nil
	}
	name := plan.GetNetwork().GetName()
	if other.Name == name {
		return fmt.Errorf("the network %s belongs to %s; remove it, or rename this project", name, e.owner(other.Labels))
	}
	subnet, err := netip.ParsePrefix(plan.GetSubnet())
	if err != nil {
		return fmt.Errorf("network %s: %w", name, err)
	}
	for _, pool := range other.IPAM.Config {
		if taken, err := netip.ParsePrefix(pool.Subnet); err == nil && taken.Overlaps(subnet) {
			return fmt.Errorf("the subnet %s of %s overlaps %s of the Docker network %s; remove that network", subnet, name, taken, other.Name)
		}
	}
	return nil
}

// CreateNetwork makes one of a project's networks.
func (e *Engine) CreateNetwork(ctx context.Context, project string, plan *tugv1.NetworkPlan) (Network, error) {
	options := network.CreateOptions{
		Driver: network.NetworkBridge,
		Labels: e.labels(project, nil),
		IPAM:   &network.IPAM{Config: []network.IPAMConfig{{Subnet: plan.GetSubnet(), Gateway: plan.GetGateway(), IPRange: plan.GetIpRange()}}},
	}
	if mtu := e.node.MTU(); mtu > 0 && mtu < defaultMTU {
		options.Options = map[string]string{optionMTU: strconv.Itoa(mtu)}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	created, err := e.docker().NetworkCreate(ctx, plan.GetNetwork().GetName(), options)
	if err != nil {
		// Docker does not say what is in the way.
		if clash := e.CheckNetworks(ctx, project, plan); clash != nil {
			return Network{}, clash
		}
	}
	return Network{ID: created.ID, Subnet: plan.GetSubnet()}, explain(err)
}

// RemoveNetwork removes a network on which no container runs.
func (e *Engine) RemoveNetwork(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return explain(unlessGone(e.docker().NetworkRemove(ctx, id)))
}
