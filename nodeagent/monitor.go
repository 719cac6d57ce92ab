package nodeagent

import (
	"context"
	"errors"
	"time"

	"github.com/tugctl/tug/internal/metrics"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/ingress"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/stats"
)

// monitorPing is how long a scrape or a readiness check waits for Docker.
const monitorPing = 2 * time.Second

var (
	isConnected = metrics.Gauge("tug_agent_connected", "Whether the agent has a session with the leader.")
	dockerUp    = metrics.Gauge("tug_agent_docker_up", "Whether Docker answers.")
	ingressUp   = metrics.Gauge("tug_agent_ingress_up", "Whether the node's ingress serves.")
	nodeExpiry  = metrics.Gauge("tug_agent_certificate_expiry_timestamp_seconds", "When the node's certificate ends.")
)

// monitor answers scrapes and readiness checks.
type monitor struct {
	dataDir string
	engine  *engine.Engine
	// ingress is nil on a node without one.
	ingress    *ingress.Supervisor
	access     access.Reader
	controller *controllerClient
	member     *membership
	stats      *stats.Collector
}

func (m monitor) dockerAnswers() bool {
	ctx, cancel := context.WithTimeout(context.Background(), monitorPing)
	defer cancel()
	return m.engine.Ping(ctx) == nil
}

func (m monitor) ready() error {
	switch {
	case !m.dockerAnswers():
		return errors.New("no answer from Docker")
	case !m.controller.connected():
		return errors.New("not connected to a controller")
	}
	return nil
}

func (m monitor) measure(s metrics.Scrape) {
	s.Flag(isConnected, m.controller.connected())
	s.Flag(dockerUp, m.dockerAnswers())
	if m.ingress != nil {
		s.Flag(ingressUp, m.ingress.Problem() == "")
		m.access.Measure(s)
	}
	s.Add(nodeExpiry, float64(m.member.current().Expiry().Unix()))
	s.Disk("agent", m.dataDir)
	m.stats.Measure(s)
}
