// Package ownership keeps the names of volumes, networks and ingress hosts to one project each.
package ownership

import (
	"cmp"
	"fmt"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/placement/internal/snapshot"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// sharedName is a name that only one project in the cluster may hold.
type sharedName struct {
	kind nameKind
	name string
}

type nameKind int

const (
	volumeName nameKind = iota
	networkName
	hostName
	hostUnderWildcard // a host, filed under the wildcard that would cover it
)

// holder is a project, and what it holds under a shared name.
type holder struct {
	project, name string
}

// Names records which project holds each shared name. Make one with [New].
type Names struct {
	holders   map[sharedName]map[holder]bool
	byProject map[string][]heldName
}

// heldName is one entry of Names.holders.
type heldName struct {
	sharedName
	by holder
}

// New returns a record in which every name is free.
func New() *Names {
	return &Names{holders: map[sharedName]map[holder]bool{}, byProject: map[string][]heldName{}}
}

// SetProject replaces the names that a project holds. replicas are all those of its state.
func (all *Names) SetProject(state *snapshot.Project, replicas []*tugv1.Replica) {
	all.RemoveProject(state.Name)
	var held []heldName
	hold := func(kind nameKind, key, name string) {
		h := heldName{sharedName{kind, key}, holder{state.Name, name}}
		if all.holders[h.sharedName] == nil {
			all.holders[h.sharedName] = map[holder]bool{}
		}
		if !all.holders[h.sharedName][h.by] {
			all.holders[h.sharedName][h.by] = true
			held = append(held, h)
		}
	}
	networks := map[string]bool{}
	for _, r := range replicas {
		for _, a := range r.GetAddresses() {
			if !a.GetGuest() {
				networks[a.GetNetwork()] = true
			}
		}
	}
	for _, layout := range state.Layouts() {
		for _, subnet := range layout.Subnets {
			if !subnet.GetGuest() {
				networks[subnet.GetNetwork()] = true
			}
		}
		for _, pin := range layout.Pins {
			switch volume.KindOf(pin) {
			case volume.Named, volume.Anonymous:
				if !pin.GetExternal() {
					hold(volumeName, pin.GetVolume(), pin.GetVolume())
				}
			case volume.HostPaths, volume.Directory:
			}
		}
		for _, host := range layout.Hosts {
			hold(hostName, host, host)
			hold(hostUnderWildcard, model.WildcardOver(host), host)
		}
	}
	for name := range networks {
		hold(networkName, name, name)
	}
	all.byProject[state.Name] = held
}

// RemoveProject frees the names that a project holds.
func (all *Names) RemoveProject(project string) {
	for _, h := range all.byProject[project] {
		delete(all.holders[h.sharedName], h.by)
		if len(all.holders[h.sharedName]) == 0 {
			delete(all.holders, h.sharedName)
		}
	}
	delete(all.byProject, project)
}

// Check refuses the volumes, networks and hosts that another project owns.
func (all *Names) Check(p *tugv1.Project) (problems []error) {
	for _, v := range p.GetVolumes() {
		if h, found := all.otherHolder(volumeName, v.GetName(), p.GetName()); found && !v.GetExternal() {
			problems = append(problems, fmt.Errorf(
				"volume %s: project %s owns the Docker volume %q; rename the volume, or declare it external to share it",
				v.GetKey(), h.project, v.GetName()))
		}
	}
	for _, n := range p.GetNetworks() {
		if h, found := all.otherHolder(networkName, n.GetName(), p.GetName()); found && !n.GetExternal() {
			problems = append(problems, fmt.Errorf(
				"network %s: project %s owns the Docker network %q; rename the network, or declare it external to join it",
				n.GetKey(), h.project, n.GetName()))
		}
	}
	for _, host := range HostsOf(p) {
		h, found := all.otherHolder(hostName, host, p.GetName())
		if wildcard := model.WildcardOver(host); !found && wildcard == host {
			h, found = all.otherHolder(hostUnderWildcard, wildcard, p.GetName())
		} else if !found {
			h, found = all.otherHolder(hostName, wildcard, p.GetName())
		}
		if found {
			problems = append(problems, fmt.Errorf(
				"host %s: project %s owns %s; remove it there first, or use another host", host, h.project, h.name))
		}
	}
	return problems
}

// otherHolder returns the first holder of a name besides the given project.
func (all *Names) otherHolder(kind nameKind, name, project string) (first holder, found bool) {
	for h := range all.holders[sharedName{kind, name}] {
		earlier := cmp.Or(strings.Compare(h.project, first.project), strings.Compare(h.name, first.name)) < 0
		if h.project != project && (!found || earlier) {
			first, found = h, true
		}
	}
	return first, found
}

// HostsOf returns the hosts of a project's routes, in order.
func HostsOf(p *tugv1.Project) []string {
	var hosts []string
	for _, s := range p.GetServices() {
		for _, route := range s.GetRoutes() {
			hosts = append(hosts, model.HostsOf(route)...)
		}
	}
	return sorted.Set(hosts)
}
