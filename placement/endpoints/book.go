package endpoints

import (
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/internal/inventory"
	"github.com/tugctl/tug/placement/internal/ipam"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/sharing"
	"github.com/tugctl/tug/placement/internal/snapshot"
)

// Book knows where the names of a project lead, in one state. Each of its parts is built at its first use.
type Book struct {
	*source
	subnets *ipam.Subnets
	zones   map[subnetID]*Zone
	shared  map[subnetID]*sharedZone
	// overlay and published serve the callers that have no service addresses, by their release's mode.
	overlay, published func() *directory
}

type subnetID struct{ network, prefix string }

// NewBook returns the book of a project in one state.
func NewBook(
	nodes *inventory.Nodes, state *snapshot.Project, releases snapshot.Releases, subnets *ipam.Subnets, rotation Rotation,
	others sharing.Lookup,
) *Book {
	src := newSource(nodes, state, releases, rotation)
	src.others = others
	lazily := func(overlay bool) func() *directory {
		return sync.OnceValue(func() *directory { return newDirectory(src, overlay) })
	}
	return &Book{
		source: src, subnets: subnets, zones: map[subnetID]*Zone{}, shared: map[subnetID]*sharedZone{},
		overlay: lazily(true), published: lazily(false),
	}
}

// Zone returns the names and virtual addresses of a network's subnet on the overlay.
func (b *Book) Zone(network, prefix string) *Zone {
	id := subnetID{network, prefix}
	if b.zones[id] == nil {
		b.zones[id] = newZone(b.source, id)
	}
	return b.zones[id]
}

// PublishedRecords returns a node's DNS records for a network in the published mode.
func (b *Book) PublishedRecords(network, node string) []*tugv1.NameRecord {
	return b.published().records(network, node)
}

// source is what names are made from.
type source struct {
	nodes       *inventory.Nodes
	state       *snapshot.Project
	releases    snapshot.Releases
	rotation    Rotation
	others      sharing.Lookup
	definitions map[string][]snapshot.Definition
	// present are the containers, and planned one for each replica, which may not exist yet. Finished jobs have neither.
	present, planned []*tugv1.Container
}

func newSource(nodes *inventory.Nodes, state *snapshot.Project, releases snapshot.Releases, rotation Rotation) *source {
	src := &source{nodes: nodes, state: state, releases: releases, rotation: rotation, definitions: state.Definitions(releases)}

	// A job has finished when all its containers are done. One that has triggers has no names even during a run,
	// which would else change every neighbour's plan.
	finished := map[string]bool{}
	for _, container := range state.Containers {
		name := container.GetReplica().GetService()
		soFar, seen := finished[name]
		done := container.GetPhase() == tugv1.Phase_PHASE_DONE && model.IsJob(releases.Service(container))
		finished[name] = (done || container.GetRun() != nil) && (soFar || !seen)
	}

	// A slot is planned at the address of its container. Of two containers, that is the one that stays.
	current := map[replica.Slot]*tugv1.Container{}
	for _, container := range state.Containers {
		r := container.GetReplica()
		if !finished[r.GetService()] {
			src.present = append(src.present, container)
		}
		if other := current[replica.SlotOf(r)]; other == nil || targets.Leaving(other) || !targets.Leaving(container) {
			current[replica.SlotOf(r)] = container
		}
	}
	// A service is planned where the newest layout that has it says.
	plannedBy := map[string]*snapshot.Layout{}
	for _, layout := range state.Layouts() {
		for _, r := range layout.Replicas {
			name := r.GetService()
			if by := plannedBy[name]; !finished[name] && (by == nil || by == layout) {
				plannedBy[name] = layout
				c := current[replica.SlotOf(r)]
				if keepsDockerAddress(c, r) {
					r = c.GetReplica()
				}
				src.planned = append(src.planned, &tugv1.Container{Replica: r, Release: layout.Releases[name], Alternate: c.GetAlternate()})
			}
		}
	}
	return src
}
