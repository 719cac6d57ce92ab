package stats

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/usage"
)

const (
	// historyLimit is how long a node has to send its history.
	historyLimit = 5 * time.Second
	// maxMinutes bounds the memory of a query, to about 100 MB: it is a day of 1,500 series.
	maxMinutes = 1500 * 1440
	// maxPoints bounds the answer.
	maxPoints = 30_000
)

// A kind is what a series is about.
type kind int

const (
	ofService kind = iota
	ofRoute
	ofNode
)

type subject struct {
	kind                               kind
	project, service, host, path, node string
}

// A minute is the sum of what the nodes have recorded of a subject. There are very many, so it is no message.
type minute struct {
	recorded                           bool
	cpu, received, sent, read, written float32
	memory, requests, errors           uint64
}

// A table adds up the nodes' minutes. Only then can it tell a peak, since replicas move and peak at different times.
type table struct {
	start time.Time
	width int
	rows  map[subject][]minute
	// overflown means that some subjects did not fit.
	overflown bool
}

// History returns what was in use for a span up to now, in at most so many points, or with zero one a minute.
func (q Query) History(ctx context.Context, span time.Duration, points int) (*tugv1.GetStatsHistoryResponse, error) {
	if span < time.Minute || span > usage.Kept {
		return nil, errdefs.Invalid.Errorf("nodes keep a day of history, by the minute; ask for between 1m and 24h")
	}
	end := time.Now().Truncate(time.Minute)
	t := &table{start: end.Add(-span.Truncate(time.Minute)), width: int(span / time.Minute), rows: map[subject][]minute{}}
	gaps := q.ask(ctx, historyLimit, timestamppb.New(t.start), func(node string, part *tugv1.SendStatsRequest) {
		for _, m := range part.Minutes {
			t.add(node, m, q.wants)
		}
	})
	if t.overflown {
		return nil, errdefs.Refused.Errorf("that is the history of more than %d services, routes and nodes; "+
			"name a project or some services, or ask for a shorter time", len(t.rows))
	}
	points = min(cmp.Or(points, t.width), max(maxPoints/max(len(t.rows), 1), 1))
	history := t.summarise((t.width + points - 1) / points)
	history.End, history.Gaps = timestamppb.New(end), gaps
	return history, nil
}

func (t *table) add(node string, m *tugv1.StatsMinute, wants func(service string) bool) {
	// A minute's time is its end.
	column := int(m.Time.AsTime().Sub(t.start)/time.Minute) - 1
	if column < 0 || column >= t.width {
		return
	}
	if m.Node != nil {
		t.cell(subject{kind: ofNode, node: node}, column).addUsage(m.Node)
		return
	}
	for service, used := range m.Services {
		if wants(service) {
			t.cell(subject{kind: ofService, project: m.Project, service: service}, column).addUsage(used)
		}
	}
	for _, r := range m.Routes {
		if wants(r.Service) {
			cell := t.cell(subject{kind: ofRoute, project: m.Project, service: r.Service, host: r.Host, path: r.Path}, column)
			cell.requests, cell.errors = cell.requests+r.Requests, cell.errors+r.Errors
		}
	}
}

func (t *table) cell(s subject, column int) *minute {
	if t.rows[s] == nil {
		// A short span counts as an hour, which bounds the number of series too.
		if (len(t.rows)+1)*max(t.width, 60) > maxMinutes {
			t.overflown = true
			return &minute{}
		}
		t.rows[s] = make([]minute, t.width)
	}
	t.rows[s][column].recorded = true
	return &t.rows[s][column]
}

func (m *minute) addUsage(u *tugv1.Usage) {
	m.cpu, m.memory = m.cpu+u.GetCpu(), m.memory+u.GetMemory()
	m.received, m.sent = m.received+u.GetReceived(), m.sent+u.GetSent()
	m.read, m.written = m.read+u.GetRead(), m.written+u.GetWritten()
}

// summarise gives each series a point for every step minutes.
func (t *table) summarise(step int) *tugv1.GetStatsHistoryResponse {
	history := &tugv1.GetStatsHistoryResponse{
		Start: timestamppb.New(t.start), Step: durationpb.New(time.Duration(step) * time.Minute),
	}
	lists := [...]*[]*tugv1.StatsSeries{ofService: &history.Services, ofRoute: &history.Routes, ofNode: &history.Nodes}
	for _, s := range slices.SortedFunc(maps.Keys(t.rows), compareSubjects) {
		row := t.rows[s]
		series := &tugv1.StatsSeries{
			Project: s.project, Service: s.service, Host: s.host, Path: s.path, Node: s.node, Overall: pointOf(s.kind, t.start, row),
		}
		for first := 0; first < len(row); first += step {
			at := t.start.Add(time.Duration(first) * time.Minute)
			if point := pointOf(s.kind, at, row[first:min(first+step, len(row))]); point != nil {
				series.Points = append(series.Points, point)
			}
		}
		*lists[s.kind] = append(*lists[s.kind], series)
	}
	return history
}

func compareSubjects(a, b subject) int {
	return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.project, b.project),
		cmp.Compare(a.host, b.host), cmp.Compare(a.path, b.path), cmp.Compare(a.service, b.service))
}

// pointOf returns nil if none of the minutes was recorded.
func pointOf(k kind, at time.Time, minutes []minute) *tugv1.StatsPoint {
	point, mean, peak, count := &tugv1.StatsPoint{Time: timestamppb.New(at)}, &tugv1.Usage{}, &tugv1.Usage{}, 0
	for _, m := range minutes {
		if !m.recorded {
			continue
		}
		count++
		point.Requests, point.Errors = point.Requests+m.requests, point.Errors+m.errors
		usage.Add(mean, &tugv1.Usage{
			Cpu: m.cpu, Memory: m.memory, Received: m.received, Sent: m.sent, Read: m.read, Written: m.written,
		})
		peak.Cpu, peak.Memory = max(peak.Cpu, m.cpu), max(peak.Memory, m.memory)
		peak.Received, peak.Sent = max(peak.Received, m.received), max(peak.Sent, m.sent)
		peak.Read, peak.Written = max(peak.Read, m.read), max(peak.Written, m.written)
	}
	if count == 0 {
		return nil
	}
	if k != ofRoute {
		mean.Memory /= uint64(count)
		for _, rate := range []*float32{&mean.Cpu, &mean.Received, &mean.Sent, &mean.Read, &mean.Written} {
			*rate /= float32(count)
		}
		point.Mean, point.Peak = mean, peak
	}
	return point
}
