// Package snapshot is placement's view of a project's stored state. The rest of placement reads a [Project],
// so a change to the stored format ends at [Of].
package snapshot

import (
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/internal/replica"
)

// Project is a project's state at one moment.
type Project struct {
	Name string
	// ID tells it from earlier projects of its name.
	ID string
	// Before is what ran before the release that is under way, and what runs again if the release fails.
	// Goal is what the project is moving to. They are the same unless Releasing is set.
	Before, Goal Layout
	Releasing    bool
	// Pull and Overwrite are the flags of the release that is under way.
	Pull, Overwrite bool

	// Stable has the addresses that belong to neither layout.
	Stable []*tugv1.StableAddresses

	Containers             []*tugv1.Container
	Attempt                uint64
	Adoption               *tugv1.Adoption
	Removed, RemoveVolumes bool
	// StaleNodes are the silent nodes that the replicas are to leave.
	StaleNodes []string
	// PreviewID is empty for a permanent project.
	PreviewID string

	record *tugv1.ProjectState
}

// Layout is where a project's replicas run, and what they need there. A project's two layouts may share any field.
type Layout struct {
	// Replicas are in order of service and slot.
	Replicas []*tugv1.Replica
	// Releases has the number of the release that defines each service.
	Releases map[string]uint64
	// Hosts are the ingress hosts that the project owns.
	Hosts   []string
	Subnets []*tugv1.Subnet
	Pins    []*tugv1.Pin
	Home    string
}

// InRotation reports whether the project's ready replicas on a node take callers like any others.
func (p *Project) InRotation(n *tugv1.Node) bool {
	// Probes cannot tell a machine that hangs from one whose agent is stopped, so the benefit of the doubt has an end.
	spared := model.Silent(n) && n.GetSilence() != tugv1.Silence_SILENCE_OVERDUE
	return n.GetOnline() || spared && !slices.Contains(p.StaleNodes, n.GetName())
}

// Layouts returns the goal and then, during a release, the layout from before the release.
func (p *Project) Layouts() []*Layout {
	if p.Releasing {
		return []*Layout{&p.Goal, &p.Before}
	}
	return []*Layout{&p.Goal}
}

// AllReplicas returns the replicas of the layouts, oldest first, and then those of the containers. Slots repeat.
func (p *Project) AllReplicas() []*tugv1.Replica {
	all := make([]*tugv1.Replica, 0, len(p.Before.Replicas)+len(p.Goal.Replicas)+len(p.Containers))
	for _, layout := range slices.Backward(p.Layouts()) {
		all = append(all, layout.Replicas...)
	}
	for _, c := range p.Containers {
		all = append(all, c.GetReplica())
	}
	return all
}

// Running returns a replica for each slot that a deploy starts from: the replicas from before any release,
// and those of any other containers that are not leaving.
func (p *Project) Running() []*tugv1.Replica {
	running := slices.Clone(p.Before.Replicas)
	seen := map[replica.Slot]bool{}
	for _, r := range running {
		seen[replica.SlotOf(r)] = true
	}
	for _, container := range p.Containers {
		if r := container.GetReplica(); !seen[replica.SlotOf(r)] && !targets.Leaving(container) {
			seen[replica.SlotOf(r)] = true
			running = append(running, r)
		}
	}
	return running
}

// ReleasesOf returns the numbers of the releases that the layouts or any container use, the oldest first.
func (p *Project) ReleasesOf(layouts ...*Layout) (numbers []uint64) {
	for _, layout := range layouts {
		numbers = slices.AppendSeq(numbers, maps.Values(layout.Releases))
	}
	for _, c := range p.Containers {
		numbers = append(numbers, c.GetRelease())
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// StableOn returns the stable addresses of a network's subnet, or nil.
func (p *Project) StableOn(network, prefix string) *tugv1.StableAddresses {
	for _, stable := range p.Stable {
		if stable.GetNetwork() == network && stable.GetPrefix() == prefix {
			return stable
		}
	}
	return nil
}

// Definition is a service as one release defines it.
type Definition struct {
	*tugv1.Service
	Project *tugv1.Project
}

// Definitions returns, by service, the definitions that the layouts or any container use, the newest first.
func (p *Project) Definitions(releases Releases) map[string][]Definition {
	numbers := map[string][]uint64{}
	use := func(service string, release uint64) {
		if !slices.Contains(numbers[service], release) {
			numbers[service] = append(numbers[service], release)
		}
	}
	for _, layout := range p.Layouts() {
		for service, release := range layout.Releases {
			use(service, release)
		}
	}
	for _, c := range p.Containers {
		use(c.GetReplica().GetService(), c.GetRelease())
	}
	all := make(map[string][]Definition, len(numbers))
	for service, used := range numbers {
		slices.Sort(used)
		for _, release := range slices.Backward(used) {
			all[service] = append(all[service], Definition{model.Service(releases[release], service), releases[release]})
		}
	}
	return all
}

// PresumedData is [model.PresumedData] for the project.
func (p *Project) PresumedData(releases Releases, path string) bool {
	return model.PresumedData(p.record, releases, path)
}
