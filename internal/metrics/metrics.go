// Package metrics turns what a daemon knows at the moment of a scrape into Prometheus samples.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tugctl/tug/internal/disk"
)

// Collector is called for each scrape, so that no series outlives the thing that it is about.
type Collector func(Scrape)

// Describe names no metric, which makes the collector one that the registry checks at each scrape.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect calls c.
func (c Collector) Collect(samples chan<- prometheus.Metric) { c(samples) }

// Scrape takes the samples of one scrape.
type Scrape chan<- prometheus.Metric

// Metric is a name and its labels' names.
type Metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// Gauge returns a metric that goes up and down.
func Gauge(name, help string, labels ...string) Metric {
	return Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

// Counter returns a metric that only goes up, until it starts again from zero.
func Counter(name, help string, labels ...string) Metric {
	return Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// Add adds a sample.
func (s Scrape) Add(m Metric, value float64, labels ...string) {
	sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...)
	if err != nil {
		sample = prometheus.NewInvalidMetric(m.desc, err)
	}
	s <- sample
}

// Histogram returns a metric for Scrape.Buckets.
func Histogram(name, help string, labels ...string) Metric {
	return Metric{desc: prometheus.NewDesc(name, help, labels, nil)}
}

// Buckets adds a histogram. upTo has, for each bound, how many of the count values were at most that.
func (s Scrape) Buckets(m Metric, upTo map[float64]uint64, count uint64, sum float64, labels ...string) {
	sample, err := prometheus.NewConstHistogram(m.desc, count, sum, upTo, labels...)
	if err != nil {
		sample = prometheus.NewInvalidMetric(m.desc, err)
	}
	s <- sample
}

// Flag adds a sample of 1 or 0.
func (s Scrape) Flag(m Metric, set bool) {
	if set {
		s.Add(m, 1)
	} else {
		s.Add(m, 0)
	}
}

var (
	diskSize = Gauge("tug_disk_size_bytes", "The size of the file system with a data folder.", "part")
	diskFree = Gauge("tug_disk_free_bytes", "The space left on the file system with a data folder.", "part")
)

// Disk adds the free space for a part's data folder, if it can be measured.
func (s Scrape) Disk(part, folder string) {
	if d := disk.Measure(folder); d.Problem == "" {
		s.Add(diskSize, float64(d.Size), part)
		s.Add(diskFree, float64(d.Free), part)
	}
}
