// Package stats measures what a node and its projects use: now, when asked or scraped, and once a minute for the history.
package stats

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// Config is what a Collector works with.
type Config struct {
	// Dir holds the history.
	Dir        string
	Containers *engine.Containers
	Volumes    *engine.Volumes
	// Directory returns where a project's persistent directory is.
	Directory func(project, path string) (string, error)
	// Plans returns those that the node follows.
	Plans func() []*tugv1.NodePlan
	// Folders returns those that the agent and Docker fill.
	Folders func() []string
	// Requests asks the ingress for its counts. It is nil on a node without one.
	Requests func() (*tugv1.IngressCounts, error)
	Log      *slog.Logger
}

// A Collector is safe for concurrent use.
type Collector struct {
	plans   func() []*tugv1.NodePlan
	folders func() []string
	sampler *sampler
	live    *live
	sizes   *sizes
	history *history
}

// New returns a collector, which keeps no history and measures no volume until it runs.
func New(cfg Config) *Collector {
	sampler := newSampler(cfg.Containers)
	return &Collector{
		plans: cfg.Plans, folders: cfg.Folders, sampler: sampler, live: &live{sample: sampler.sample},
		sizes:   newSizes(locator{cfg.Volumes, cfg.Directory}.measure),
		history: &history{store: storeIn(cfg.Dir), sample: sampler.sample, plans: cfg.Plans, requests: cfg.Requests, log: cfg.Log},
	}
}

// Run works until ctx ends.
func (c *Collector) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.sizes.run(ctx) })
	c.history.run(ctx, func() { c.sizes.get(plannedPlaces(c.plans()), unwatchedAge) })
}

// Send answers an order, all but the first message. It fails only if send does.
func (c *Collector) Send(ctx context.Context, order *tugv1.StatsOrder, send func(*tugv1.SendStatsRequest) error) error {
	if order.GetSince() != nil {
		return c.history.send(order, send)
	}
	places := orderedPlaces(order)
	// Small volumes are measured by the time that the containers are.
	c.sizes.get(places, watchedAge)
	before, now := c.live.interval(ctx)
	answer := &tugv1.SendStatsRequest{Volumes: c.sizes.get(places, watchedAge)}
	if problem := cmp.Or(now.problem, before.problem); problem != nil {
		answer.Problem = engine.Excerpt(problem.Error())
	}
	answer.Replicas = slices.DeleteFunc(now.replicasSince(before), func(r *tugv1.ReplicaStats) bool {
		return !slices.ContainsFunc(order.GetProjects(), func(p *tugv1.StatsProject) bool { return p.GetName() == r.Project })
	})
	if used := now.machineSince(before); order.GetNode() && used != nil {
		answer.Node = &tugv1.NodeStats{
			Usage: used, Limits: &tugv1.UsageLimits{Cpu: float32(now.cores), Memory: now.machine.MemoryLimit}, Disks: c.disks(),
		}
	}
	return send(answer)
}

func (c *Collector) disks() (disks []*tugv1.Disk) {
	for _, folder := range disk.Distinct(c.folders()) {
		if d := disk.Measure(folder); d.Problem == "" {
			disks = append(disks, d)
		}
	}
	return disks
}
