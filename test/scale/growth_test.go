package scale

import (
	"fmt"
	"testing"
	"time"

	"github.com/tugctl/tug/test/internal/figures"
)

const (
	// rounds is odd, so that a median is the middle figure.
	rounds  = 3
	idleFor = 2 * time.Second
)

// growth is the figures of one size of cluster.
type growth struct {
	nodes                                 int
	joined, acknowledged, cpu, peak, idle *figures.Series
}

func newGrowth(nodes int) *growth {
	series := func(what, unit string) *figures.Series {
		return &figures.Series{Name: fmt.Sprintf("%d nodes: %s", nodes, what), Unit: unit}
	}
	return &growth{
		nodes: nodes, joined: series("all have joined", "s"), acknowledged: series("all plans are acknowledged", "s"),
		cpu: series("the controller's CPU for that", "s"), peak: series("the controller's peak memory", "MB"),
		idle: series("the controller's CPU at rest", "% of a core"),
	}
}

func (g *growth) round(b *testing.B) {
	c := start(b, 1)
	defer c.stop()
	began, ctl := time.Now(), c.controllers[0]
	c.join(g.nodes)
	g.joined.AddTime(c.total().syncedAt.Sub(began))
	cpu := ctl.cpu()
	g.acknowledged.AddTime(c.fill())
	g.cpu.Add(ctl.cpu() - cpu)
	g.peak.Add(ctl.peakMemory())
	cpu = ctl.cpu()
	time.Sleep(idleFor)
	g.idle.Add(100 * (ctl.cpu() - cpu) / idleFor.Seconds())
	c.checkSteady()
}

// BenchmarkGrowth fills an empty cluster with ten replicas a node, by deploying all its projects at once.
func BenchmarkGrowth(b *testing.B) {
	small, large := newGrowth(100), newGrowth(*nodeCount)
	for range rounds {
		small.round(b)
		large.round(b)
	}
	figures.Print(b, "An empty cluster is filled with ten replicas a node",
		small.joined, large.joined, small.acknowledged, large.acknowledged, small.cpu, large.cpu, small.peak, large.peak, small.idle, large.idle)
	figures.Ratio(large.joined, small.joined)
	figures.AtMost(b, large.acknowledged, small.acknowledged, 12)
	figures.AtMost(b, large.peak, small.peak, 12)
	figures.Within(b, large.peak, 1000)
}
