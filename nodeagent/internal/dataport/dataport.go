// Package dataport is the agent's server for other nodes and for controllers. It listens only while a handler is
// mounted.
package dataport

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/wait"
)

// listenRetry is how often a port that is taken, or an address that is missing, is tried again.
const listenRetry = time.Second

// Port is a node's data port.
type Port struct {
	address     netip.AddrPort
	credentials datalink.Credentials
	log         *slog.Logger

	mu     sync.Mutex
	mounts []*mount
	// stop is nil unless it is listening.
	stop func()
	// failing means that the last attempt to listen has failed, and has been logged.
	failing bool
	closed  bool
}

type mount struct {
	prefix  string
	handler http.Handler
	// mounted ends with the mount, and ends its requests.
	mounted context.Context
}

// New returns a port that is not yet listening. With no address it is on loopback, and zero is the default port.
func New(address netip.Addr, port uint16, credentials datalink.Credentials, log *slog.Logger) *Port {
	if !address.IsValid() || address.IsUnspecified() {
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	at := netip.AddrPortFrom(address, cmp.Or(port, datalink.DefaultPort))
	return &Port{address: at, credentials: credentials, log: log}
}

// Credentials returns the node's credential as it is now, for calls to other nodes.
func (p *Port) Credentials() datalink.Credentials { return p.credentials }

// Mount serves the paths that start with prefix, such as "/move/", and leaves the prefix on them. Any node or controller
// of the cluster can call, so the handler must check datalink.CallerOf. Of mounts that match, the latest wins.
// unmount also cancels the contexts of the handler's requests.
func (p *Port) Mount(prefix string, handler http.Handler) (unmount func()) {
	mounted, end := context.WithCancel(context.Background())
	m := &mount{prefix: prefix, handler: handler, mounted: mounted}
	p.change(func() { p.mounts = slices.Insert(p.mounts, 0, m) })
	return func() {
		end()
		p.change(func() { p.mounts = slices.DeleteFunc(p.mounts, func(other *mount) bool { return other == m }) })
	}
}

// Run keeps trying to listen while that fails, and closes the port for good when ctx ends.
func (p *Port) Run(ctx context.Context) {
	for wait.Sleep(ctx, listenRetry) {
		p.change(func() {})
	}
	p.change(func() { p.closed = true })
}

// change applies a change, and then opens or closes the listener to suit.
func (p *Port) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	wanted := len(p.mounts) > 0 && !p.closed
	switch {
	case wanted && p.stop == nil:
		err := p.listen()
		if err != nil && !p.failing {
			p.log.Error("cannot open the data port", "error", err)
		}
		p.failing = err != nil
	case !wanted:
		if p.stop != nil {
			p.stop()
		}
		p.stop, p.failing = nil, false
	}
}

func (p *Port) listen() error {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(p.address))
	if err != nil {
		return fmt.Errorf("%w; free that port, or restart the agent with another --data-port", err)
	}
	server := datalink.NewServer(p.credentials, http.HandlerFunc(p.route), p.log)
	go func() { _ = server.ServeTLS(listener, "", "") }() // It returns once it is stopped.
	p.stop = func() {
		_ = server.Close()
		_ = listener.Close() // The server may not have taken it yet.
	}
	return nil
}

func (p *Port) route(w http.ResponseWriter, r *http.Request) {
	m := p.mountFor(r.URL.Path)
	if m == nil {
		// Not 404, which restic takes for a file that does not exist.
		http.Error(w, "the node has not been told to serve that", http.StatusServiceUnavailable)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(m.mounted, cancel)()
	m.handler.ServeHTTP(w, r.WithContext(ctx))
}

func (p *Port) mountFor(path string) *mount {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.mounts {
		if strings.HasPrefix(path, m.prefix) {
			return m
		}
	}
	return nil
}
