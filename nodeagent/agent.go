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
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/docker/docker/client"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/metrics"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/balancer"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/dataops"
	"github.com/tugctl/tug/nodeagent/internal/dataport"
	"github.com/tugctl/tug/nodeagent/internal/diskwatch"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
	"github.com/tugctl/tug/nodeagent/internal/images"
	"github.com/tugctl/tug/nodeagent/internal/ingress"
	"github.com/tugctl/tug/nodeagent/internal/logstore"
	"github.com/tugctl/tug/nodeagent/internal/overlay"
	"github.com/tugctl/tug/nodeagent/internal/pause"
	"github.com/tugctl/tug/nodeagent/internal/pipes"
	"github.com/tugctl/tug/nodeagent/internal/reach"
	"github.com/tugctl/tug/nodeagent/internal/reconciler"
	"github.com/tugctl/tug/nodeagent/internal/repoaccess"
	"github.com/tugctl/tug/nodeagent/internal/resolver"
	"github.com/tugctl/tug/nodeagent/internal/stats"
)

const dockerRetry = 500 * time.Millisecond

// addressCheck is how often the agent sees that the machine still has the node's address.
const addressCheck = time.Second

// Config describes a node.
type Config struct {
	// DataDir holds the node's credential, saved plans, ingress and projects' files.
	DataDir string
	// Name is the node's name. Empty means the name that it joined under or,
	// when it joins, the host name in lower case.
	Name string
	// Address, if set, is where other nodes reach this one. It must be one of
	// this machine's addresses.
	Address netip.Addr
	// DataPort is the TCP port at that address for moves and backups. Zero means 7445.
	DataPort uint16
	// Labels are what placement rules match.
	Labels []string
	// DockerConfig, if set, is a folder with the docker command's config.json. The agent pulls with its logins and
	// credential helpers when those of the cluster fail.
	DockerConfig string
	// Capacity overrides what it finds out about its resources.
	Capacity Capacity
	// Ingress, unless nil, makes this an ingress node. With nil, an ingress that
	// an earlier run left is ended.
	Ingress *IngressConfig
	// ResolverCommand, with a folder as one more argument, must call ServeResolver with that folder.
	// Without it the node has no DNS server of its own.
	ResolverCommand []string
	// WireGuardCommand, with a folder as one more argument, must call ServeWireGuard with that folder.
	WireGuardCommand []string
	// PauseCommand must call HoldPause. Without it no backup pauses anything.
	PauseCommand []string
	// Controllers are addresses, as HOST:PORT, to try besides the saved ones.
	Controllers []string
	// Token returns a join token. It is called only if the node has not joined, or
	// finds on starting that it has been removed. It may be nil.
	Token func(context.Context) (string, error)
	// JoinOnce keeps Token from undoing a removal. It is for one that makes a new token at every call.
	JoinOnce bool
	// Monitor, if set, is called once, when the node has joined. It gets the agent's
	// metrics, and a check that says why it cannot follow its plans, if it cannot.
	Monitor func(metrics prometheus.Collector, ready func() error)
	// Logger gets the agent's log. Nil means slog's default.
	Logger *slog.Logger
}

// agent starts a node's parts, in order, and joins them to each other.
type agent struct {
	cfg    Config
	log    *slog.Logger
	dir    *datadir.Dir
	engine *engine.Engine
	// ingress is nil on a node without one.
	ingress  *ingress.Supervisor
	resolver *resolver.Supervisor
	overlay  *overlay.Overlay
	balancer *balancer.Balancer
	peers    *reach.Prober
	dataPort *dataport.Port

	repositories *repoaccess.Opener
	projects     *reconciler.Set
	copies       *copies.Store
	data         *dataops.Runner
	facts        *factSheet
	pauser       *pause.Pauser
	stats        *stats.Collector
}

