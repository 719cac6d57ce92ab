// Package nodeagent makes one node match the plans that its cluster's
// controllers send, and reports what it finds.
package nodeagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/docker/docker/client"

	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/project"
)

const dockerRetry = 500 * time.Millisecond

// Config describes a node.
type Config struct {
	// DataDir holds the node's credential, saved plans and hosts files.
	DataDir string
	// Name is the node's name. Empty means the name that it joined under or,
	// when it joins, the host name in lower case.
	Name string
	// Address, if set, is where other nodes reach this one. It must be one of
	// this machine's addresses.
	Address netip.Addr
	// Labels are what placement rules match.
	Labels []string
	// Ingress says that the node runs the ingress.
	Ingress bool
	// Token returns a join token. It is called only if the node has not joined,
	// and may be nil.
	Token func(context.Context) (string, error)
	// Logger gets the agent's log. Nil means slog's default.
	Logger *slog.Logger
}

// agent is a node that has joined and reached Docker.
type agent struct {
	cfg        Config
	log        *slog.Logger
	dir        *datadir.Dir
	credential *pki.Credential
	engine     *engine.Engine
	projects   *project.Set
}

// Run runs the agent until ctx ends, and then returns nil. It leaves every
// container as it is.
func Run(ctx context.Context, cfg Config) error {
	cfg.Address = cfg.Address.Unmap()
	if err := checkAddress(cfg.Address); err != nil {
		return err
	}
	dir, err := datadir.Open(cfg.DataDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	a := &agent{cfg: cfg, log: cmp.Or(cfg.Logger, slog.Default()), dir: dir}
	if err := a.run(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

func (a *agent) run(ctx context.Context) error {
	daemon, err := a.enrol(ctx)
	if err != nil {
		return err
	}
	id, err := a.credential.Identity()
	if err != nil {
		return err
	}
	a.log = a.log.With("node", id.Name)
	a.engine = engine.New(daemon, engine.Node{Cluster: id.Cluster, Name: id.Name, MTU: func() int { return linkMTU(a.cfg.Address) }}, a.log)
	defer a.engine.Close()
	if a.projects, err = project.Load(a.engine, a.dir, a.log); err != nil {
		return err
	}
	a.log.Info("agent started", "docker", a.engine.Version())

	var running sync.WaitGroup
	running.Go(func() { a.projects.Run(ctx) })
	a.stayConnected(ctx)
	running.Wait()
	return nil
}

// enrol gets the node's credential and its Docker. A new node needs Docker
// before it joins, so that a machine that cannot work takes no name.
func (a *agent) enrol(ctx context.Context) (daemon *engine.Daemon, err error) {
	a.credential, err = pki.LoadCredential(a.dir.CredentialFile())
	if errors.Is(err, fs.ErrNotExist) {
		if daemon, err = engine.Connect(ctx, client.FromEnv); err != nil {
			return nil, err
		}
		if a.credential, err = join(ctx, a.cfg, a.dir); err != nil {
			daemon.Close()
			return nil, err
		}
		return daemon, nil
	} else if err != nil {
		return nil, err
	}
	if id, _ := a.credential.Identity(); a.cfg.Name != "" && a.cfg.Name != id.Name {
		return nil, fmt.Errorf("this node joined as %q and cannot become %q; leave out --name, or join anew with an empty --data-dir", id.Name, a.cfg.Name)
	}
	return a.awaitDocker(ctx)
}

// awaitDocker waits without limit, since after a reboot the agent may be up first.
func (a *agent) awaitDocker(ctx context.Context) (*engine.Daemon, error) {
	for first := true; ; first = false {
		daemon, err := engine.Connect(ctx, client.FromEnv)
		if err == nil {
			return daemon, nil
		}
		if first {
			a.log.Warn("waiting for Docker", "error", err)
		}
		if !sleep(ctx, dockerRetry) {
			return nil, ctx.Err()
		}
	}
}
