package reconciler

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/docker/docker/api/types/network"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/health"
)

// prober runs the agent's own health checks. They are not steps, so that Docker holds none of them up.
type prober struct {
	project    string
	pauses     *engine.Pauses
	background *background
	dial       health.Dial
	docker     *engine.Containers
	secrets    *secrets
	log        *slog.Logger
}

// launch starts the probes that are due.
func (p *prober) launch(ctx context.Context, s *state) {
	for _, c := range s.containers {
		probe := c.BeginProbe(s.now)
		if probe == nil {
			continue
		}
		address, id, ready := probeAddress(s.containers.networkOwner(c)), c.ID, c.WasReady
		p.background.spawn(ctx, func() func() {
			began := time.Now()
			failure := health.Probe(ctx, p.dial, probe.Check, address)
			at := time.Now()
			if failure != nil && p.pauses.Overlap(p.project, began, at) {
				return func() { c.ExcuseProbe(at) }
			}
			var lines []string
			if failure != nil && probe.WantsLines(at) {
				lines = lastLines(ctx, p.docker, id, ready)
			}
			return func() {
				if failure != nil {
					failure = errors.New(p.secrets.Hide(failure.Error()))
				}
				if c.EndProbe(probe, at, failure, p.secrets.hideLines(lines)) {
					s.unsaved = true
					p.log.Info("health check", "container", c.Plan.GetName(), "verdict", c.History.Health.Verdict)
				}
			}
		})
	}
}

// probeAddress returns where the node reaches the ports in a container's network namespace,
// or "". A managed network comes first, since the node may have no way onto another.
func probeAddress(c *container.Container) string {
	mode, endpoints := c.Plan.GetSpec().GetNetworkMode(), c.Plan.GetEndpoints()
	switch {
	case mode == network.NetworkHost:
		return "127.0.0.1"
	case c.Docker == nil:
		return ""
	case len(endpoints) == 0:
		return c.Docker.Endpoints[mode].Address
	}
	managed := slices.IndexFunc(endpoints, func(e *tugv1.Endpoint) bool { return e.GetAddress() != "" })
	return c.Docker.Endpoints[endpoints[max(0, managed)].GetNetwork()].Address
}
