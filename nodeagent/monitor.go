package nodeagent

import (
	"context"
	"errors"
	"time"

	"github.com/tugctl/tug/internal/metrics"
)

// monitorPing is how long a scrape or a readiness check waits for Docker.
const monitorPing = 2 * time.Second

var (
	isConnected = metrics.Gauge("tug_agent_connected", "Whether the agent has a session with the leader.")
	dockerUp    = metrics.Gauge("tug_agent_docker_up", "Whether Docker answers.")
	ingressUp   = metrics.Gauge("tug_agent_ingress_up", "Whether the node's ingress serves.")
	nodeExpiry  = metrics.Gauge("tug_agent_certificate_expiry_timestamp_seconds", "When the node's certificate ends.")
)

func (a *agent) dockerAnswers() bool {
	ctx, cancel := context.WithTimeout(context.Background(), monitorPing)
	defer cancel()
	return a.engine.Ping(ctx) == nil
}

func (a *agent) ready() error {
	switch {
	case !a.dockerAnswers():
		return errors.New("no answer from Docker")
	case a.current.Load() == nil:
		return errors.New("not connected to a controller")
	}
	return nil
}

func (a *agent) measure(s metrics.Scrape) {
	s.Flag(isConnected, a.current.Load() != nil)
	s.Flag(dockerUp, a.dockerAnswers())
	if a.ingress != nil {
		s.Flag(ingressUp, a.ingress.Problem() == "")
	}
	s.Add(nodeExpiry, float64(a.member.current().Expiry().Unix()))
	s.Disk("agent", a.cfg.DataDir)
}
