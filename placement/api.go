// Package placement makes every decision about where and how things run.
package placement

import (
	"errors"
	"net/netip"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Cluster is an indexed view of the nodes and of what each project holds.
type Cluster struct{}

// NewCluster returns an empty cluster that takes subnets from the pools.
func NewCluster(pools []netip.Prefix) *Cluster { return &Cluster{} }

// SetNode adds or replaces a node.
func (c *Cluster) SetNode(n *tugv1.Node) {}

// SetProject replaces what a project holds.
func (c *Cluster) SetProject(s *tugv1.ProjectState) {}

// RemoveProject frees what a project holds.
func (c *Cluster) RemoveProject(name string) {}

// Place lays out a validated project.
func Place(c *Cluster, p *tugv1.Project, state *tugv1.ProjectState) (layout *tugv1.Layout, notices []string, err error) {
	return nil, nil, errors.ErrUnsupported
}

// Follow adapts state.Settled to a changed cluster.
func Follow(c *Cluster, p *tugv1.Project, state *tugv1.ProjectState) *tugv1.Layout {
	return state.GetSettled()
}

// Plans projects a state onto nodes.
func Plans(c *Cluster, state *tugv1.ProjectState, releases map[uint64]*tugv1.Project, reports map[string]*tugv1.Report) map[string]*tugv1.NodePlan {
	return nil
}
