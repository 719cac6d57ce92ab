package nodeagent

import (
	"context"
	"errors"
	"net/netip"
	"os/exec"
	"time"

	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/ingress"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
)

// IngressConfig describes a node's ingress, which is a process of its own.
type IngressConfig struct {
	// HTTP and HTTPS are where it listens. An unspecified address is every interface.
	HTTP, HTTPS netip.AddrPort
	// TrustedProxies may say who their clients are.
	TrustedProxies []netip.Prefix
	// ProxyProtocol lets them say so with the PROXY protocol too.
	ProxyProtocol bool
	// Command, with a folder as one more argument, must call ServeIngress with that folder.
	Command []string
	// StopWithAgent ends the process when Run returns. Otherwise it goes on
	// serving, and the next agent adopts it.
	StopWithAgent bool
}

// ServeIngress is the ingress process. It serves until ctx ends, and can run
// only once in a process.
func ServeIngress(ctx context.Context, dir string) error { return ingress.Serve(ctx, dir) }

func (c *IngressConfig) check() error {
	switch {
	case c == nil:
		return nil
	case !c.HTTP.IsValid() || !c.HTTPS.IsValid():
		return errors.New("the ingress needs an address for HTTP and one for HTTPS")
	case len(c.Command) == 0:
		return errors.New("the ingress needs a command that runs it")
	default:
		return nil
	}
}

func (a *agent) newSupervisor() *ingress.Supervisor {
	cfg := a.cfg.Ingress
	return ingress.New(ingress.Config{
		Dir: a.dir.IngressFolder(), Command: cfg.Command, HTTP: cfg.HTTP, HTTPS: cfg.HTTPS,
		TrustedProxies: cfg.TrustedProxies, ProxyProtocol: cfg.ProxyProtocol,
		Changed: a.ingressChanged, Logger: a.log,
	})
}

func (a *agent) accessReader() access.Reader {
	return access.Reader{
		Dir:      a.dir.IngressFolder(),
		IsTooOld: func() bool { return a.ingress != nil && a.ingress.Level() < access.Level },
	}
}

func (a *agent) ingressChanged(project string) {
	a.projects.Wake(project)
	if project == "" {
		wait.Notify(a.facts.stale)
	}
}

// superviseIngress keeps the process running or, on a node without an ingress,
// ends one that an earlier run left.
func (a *agent) superviseIngress(ctx context.Context) {
	if a.ingress != nil {
		a.ingress.Run(ctx)
		return
	}
	a.stopIngress()
	if err := access.Delete(a.dir.IngressFolder()); err != nil {
		a.log.Warn("cannot delete the access logs of the former ingress", "error", err)
	}
}

func (a *agent) setDraining(draining bool) {
	if a.ingress != nil {
		a.ingress.SetDraining(draining)
	}
}

// leaveIngress decides whether the ingress outlives the agent. At a shutdown, systemd would
// end it only after the network, too late for a load balancer to hear of it.
func (a *agent) leaveIngress() {
	if a.cfg.Ingress != nil && (a.cfg.Ingress.StopWithAgent || machineIsStopping()) {
		a.stopIngress()
	}
}

func machineIsStopping() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	// It exits with a failure in every state but "running".
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	return string(state) == "stopping\n"
}

func (a *agent) stopIngress() {
	if err := ingress.Stop(a.dir.IngressFolder()); err != nil {
		a.log.Error("cannot stop the ingress", "error", err)
	}
}
