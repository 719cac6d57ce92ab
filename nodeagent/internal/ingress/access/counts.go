package access

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/child"
)

// latencyBounds are the upper ends of the histogram's buckets. An agent reads the counts of an ingress of another
// release by them, so they must not change.
var latencyBounds = [...]time.Duration{
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// askLimit is how long the counts may take to pass from the ingress to the agent.
const askLimit = 2 * time.Second

// counts are those of one route, as RouteCounts describes them.
type counts struct {
	requests  [5]atomic.Uint64
	errors    atomic.Uint64
	latencies [len(latencyBounds) + 1]atomic.Uint64
	// latencySum is in microseconds, since a busy route's would overflow in nanoseconds.
	latencySum atomic.Int64
}

func (c *counts) began(latency time.Duration) {
	bucket, _ := slices.BinarySearch(latencyBounds[:], latency)
	c.latencies[bucket].Add(1)
	c.latencySum.Add(latency.Microseconds())
}

func (c *counts) ended(status int, failed bool) {
	c.requests[min(status/100, len(c.requests))-1].Add(1)
	if failed {
		c.errors.Add(1)
	}
}

func load(counters []atomic.Uint64) []uint64 {
	values := make([]uint64, len(counters))
	for i := range counters {
		values[i] = counters[i].Load()
	}
	return values
}

func (r *Recorder) counts() *tugv1.IngressCounts {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := &tugv1.IngressCounts{}
	for name, p := range r.projects {
		losses := p.log.Losses()
		project := &tugv1.ProjectCounts{Project: name, Dropped: losses.Total, Unnoted: losses.Unnoted}
		if losses.Err != nil {
			project.Problem = losses.Err.Error()
		}
		for key, route := range p.routes {
			c, sum := route.counts, route.counts.latencySum.Load()
			project.Routes = append(project.Routes, &tugv1.RouteCounts{
				Host: key.host, Path: key.path, Service: route.service,
				Requests: load(c.requests[:]), Errors: c.errors.Load(), Latencies: load(c.latencies[:]),
				LatencySum: &durationpb.Duration{Seconds: sum / 1e6, Nanos: int32(sum % 1e6 * 1e3)},
			})
		}
		all.Projects = append(all.Projects, project)
	}
	return all
}

// countsFolder has the socket on which the ingress gives its counts to whoever connects.
func countsFolder(dir string) child.Folder { return child.Folder{Dir: storeIn(dir).Dir} }

// ServeCounts answers the agent until ctx ends. It takes over from an earlier process, so call it once this one serves.
func (r *Recorder) ServeCounts(ctx context.Context) {
	// A full disk has no room for the socket, and must not keep the ingress down.
	for backoff := (wait.Backoff{First: 50 * time.Millisecond, Max: time.Minute}); ; {
		f := countsFolder(r.dir)
		if f.Make() == nil {
			if listener, err := f.Listen(); err == nil {
				r.answer(ctx, listener)
				return
			}
		}
		if !wait.Sleep(ctx, backoff.Next()) {
			return
		}
	}
}

func (r *Recorder) answer(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			// Clients may have used up the file descriptors for a moment.
			wait.Sleep(ctx, 50*time.Millisecond)
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(askLimit))
		_, _ = protodelim.MarshalTo(conn, r.counts()) // The agent reports an answer that does not come.
		_ = conn.Close()
	}
}
