package project

import (
	"fmt"
	"maps"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/overlay"
)

// Overlay joins a node's bridges to those of other nodes. It waits for nothing but the kernel.
type Overlay interface {
	Apply(project string, networks []overlay.Network) error
	Prune(keep []string) error
}

// links is one project's part of the overlay.
type links struct {
	// applied is what was last asked of the overlay, by network, and setback how that went.
	applied map[string]overlay.Network
	setback
	// verified is cleared when the kernel may no longer be as it was left.
	verified bool
}

// updateOverlay is no step, so that Docker never holds it up, and it precedes
// every start. Before the first listing the bridges are unknown, and the kernel keeps what it has.
func (w *worker) updateOverlay() {
	if !w.listed {
		return
	}
	l, want := &w.links, w.overlayNetworks()
	retry := l.err != nil && !w.now.Before(l.retryAt)
	if l.verified && !retry && maps.Equal(want, l.applied) {
		return
	}
	// The failure may come from a bridge that went unnoticed.
	w.relist = w.relist || retry
	var networks []overlay.Network
	for _, name := range slices.Sorted(maps.Keys(want)) {
		networks = append(networks, want[name])
	}
	last := l.setback
	*l = links{applied: want, verified: true}
	if err := w.overlay.Apply(w.name, networks); err != nil {
		l.err, l.count = fmt.Errorf("cannot join the overlay: %w", err), last.count+1
		l.retryAt = time.Now().Add(doubled(firstRetry, lastRetry, l.count))
		if last.err == nil || last.err.Error() != l.err.Error() {
			w.log.Warn(l.err.Error())
		}
	}
}

// overlayNetworks returns the bridges that have peers. One that has left the
// plan stays as it was while containers finish their work on it.
func (w *worker) overlayNetworks() map[string]overlay.Network {
	want := map[string]overlay.Network{}
	for name, last := range w.links.applied {
		if w.networks[name].Bridge == last.Bridge && w.networkInUse(name) {
			want[name] = last
		}
	}
	for _, n := range w.plan.GetNetworks() {
		name := n.GetNetwork().GetName()
		have := w.networks[name]
		if have.Subnet != n.GetSubnet() || have.Gateway != n.GetGateway() {
			continue
		}
		delete(want, name)
		if len(n.GetPeers()) > 0 && have.Bridge != "" && !(w.outdated(n) && w.confirmed && !w.networkInUse(name)) {
			want[name] = overlay.Network{Plan: n, Bridge: have.Bridge, Local: w.plan}
		}
	}
	return want
}

// linked reports whether a planned network reaches its peers, if it has any.
func (o *observed) linked(n *tugv1.NetworkPlan) bool {
	return len(n.GetPeers()) == 0 || o.links.err == nil && o.links.applied[n.GetNetwork().GetName()].Plan == n
}

// overlayCurrent reports whether the overlay is as planned. It does not wait for a network
// that old containers keep from being remade, since they may be waiting for the serial.
func (o *observed) overlayCurrent(plan *tugv1.NodePlan) bool {
	return o.links.err == nil && !slices.ContainsFunc(plan.GetNetworks(), func(n *tugv1.NetworkPlan) bool {
		return !o.linked(n) && !(o.outdated(n) && o.networkInUse(n.GetNetwork().GetName()))
	})
}

// cutOff reports whether a failure of the overlay holds a container back. One
// that has run before comes back regardless, to serve what it can.
func (o *observed) cutOff(c *container) bool { return o.links.err != nil && !c.hasStarted() }
