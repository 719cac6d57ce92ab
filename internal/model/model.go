// Package model answers questions about a project that loaders, placement and
// the controller must all answer alike.
package model

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Service returns the project's service of that name, or nil.
func Service(p *tugv1.Project, name string) *tugv1.Service {
	return find(p.GetServices(), name)
}

// Volume returns the project's volume with that name in Docker, or nil.
func Volume(p *tugv1.Project, name string) *tugv1.Volume {
	return find(p.GetVolumes(), name)
}

// Network returns the project's network with that name in Docker, or nil.
func Network(p *tugv1.Project, name string) *tugv1.Network {
	return find(p.GetNetworks(), name)
}

// Secret returns the project's secret of that name, or nil.
func Secret(p *tugv1.Project, name string) *tugv1.Secret {
	return find(p.GetSecrets(), name)
}

// find relies on the name order that validation demands.
func find[T interface{ GetName() string }](sorted []T, name string) (found T) {
	i, ok := slices.BinarySearchFunc(sorted, name, func(item T, name string) int {
		return strings.Compare(item.GetName(), name)
	})
	if ok {
		found = sorted[i]
	}
	return found
}

// InKeyOrder lists a map's values in order of key, as a project's lists are.
func InKeyOrder[V proto.Message](byName map[string]V) []V {
	var values []V
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		values = append(values, byName[name])
	}
	return values
}

// Managed reports whether Tug gives out a network's addresses, and can span nodes with it.
func Managed(n *tugv1.Network) bool { return !n.GetExternal() && n.GetDriver() == "" }

// SharesWith returns the services whose namespaces or mounts a container takes. They must be on its node.
func SharesWith(spec *tugv1.ContainerSpec) (services []string) {
	for _, ref := range append([]string{spec.GetNetworkMode(), spec.GetPid(), spec.GetIpc()}, spec.GetVolumesFrom()...) {
		if rest, ok := strings.CutPrefix(ref, "service:"); ok {
			name, _, _ := strings.Cut(rest, ":")
			services = append(services, name)
		}
	}
	slices.Sort(services)
	return slices.Compact(services)
}

// Needs returns the services that a service depends on, or whose namespaces or mounts it takes, in name order.
func Needs(s *tugv1.Service) []string {
	services := SharesWith(s.GetContainer())
	for _, dependency := range s.GetDependsOn() {
		services = append(services, dependency.GetService())
	}
	slices.Sort(services)
	return slices.Compact(services)
}
