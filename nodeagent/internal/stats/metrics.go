package stats

import (
	"context"
	"sync"
	"time"

	"github.com/tugctl/tug/internal/metrics"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/meter"
)

const scrapePatience = 2 * time.Second

// readingMetrics are those that a container and the machine both have.
type readingMetrics struct {
	cpu, cpuLimit, memory, memoryLimit, received, sent, read, written metrics.Metric
}

func newReadingMetrics(prefix string, labels ...string) readingMetrics {
	return readingMetrics{
		cpu:         metrics.Counter(prefix+"cpu_seconds_total", "The CPU time used.", labels...),
		cpuLimit:    metrics.Gauge(prefix+"cpu_limit_cores", "The most cores that can be used.", labels...),
		memory:      metrics.Gauge(prefix+"memory_bytes", "The memory in use, without reclaimable cache.", labels...),
		memoryLimit: metrics.Gauge(prefix+"memory_limit_bytes", "The most memory that can be used.", labels...),
		received:    metrics.Counter(prefix+"network_received_bytes_total", "The bytes from the network.", labels...),
		sent:        metrics.Counter(prefix+"network_sent_bytes_total", "The bytes to the network.", labels...),
		read:        metrics.Counter(prefix+"disk_read_bytes_total", "The bytes read from block devices.", labels...),
		written:     metrics.Counter(prefix+"disk_written_bytes_total", "The bytes written to block devices.", labels...),
	}
}

func (m readingMetrics) add(s metrics.Scrape, r meter.Reading, cores float64, ownNetwork bool, labels ...string) {
	s.Add(m.cpu, r.CPU.Seconds(), labels...)
	s.Add(m.memory, float64(r.Memory), labels...)
	s.Add(m.read, float64(r.Read), labels...)
	s.Add(m.written, float64(r.Written), labels...)
	if cores > 0 {
		s.Add(m.cpuLimit, cores, labels...)
	}
	if r.MemoryLimit > 0 {
		s.Add(m.memoryLimit, float64(r.MemoryLimit), labels...)
	}
	if ownNetwork {
		s.Add(m.received, float64(r.Received), labels...)
		s.Add(m.sent, float64(r.Sent), labels...)
	}
}

type allMetrics struct {
	container, node                        readingMetrics
	volumeSize, volumeMeasured             metrics.Metric
	diskSize, diskFree, inodes, freeInodes metrics.Metric
}

var describe = sync.OnceValue(func() allMetrics {
	return allMetrics{
		container:      newReadingMetrics("tug_container_", "project", "service", "replica", "id"),
		node:           newReadingMetrics("tug_node_"),
		volumeSize:     metrics.Gauge("tug_volume_size_bytes", "What a volume takes on the disk.", "project", "volume"),
		volumeMeasured: metrics.Gauge("tug_volume_measured_timestamp_seconds", "When it was measured.", "project", "volume"),
		diskSize:       metrics.Gauge("tug_node_filesystem_size_bytes", "The size of a file system.", "path"),
		diskFree:       metrics.Gauge("tug_node_filesystem_free_bytes", "The space left on it.", "path"),
		inodes:         metrics.Gauge("tug_node_filesystem_inodes", "The files that it can hold.", "path"),
		freeInodes:     metrics.Gauge("tug_node_filesystem_free_inodes", "How many more it can hold.", "path"),
	}
})

// Measure adds the figures to a scrape.
func (c *Collector) Measure(s metrics.Scrape) {
	m, now := describe(), c.sampler.sample(context.Background(), scrapePatience)
	for r, reading := range now.runs {
		// During a release, two containers are the same replica.
		m.container.add(s, reading, r.CPUs, !r.SharesNetwork,
			r.Project, r.Key.Service, model.ReplicaName(r.Key.Service, r.Key.Slot), r.ID[:min(len(r.ID), 12)])
	}
	if !now.machine.At.IsZero() {
		m.node.add(s, now.machine, float64(now.cores), true)
	}
	for _, v := range c.sizes.get(plannedPlaces(c.plans()), unwatchedAge) {
		if v.MeasuredAt != nil {
			s.Add(m.volumeSize, float64(v.Size), v.Project, v.Name)
			s.Add(m.volumeMeasured, float64(v.MeasuredAt.Seconds), v.Project, v.Name)
		}
	}
	for _, d := range c.disks() {
		s.Add(m.diskSize, float64(d.Size), d.Path)
		s.Add(m.diskFree, float64(d.Free), d.Path)
		s.Add(m.inodes, float64(d.Inodes), d.Path)
		s.Add(m.freeInodes, float64(d.FreeInodes), d.Path)
	}
}
