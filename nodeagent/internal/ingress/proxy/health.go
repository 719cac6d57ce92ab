package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// healthPath is where a load balancer asks, under any host, whether to send clients here.
const healthPath = "/.tug/health"

const (
	// probeTimeout allows for one lost SYN, and is shorter than the timeouts of load balancers.
	probeTimeout = 1500 * time.Millisecond
	// probeStagger is how long a replica has before the next is tried as well.
	probeStagger = 20 * time.Millisecond
	// probeEvery is how long a probe's result stands. Anyone may poll, so polls must not set the pace.
	probeEvery = 2 * time.Second
)

// A Poller is a load balancer's address, and the port that it checks. It judges each port by itself.
type Poller struct {
	Addr netip.Addr
	Port uint16
}

// health answers at healthPath. It does nothing between polls.
type health struct {
	// replicas returns the addresses of the routes' replicas.
	replicas func() []string
	healthy  func(Poller) bool

	mu     sync.Mutex
	probed time.Time
	cutOff bool
}

func (h *health) answer(w http.ResponseWriter, r *http.Request, poller netip.Addr) {
	polled, _ := netip.ParseAddrPort(fmt.Sprint(r.Context().Value(http.LocalAddrContextKey)))
	w.Header().Set("Cache-Control", "no-store")
	switch {
	case !h.healthy(Poller{Addr: poller, Port: polled.Port()}):
		http.Error(w, "this ingress is draining or about to stop", http.StatusServiceUnavailable)
	case h.isCutOff():
		http.Error(w, "this ingress reaches none of its replicas", http.StatusServiceUnavailable)
	default:
		_, _ = io.WriteString(w, "ok\n")
	}
}

// isCutOff reports whether there are replicas, and none can be reached. An app that is down is no fault of this
// ingress: it is down for every other too, and a load balancer would be left with none.
func (h *health) isCutOff() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.probed) >= probeEvery {
		addresses := h.replicas()
		h.cutOff = len(addresses) > 0 && !reachesAny(addresses)
		h.probed = time.Now()
	}
	return h.cutOff
}

// reachesAny reports whether one of the addresses accepts or refuses a connection.
func reachesAny(addresses []string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	var reached atomic.Bool
	var dials sync.WaitGroup
	for i := 0; i < len(addresses) && ctx.Err() == nil; i++ {
		dials.Go(func() {
			c, err := new(net.Dialer).DialContext(ctx, "tcp", addresses[i])
			if err == nil {
				_ = c.Close()
			}
			if err == nil || errors.Is(err, syscall.ECONNREFUSED) {
				reached.Store(true)
				cancel()
			}
		})
		select {
		case <-ctx.Done():
		case <-time.After(probeStagger):
		}
	}
	dials.Wait()
	return reached.Load()
}

// replicaAddresses returns the address of each replica of any route once, in no fixed order.
func (t *Table) replicaAddresses() (addresses []string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	seen := map[string]bool{}
	for _, p := range t.projects {
		for key := range p.upstreams {
			if !seen[key.address] {
				seen[key.address] = true
				addresses = append(addresses, key.address)
			}
		}
	}
	return addresses
}
