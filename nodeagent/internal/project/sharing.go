package project

import (
	"strings"

	docker "github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// target returns the planned container that "service:NAME" stands for in a sharer, or nil.
// That is the one that it has, for as long as that is planned; else the newest
// of its own slot; else the newest of the first slot.
func (o *observed) target(sharer *container, service string) (key model.Key, best *container) {
	slot := sharer.plan.GetKey().GetSlot()
	for _, k := range o.all() {
		c := o.containers[k]
		switch {
		case k.Service != service || c.plan == nil:
		case sharer.docker != nil && c.id != "" && sharer.docker.Shares[service] == c.id:
			return k, c
		case best == nil, k.Slot == slot && key.Slot != slot, k.Slot == key.Slot && c.plan.GetRelease() > best.plan.GetRelease():
			key, best = k, c
		}
	}
	return key, best
}

// namespaceTargets returns the services whose running containers a sharer is in.
func namespaceTargets(spec *tugv1.ContainerSpec) []string {
	return model.SharesWith(&tugv1.ContainerSpec{NetworkMode: spec.GetNetworkMode(), Pid: spec.GetPid(), Ipc: spec.GetIpc()})
}

// networkTarget returns the container whose network a container is directly in, or nil.
func (o *observed) networkTarget(c *container) (model.Key, *container) {
	if service, shares := strings.CutPrefix(c.plan.GetSpec().GetNetworkMode(), "service:"); shares {
		return o.target(c, service)
	}
	return model.Key{}, nil
}

// carrier returns the container that owns the network namespace of a planned one, which is usually itself.
func (o *observed) carrier(key model.Key) (model.Key, *container) {
	c := o.containers[key]
	for range len(o.containers) {
		k, next := o.networkTarget(c)
		if next == nil {
			break
		}
		key, c = k, next
	}
	return key, c
}

// missingTarget returns a service whose container must exist before a sharer
// is created, or must run before it starts, and does not yet. Otherwise it returns "".
func (o *observed) missingTarget(c *container) string {
	for _, service := range model.SharesWith(c.plan.GetSpec()) {
		if _, t := o.target(c, service); t == nil || t.docker == nil || t.stale() || t.condemned() || t.busy == remove {
			return service
		}
	}
	for _, service := range namespaceTargets(c.plan.GetSpec()) {
		if _, t := o.target(c, service); c.docker != nil && (!t.up() || t.busy == stop) {
			return service
		}
	}
	return ""
}

// orphaned reports whether a sharer was created for a container that now has a successor.
func (o *observed) orphaned(c *container) bool {
	if c.docker == nil || c.finished() {
		return false
	}
	for service, id := range c.docker.Shares {
		if _, t := o.target(c, service); t != nil && t.docker != nil && t.id != id {
			return true
		}
	}
	return false
}

// leftBehind reports whether a running sharer is in the namespaces of its target's earlier run.
func (o *observed) leftBehind(c *container) bool {
	if c.docker == nil || c.docker.State != docker.StateRunning {
		return false
	}
	for _, service := range namespaceTargets(c.plan.GetSpec()) {
		if _, t := o.target(c, service); t != nil && t.up() && t.docker.StartedAt.After(c.docker.StartedAt) {
			return true
		}
	}
	return false
}

// shares returns the IDs for a sharer's creation, by service.
func (o *observed) shares(c *container) map[string]string {
	ids := map[string]string{}
	for _, service := range model.SharesWith(c.plan.GetSpec()) {
		_, t := o.target(c, service)
		ids[service] = t.id
	}
	return ids
}