// Run runs the agent until ctx ends, and then returns nil. It leaves every
// container as it is.
func Run(ctx context.Context, cfg Config) error {
	cfg.Address = cfg.Address.Unmap()
	if err := cfg.Ingress.check(); err != nil {
		return err
	}
	dir, err := datadir.Open(cfg.DataDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	a := &agent{cfg: cfg, log: cmp.Or(cfg.Logger, slog.Default()), dir: dir}
	defer a.leaveIngress()
	if err := a.run(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

func (a *agent) run(ctx context.Context) error {
	credential, err := a.enrol(ctx)
	if err != nil {
		return err
	}
	id, err := credential.Identity()
	if err != nil {
		return err
	}
	a.log = a.log.With("node", id.Name)
	member := newMembership(a.dir.CredentialFile(), credential, a.cfg.Controllers, a.log)
	a.dataPort = dataport.New(a.cfg.Address, a.cfg.DataPort, member.current, a.log)
	daemon, err := engine.Unreached(client.FromEnv)
	if err != nil {
		return err
	}
	mtu := func() (link, route int) { return overlay.LinkMTU(a.cfg.Address), defaultRouteMTU() }
	a.engine = engine.New(daemon, engine.Node{
		Cluster: id.Cluster, Name: id.Name, MTU: mtu, KeepsBridges: a.cfg.Ingress != nil,
	}, a.log)
	defer a.engine.Close()
	a.engine.Containers.Kept = logstore.Open(a.dir.LogsFolder(), a.log)
	a.pauser = a.openPauser()
	defer a.pauser.Close()
	cache, err := blob.OpenCache(a.dir.BlobsFolder())
	if err != nil {
		return err
	}
	controller := &controllerClient{cache: cache}
	a.repositories = a.newOpener(id.Name, controller)
	network := overlay.New(id.Cluster+"/"+id.Name, a.cfg.Address, a.log)
	a.overlay, a.balancer = network, balancer.New(id.Cluster+"/"+id.Name, a.log)
	node := reconciler.Node{
		Engine: a.engine, Dir: a.dir, Log: a.log, Dial: new(net.Dialer).DialContext, Overlay: network, Blobs: cache,
		Balancer: a.balancer,
		Files:    files.Open(a.dir.FilesFolder(), cache, controller.fetchBlobs),
		Images:   images.Open(a.engine.Images, a.dir, cache, controller.fetchBlobs, a.log),
	}
	a.resolver = a.newResolver()
	a.peers = reach.New(reach.Config{
		Namespace: a.resolver, File: a.dir.UnreachableFile(), Logger: a.log,
		Changed: func(project string) { a.projects.Wake(project) },
	})
	node.Resolver, node.Peers = a.resolver, a.peers
	if a.cfg.DockerConfig != "" {
		node.Images.NodeLogin = a.cfg.ownLogin
	}
	if a.cfg.Ingress != nil {
		a.ingress = a.newSupervisor()
		node.Ingress = a.ingress
	}
	a.facts = newFactSheet(a.cfg, a.engine, a.ingress, a.log)
	a.facts.overlay, a.facts.disks = network, diskwatch.Open(a.dir.DisksFile(), a.log)
	network.EnableEncryption(a.encryption(member))
	if err := a.openData(node.Files); err != nil {
		return err
	}
	node.Copies, node.Data = a.copies, a.data
	a.projects = reconciler.NewSet(node)
	a.data.Parts = a.dataParts(id.Name)
	if err := a.projects.Load(); err != nil {
		return err
	}
	a.stats = a.newCollector(node.Files)
	if a.cfg.Monitor != nil {
		m := monitor{
			dataDir: a.cfg.DataDir, engine: a.engine, ingress: a.ingress, access: a.accessReader(),
			controller: controller, member: member, stats: a.stats,
		}
		a.cfg.Monitor(metrics.Collector(m.measure), m.ready)
	}
	a.serve(ctx, sessionConfig{
		log: a.log, member: member, epochs: &epochGuard{dir: a.dir, log: a.log}, docker: &dockerWatch{log: a.log},
		facts: a.facts, projects: a.projects, copies: a.copies, controller: controller, setDraining: a.setDraining,
		orders: &orders{
			cfg: a.cfg, node: node, oneOffs: a.projects.OneOffs, overlay: network, member: member, stats: a.stats,
			pipes:  pipes.Node{Engine: node.Engine, Copies: a.copies, Planned: a.projects.Planned},
			access: a.accessReader(), serveRepositories: a.newRepositoryServer(controller),
		},
	})
	return nil
}

// serve runs the node's loops until ctx ends.
func (a *agent) serve(ctx context.Context, sessions sessionConfig) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { a.superviseIngress(ctx) })
	running.Go(func() { a.balancer.Run(ctx) })
	// Applying any project checks the overlay's guard.
	restoreGuard := func() error { return a.overlay.Apply("", nil) }
	running.Go(func() { keepRules(ctx, a.log, restoreGuard, a.overlay.RestoreFences, a.balancer.Restore) })
	running.Go(func() { sessions.member.maintain(ctx) })
	running.Go(func() { a.overlay.Run(ctx) })
	running.Go(func() { a.dataPort.Run(ctx) })
	running.Go(func() { a.engine.Containers.Kept.Run(ctx) })
	if !a.awaitDocker(ctx) {
		return
	}
	a.log.Info("agent started", "docker", a.engine.Version())
	running.Go(func() { a.resolver.Run(ctx) })
	running.Go(func() { a.peers.Run(ctx) })
	running.Go(func() { a.projects.Run(ctx) })
	running.Go(func() { sessions.docker.run(ctx, a.engine.Ping) })
	running.Go(func() { a.stats.Run(ctx) })
	running.Go(func() { a.facts.detectGPUs(ctx) })
	a.awaitAddress(ctx)
	a.facts.gather(ctx)
	running.Go(func() { a.watchAddress(ctx) })
	running.Go(func() { a.facts.watchHello(ctx) })
	running.Go(func() { a.facts.watchCompose(ctx) })
	stayConnected(ctx, sessions, &rejoiner{cfg: a.cfg, dir: a.dir, member: sessions.member, log: a.log})
	sessions.orders.commands.Wait()
}

// enrol gets the node's credential. A new node needs Docker before it joins, so
// that a machine that cannot work takes no name.
func (a *agent) enrol(ctx context.Context) (*pki.Credential, error) {
	credential, err := pki.LoadCredential(a.dir.CredentialFile())
	if errors.Is(err, fs.ErrNotExist) {
		if err := checkAddress(a.cfg.Address); err != nil {
			return nil, err
		}
		daemon, err := engine.Connect(ctx, client.FromEnv)
		if err != nil {
			return nil, err
		}
		daemon.Close()
		return join(ctx, a.cfg, a.dir)
	} else if err != nil {
		return nil, err
	}
	if id, _ := credential.Identity(); a.cfg.Name != "" && a.cfg.Name != id.Name {
		return nil, fmt.Errorf("this node joined as %q and cannot become %q; "+
			"leave out --name, or drain and remove the node, delete %s and join anew",
			id.Name, a.cfg.Name, a.dir.CredentialFile())
	}
	return credential, nil
}

// awaitDocker waits until ctx ends, since after a reboot the agent may be up
// first. An ingress node goes on after one try, to keep its routes current.
func (a *agent) awaitDocker(ctx context.Context) (goOn bool) {
	for first := true; ; first = false {
		err := a.engine.Reach(ctx)
		if err != nil && first {
			a.log.Warn("waiting for Docker", "error", err)
		}
		if err == nil || a.ingress != nil {
			return true
		}
		if !wait.Sleep(ctx, dockerRetry) {
			return false
		}
	}
}

// awaitAddress waits until ctx ends, since after a reboot the network may be up
// last. No other node may learn of an address that this one does not have.
func (a *agent) awaitAddress(ctx context.Context) {
	if err := checkAddress(a.cfg.Address); err != nil {
		a.log.Warn("waiting for the node's address; going on with the saved plans", "error", err)
		for wait.Sleep(ctx, dockerRetry) && checkAddress(a.cfg.Address) != nil {
		}
	}
}

// watchAddress has the controller told at once when the node's address leaves the machine, or returns.
func (a *agent) watchAddress(ctx context.Context) {
	for had := true; a.cfg.Address.IsGlobalUnicast() && wait.Sleep(ctx, addressCheck); {
		has := overlay.HasAddress(a.cfg.Address)
		if has == had {
			continue
		}
		if had = has; has {
			a.log.Info("the node's address is back", "address", a.cfg.Address)
		} else {
			a.log.Error("the machine has lost the node's address; put it back, or restart the agent with another --address",
				"address", a.cfg.Address)
		}
		wait.Notify(a.facts.stale)
	}
}
