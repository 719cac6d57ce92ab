package nodeagent

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/programs"
	"github.com/tugctl/tug/internal/version"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/balancer"
	"github.com/tugctl/tug/nodeagent/internal/diskwatch"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/ingress"
	"github.com/tugctl/tug/nodeagent/internal/overlay"
)

const (
	// helloEvery is how often the node's facts are checked for a change.
	helloEvery   = 10 * time.Second
	helloTimeout = 2 * time.Second
)

// facts are what a node tells of itself. compose is nil until Docker has answered.
type facts struct {
	hello   *tugv1.Node
	compose *tugv1.ComposeInventory
}

// since returns the messages that bring a controller up to date.
func (f facts) since(told facts) (messages []*tugv1.SessionRequest) {
	if !proto.Equal(f.hello, told.hello) {
		messages = append(messages, &tugv1.SessionRequest{Message: &tugv1.SessionRequest_Hello{Hello: f.hello}})
	}
	if !proto.Equal(f.compose, told.compose) {
		messages = append(messages, &tugv1.SessionRequest{Compose: f.compose})
	}
	return messages
}

// factSheet keeps the node's facts current, so that no session waits for Docker.
type factSheet struct {
	cfg    Config
	engine *engine.Engine
	// ingress is nil on a node without one.
	ingress *ingress.Supervisor
	overlay *overlay.Overlay
	disks   *diskwatch.Watch
	log     *slog.Logger
	// restic and rsync are the programs that backups and moves run.
	restic, rsync *programs.Program
	// gpus are those that were detected, if any.
	gpus atomic.Pointer[[]*tugv1.Gpu]
	// stale and changed are one-slot signals: that the hello may differ, and that the facts do.
	stale, changed chan struct{}

	mu    sync.Mutex
	facts facts
}

func newFactSheet(cfg Config, e *engine.Engine, supervisor *ingress.Supervisor, log *slog.Logger) *factSheet {
	return &factSheet{
		cfg: cfg, engine: e, ingress: supervisor, log: log, restic: programs.Restic(), rsync: programs.Rsync(),
		stale: make(chan struct{}, 1), changed: make(chan struct{}, 1),
	}
}

func (f *factSheet) current() facts {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.facts
}

func (f *factSheet) update(change func(*facts)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.facts)
	wait.Notify(f.changed)
}

// gather finds the first ones, without Compose's inventory if Docker is away or slow.
func (f *factSheet) gather(ctx context.Context) {
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() { f.refreshHello(ctx) })
	brief, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	f.refreshCompose(brief)
}

func (f *factSheet) watchHello(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.stale:
		case <-time.After(helloEvery):
		}
		f.refreshHello(ctx)
	}
}

func (f *factSheet) refreshHello(ctx context.Context) {
	hello, trusted := f.hello(ctx)
	f.update(func(now *facts) {
		if !trusted && now.hello != nil {
			hello.RoutedPrefixes, hello.Addresses = now.hello.GetRoutedPrefixes(), now.hello.GetAddresses()
		}
		now.hello = hello
	})
}

func (f *factSheet) watchCompose(ctx context.Context) {
	for current := f.current().compose != nil; ; current = f.refreshCompose(ctx) {
		var retry <-chan time.Time
		if !current {
			retry = time.After(helloTimeout)
		}
		select {
		case <-ctx.Done():
			return
		case <-f.engine.Compose.Changed():
		case <-retry:
		}
	}
}

func (f *factSheet) refreshCompose(ctx context.Context) (ok bool) {
	inventory, err := f.engine.Compose.Inventory(ctx)
	if err == nil {
		f.update(func(now *facts) { now.compose = inventory })
	}
	return err == nil
}

// dataFolders returns the folders that the agent and Docker fill.
func dataFolders(cfg Config, docker *engine.Engine) []string {
	return append([]string{cfg.DataDir}, docker.DataRoots()...)
}

func serviceAddressProblem(docker *engine.Engine) string {
	if docker.HidesBridges() {
		return "rootless Docker and Docker Desktop keep their bridges from the agent; use a Docker Engine that runs as root"
	}
	return engine.Excerpt(balancer.Problem())
}

// hello describes the node as well as it can, and says whether its routes and addresses can be trusted.
func (f *factSheet) hello(ctx context.Context) (hello *tugv1.Node, trusted bool) {
	hello = &tugv1.Node{
		Labels:         slices.Compact(slices.Sorted(slices.Values(f.cfg.Labels))),
		Version:        version.String(),
		Level:          compat.Level,
		DockerVersion:  f.engine.Version(),
		Architecture:   runtime.GOARCH,
		Capacity:       f.capacity(),
		Mtu:            uint32(overlay.LinkMTU(f.cfg.Address)),
		DataPort:       uint32(cmp.Or(f.cfg.DataPort, datalink.DefaultPort)),
		OverlayProblem: overlay.Problem(f.cfg.Address),
		ResticProblem:  engine.Excerpt(f.restic.Problem()),
		RsyncProblem:   engine.Excerpt(f.rsync.Problem()),
		FillingDisks:   f.disks.Check(dataFolders(f.cfg, f.engine)),

		ServiceAddressProblem: serviceAddressProblem(f.engine),
	}
	if f.cfg.Address.IsValid() {
		hello.Address = f.cfg.Address.String()
	}
	describeTunnel(hello, f.overlay)
	if f.ingress != nil {
		hello.Ingress, hello.IngressProblem = true, engine.Excerpt(f.ingress.Problem())
		hello.IngressLevel, hello.IngressDrained = f.ingress.Level(), f.ingress.Drained()
		hello.IngressUpgradeProblem = engine.Excerpt(f.ingress.UpgradeProblem())
		hello.HttpListen, hello.HttpsListen = f.cfg.Ingress.HTTP.String(), f.cfg.Ingress.HTTPS.String()
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	steady := f.engine.Networks.Watch()
	routes, routesErr := routedPrefixes()
	// The controller knows its own subnets, and a deploy should not change the node's record.
	networks, networksErr := f.engine.Networks.ListAll(ctx)
	own := map[string]bool{}
	for _, n := range networks {
		own[n.Subnet] = true
	}
	hello.RoutedPrefixes = slices.DeleteFunc(routes, func(route string) bool { return own[route] })
	addresses, addressesErr := bindableAddresses(own)
	hello.Addresses = addresses
	return hello, routesErr == nil && networksErr == nil && addressesErr == nil && steady()
}
