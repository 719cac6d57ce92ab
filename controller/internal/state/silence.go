package state

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Silent reports whether a node's agent is not heard, though other nodes reach the node.
func (w World) Silent(node string) bool { return model.Silent(w.Node(node)) }

// Misses reports whether a node has said that it gets no answer from a container, or from the container's node.
func (w World) Misses(from string, c *tugv1.Container) bool {
	unanswered := func(a *tugv1.SlotAddress) bool { return w.Reach.MissesContainer(from, SideOf(c, a)) }
	return w.Reach.Misses(from, c.Replica.Node) || slices.ContainsFunc(c.Replica.Addresses, unanswered)
}

// SideOf returns the one of a slot's two addresses that a container has.
func SideOf(c *tugv1.Container, a *tugv1.SlotAddress) string {
	if c.Alternate {
		return a.Alternate
	}
	return a.Primary
}

// Vacating reports whether the project's replicas are to leave a node.
func (d *Draft) Vacating(node string) bool {
	return model.Vacating(d.World.Node(node)) || slices.Contains(d.State.StaleNodes, node)
}

// Behind returns the nodes that are not online and have not confirmed their plan, in name order.
// If such a node is running, it follows rules that are out of date.
func (w World) Behind(plans map[string]*tugv1.NodePlan) (nodes []string) {
	for node, plan := range plans {
		if !w.Online(node) && !w.InForce(node, plan) {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// Serves reports whether a node is an ingress for a route. The node may be nil.
func Serves(node *tugv1.Node, route *tugv1.Route) bool {
	return node.GetIngress() && model.ServedOn(route, node.Name)
}
