package nodeagent

import (
	"context"
	"runtime"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/version"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/overlay"
)

const (
	// helloEvery is how often the node's facts are checked for a change.
	helloEvery   = 10 * time.Second
	helloTimeout = 2 * time.Second
)

// watchFacts yields a hello at once, with Compose's inventory unless Docker is
// away or slow. Each then follows by itself whenever it would differ.
func (s *session) watchFacts(ctx context.Context, facts chan<- *tugv1.SessionRequest) {
	yield := func(message *tugv1.SessionRequest) {
		select {
		case facts <- message:
		case <-ctx.Done():
		}
	}
	brief, cancel := context.WithTimeout(ctx, helloTimeout)
	inventory, _ := s.engine.ComposeInventory(brief)
	cancel()
	last, _ := s.hello(ctx)
	yield(&tugv1.SessionRequest{Message: &tugv1.SessionRequest_Hello{Hello: last}, Compose: inventory})
	s.tasks.Go(func() { s.watchCompose(ctx, inventory, yield) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.factsChanged:
		case <-time.After(helloEvery):
		}
		hello, complete := s.hello(ctx)
		if !complete {
			hello.Routes = last.GetRoutes()
		}
		if !proto.Equal(hello, last) {
			last = hello
			yield(&tugv1.SessionRequest{Message: &tugv1.SessionRequest_Hello{Hello: hello}})
		}
	}
}

// watchCompose yields each inventory that differs from the last, which is nil if none has been sent.
func (s *session) watchCompose(ctx context.Context, last *tugv1.ComposeInventory, yield func(*tugv1.SessionRequest)) {
	for failed := last == nil; ; {
		var retry <-chan time.Time
		if failed {
			retry = time.After(helloTimeout)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.engine.ComposeChanged():
		case <-retry:
		}
		inventory, err := s.engine.ComposeInventory(ctx)
		if failed = err != nil; !failed && !proto.Equal(inventory, last) {
			last = inventory
			yield(&tugv1.SessionRequest{Compose: inventory})
		}
	}
}

// hello describes the node as well as it can, and says whether its routes are complete.
func (a *agent) hello(ctx context.Context) (hello *tugv1.Node, complete bool) {
	hello = &tugv1.Node{
		Labels:         slices.Compact(slices.Sorted(slices.Values(a.cfg.Labels))),
		Version:        version.String(),
		DockerVersion:  a.engine.Version(),
		Architecture:   runtime.GOARCH,
		Mtu:            uint32(overlay.LinkMTU(a.cfg.Address)),
		OverlayProblem: overlay.Problem(a.cfg.Address),
	}
	if a.cfg.Address.IsValid() {
		hello.Address = a.cfg.Address.String()
	}
	if a.ingress != nil {
		hello.Ingress, hello.IngressProblem = true, engine.Excerpt(a.ingress.Problem())
		hello.HttpListen, hello.HttpsListen = a.cfg.Ingress.HTTP.String(), a.cfg.Ingress.HTTPS.String()
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	routes, routesErr := routedPrefixes()
	// The controller knows its own subnets, and a deploy should not change the node's record.
	networks, networksErr := a.engine.AllNetworks(ctx)
	own := map[string]bool{}
	for _, n := range networks {
		own[n.Subnet] = true
	}
	hello.Routes = slices.DeleteFunc(routes, func(route string) bool { return own[route] })
	return hello, routesErr == nil && networksErr == nil
}
