package snapshot

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// Of reads a project's record, which may be nil. This is the only file in placement that knows how
// the record stores its targets. The snapshot points into the record, and copies no message.
func Of(record *tugv1.ProjectState) *Project {
	before, active := targets.Baseline(record), record.GetActive()
	goal := before
	if active != nil {
		goal = targets.Goal(record)
	}
	return &Project{
		Name:          record.GetName(),
		ID:            record.GetId(),
		PreviewID:     record.GetPreview().GetId(),
		Before:        LayoutOf(before),
		Goal:          LayoutOf(goal),
		Releasing:     active != nil,
		Pull:          active.GetPull(),
		Overwrite:     active.GetOverwrite(),
		Stable:        record.GetStableAddresses(),
		Containers:    record.GetContainers(),
		Attempt:       record.GetAttempt(),
		Adoption:      record.GetAdoption(),
		Removed:       record.GetRemoved(),
		RemoveVolumes: record.GetRemoveVolumes(),
		StaleNodes:    record.GetStaleNodes(),
		record:        record,
	}
}

// ToPrepare returns the containers, yet to exist, for which the nodes are asked to prepare.
func (p *Project) ToPrepare() (containers []*tugv1.Container) {
	for _, t := range targets.ToPrepare(p.record) {
		containers = append(containers, &tugv1.Container{Replica: t.Replica, Release: t.Release})
	}
	return containers
}

// OfRelease reports whether a container belongs to the release that is under way.
func (p *Project) OfRelease(c *tugv1.Container) bool {
	return p.Releasing && c.Release == p.record.Release
}

// LayoutOf points into a layout.
func LayoutOf(l *tugv1.Layout) Layout {
	return Layout{
		Replicas: l.GetReplicas(),
		Releases: l.GetReleases(),
		Hosts:    l.GetHosts(),
		Subnets:  l.GetSubnets(),
		Pins:     l.GetPins(),
		Home:     l.GetHome(),
	}
}

// Networks returns the networks on which a record has a subnet, in order.
func Networks(record *tugv1.ProjectState) (networks []string) {
	for _, subnet := range record.GetSubnets() {
		networks = append(networks, subnet.GetNetwork())
	}
	return sorted.Set(networks)
}

// Newest returns the number of a record's newest release.
func Newest(record *tugv1.ProjectState) uint64 { return record.GetRelease() }

// Yields reports whether another project on a network had one of the project's names first. name is in lower case.
func (p *Project) Yields(network, name string) bool {
	return slices.ContainsFunc(p.record.GetYieldedNames(), func(n *tugv1.NetworkName) bool {
		return n.GetNetwork() == network && n.GetName() == name
	})
}
