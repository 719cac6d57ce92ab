package placement

import (
	"fmt"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// rule is one thing that the file demands of a node.
type rule struct {
	holds     func(*node) bool
	otherwise string
}

// requireNodesAndLabels applies what the file says of them. Nodes that it names win over labels that it asks for.
func (s *service) requireNodesAndLabels(c *Cluster) {
	if len(s.named) > 0 {
		s.rules = append(s.rules, rule{among(s.named), "is not among its nodes"})
	} else {
		for _, label := range sortedSet(s.GetPlacement().GetLabels()) {
			has := func(n *node) bool { return slices.Contains(n.GetLabels(), label) }
			s.rules = append(s.rules, rule{has, fmt.Sprintf("lacks the label %q", label)})
		}
	}

	if excluded := s.GetPlacement().GetExcludedNodes(); len(excluded) > 0 {
		isExcluded := among(c.nodesNamed(excluded))
		s.rules = append(s.rules, rule{func(n *node) bool { return !isExcluded(n) }, "is among its excluded nodes"})
	}
	for _, label := range sortedSet(s.GetPlacement().GetExcludedLabels()) {
		lacks := func(n *node) bool { return !slices.Contains(n.GetLabels(), label) }
		s.rules = append(s.rules, rule{lacks, fmt.Sprintf("has the excluded label %q", label)})
	}
}

// requireArchitecture keeps a service off the nodes that cannot run it.
func (s *service) requireArchitecture() {
	if wanted := s.GetPlacement().GetArchitectures(); len(wanted) > 0 {
		has := func(n *node) bool { return slices.Contains(wanted, n.GetArchitecture()) }
		s.rules = append(s.rules, rule{has, "is not " + strings.Join(sortedSet(wanted), " or ")})
	}
}

// requireImage keeps a service off the nodes for whose platform no image travelled.
// At a deploy the client builds what is missing; now there is no client.
func (s *service) requireImage() {
	if deliveries := s.GetDeliveries(); len(deliveries) > 0 {
		s.rules = append(s.rules, rule{func(n *node) bool {
			return slices.ContainsFunc(deliveries, func(d *tugv1.Delivery) bool { return d.GetPlatform() == model.Platform(n.Node) })
		}, "is of a platform that its image was not built for"})
	}
}

func among(ordered []*node) func(*node) bool {
	return func(n *node) bool {
		_, found := slices.BinarySearchFunc(ordered, n, compareNodes)
		return found
	}
}

// mismatch returns why the file keeps the service off n, or "".
func (s *service) mismatch(n *node) string {
	for _, r := range s.rules {
		if !r.holds(n) {
			return r.otherwise
		}
	}
	return ""
}

// candidates returns the nodes worth asking, in name order.
func (s *service) candidates(c *Cluster) []*node {
	if len(s.named) > 0 {
		return s.named
	}
	return c.ordered
}

// matching returns the nodes that the file allows, in name order.
func (s *service) matching(c *Cluster) []*node {
	fewest := s.candidates(c)
	for _, label := range s.GetPlacement().GetLabels() {
		if len(s.named) == 0 && len(c.labelled[label]) < len(fewest) {
			fewest = c.labelled[label]
		}
	}
	var nodes []*node
	for _, n := range fewest {
		if s.mismatch(n) == "" {
			nodes = append(nodes, n)
		}
	}
	return nodes
}
