// Package model answers questions about a project that loaders, placement and
// the controller must all answer alike.
package model

import (
	"fmt"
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

// InKeyOrder lists a map's values as the contract orders its lists.
func InKeyOrder[V proto.Message](byName map[string]V) []V {
	var values []V
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		values = append(values, byName[name])
	}
	return values
}

// HoldsData reports whether a container can leave something lasting in the mount.
func HoldsData(m *tugv1.Mount) bool {
	isSocket := m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && strings.HasSuffix(m.GetSource(), ".sock")
	return !m.GetReadOnly() && !isSocket && m.GetType() != tugv1.MountType_MOUNT_TYPE_TMPFS
}

// HasData reports whether the service's replicas are tied to their nodes.
func HasData(s *tugv1.Service) bool {
	return slices.ContainsFunc(s.GetContainer().GetMounts(), HoldsData)
}

// RunOnce returns the services that another one waits for to finish.
func RunOnce(p *tugv1.Project) map[string]bool {
	once := map[string]bool{}
	for _, s := range p.GetServices() {
		for _, d := range s.GetDependsOn() {
			if d.GetCondition() == tugv1.Condition_CONDITION_COMPLETED {
				once[d.GetService()] = true
			}
		}
	}
	return once
}

// Key identifies a container within its project and node, as a map key.
type Key struct {
	Service string
	Slot    uint32
	Hash    string
}

// Keyed is a message that identifies a container: a Replica or a ContainerKey.
type Keyed interface {
	GetService() string
	GetSlot() uint32
	GetConfigHash() string
}

// KeyOf returns the key of the container that k identifies.
func KeyOf(k Keyed) Key {
	return Key{Service: k.GetService(), Slot: k.GetSlot(), Hash: k.GetConfigHash()}
}

// Proto returns the key as it travels.
func (k Key) Proto() *tugv1.ContainerKey {
	return &tugv1.ContainerKey{Service: k.Service, Slot: k.Slot, ConfigHash: k.Hash}
}

// ContainerName returns the name in Docker of a replica's container.
func ContainerName(project string, r *tugv1.Replica) string {
	return fmt.Sprintf("tug-%s-%s-%d-%.8s", project, r.GetService(), r.GetSlot(), r.GetConfigHash())
}

// UpstreamID returns what the ingress knows a replica's container by.
func UpstreamID(r *tugv1.Replica) string {
	return fmt.Sprintf("%s-%d-%.8s@%s", r.GetService(), r.GetSlot(), r.GetConfigHash(), r.GetNode())
}
