package model

import (
	"fmt"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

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

// Proto returns the key as a message.
func (k Key) Proto() *tugv1.ContainerKey {
	return &tugv1.ContainerKey{Service: k.Service, Slot: k.Slot, ConfigHash: k.Hash}
}

// ContainerName returns the name in Docker of a replica's container.
func ContainerName(project string, spec *tugv1.ContainerSpec, r *tugv1.Replica) string {
	if name := spec.GetContainerName(); name != "" {
		return name
	}
	return fmt.Sprintf("tug-%s-%s-%d-%.8s", project, r.GetService(), r.GetSlot(), r.GetConfigHash())
}

// UpstreamID returns what the ingress knows a replica's container by.
func UpstreamID(r *tugv1.Replica) string {
	return fmt.Sprintf("%s-%d-%.8s@%s", r.GetService(), r.GetSlot(), r.GetConfigHash(), r.GetNode())
}

// ReplicaName returns what users call a replica: "web-2".
func ReplicaName(service string, slot uint32) string { return fmt.Sprintf("%s-%d", service, slot) }
