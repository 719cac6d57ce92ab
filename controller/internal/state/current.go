package state

import (
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
)

// Current returns the project that runs, or is about to. It is nil if there is none, or p is nil.
func (p *Project) Current() *tugv1.Project {
	switch {
	case p == nil || p.State.Removed:
		return nil
	case p.Deploying() || p.State.LastGood == p.State.Release:
		return p.Definitions[p.State.Release]
	}
	releases := slices.Collect(maps.Values(p.baselineServices()))
	switch {
	case len(releases) == 0:
		return nil
	// Nothing of a good release is left, and what runs may be only the part that a failed release reached.
	case slices.Min(releases) > p.State.LastGood:
		return p.Definitions[slices.Max(releases)]
	}
	return withoutClashes(p.Running(), p.baselineServices())
}

// LiveDefinitions returns the definitions that run, are about to, or would come back after a failure.
func (p *Project) LiveDefinitions() (definitions []*tugv1.Project) {
	numbers := slices.AppendSeq([]uint64{p.State.LastGood}, maps.Values(p.baselineServices()))
	if p.Deploying() {
		numbers = append(numbers, p.State.Release)
	}
	for _, c := range p.State.Containers {
		numbers = append(numbers, c.Release)
	}
	slices.Sort(numbers)
	for _, number := range slices.Compact(numbers) {
		if definition := p.Definitions[number]; definition != nil {
			definitions = append(definitions, definition)
		}
	}
	return definitions
}

// Nodes returns every node that the project's state or reports name.
func (p *Project) Nodes() map[string]bool {
	nodes := map[string]bool{p.State.Adoption.GetNode(): true, p.State.Home: true, p.State.Active.GetHome(): true}
	for node := range p.Reports {
		nodes[node] = true
	}
	for _, c := range p.State.Containers {
		nodes[c.Replica.Node] = true
	}
	for _, pin := range p.State.Pins {
		nodes[pin.Node] = true
	}
	for _, kept := range p.State.Kept {
		nodes[kept.Node] = true
	}
	for _, swap := range p.State.Swaps {
		nodes[swap.Node] = true
	}
	for _, item := range p.Transfer().GetItems() {
		nodes[item.To] = true
	}
	for _, r := range targets.Replicas(p.State) {
		nodes[r.Node] = true
	}
	for _, subnet := range p.State.Subnets {
		for node := range subnet.Blocks {
			nodes[node] = true
		}
	}
	delete(nodes, "")
	return nodes
}

// HasHost reports whether the project has a route for a host.
func (p *Project) HasHost(host string) bool {
	return slices.Contains(p.State.Hosts, host)
}

// GlobalPlacements returns the placement rules of the running services that are to reach every node that matches.
func (p *Project) GlobalPlacements() (rules []*tugv1.Placement) {
	for name := range p.baselineServices() {
		if rule := p.BaselineService(name).GetPlacement(); rule.GetGlobal() {
			rules = append(rules, rule)
		}
	}
	return rules
}

// WaitsForCapacity reports whether free capacity on some node could change where the project runs:
// it has unschedulable replicas, or a global service that may have skipped a full node.
func (p *Project) WaitsForCapacity() bool {
	reserves := func(rule *tugv1.Placement) bool { return rule.Reservation != nil }
	return len(p.State.Unschedulable) > 0 || slices.ContainsFunc(p.GlobalPlacements(), reserves)
}
