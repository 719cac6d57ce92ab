package stats

import (
	"context"
	"encoding/base64"
	"log/slog"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/usage"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/journal"
)

const (
	// shortestMinute is the least that a record covers, as after a start.
	shortestMinute = 10 * time.Second
	// historyPatience keeps a record within the half minute that is rounded to its time.
	historyPatience = 10 * time.Second
	// batchBytes is about the most that a message holds.
	batchBytes = 256 << 10
	// machineLog is no project's, since it has no "@".
	machineLog = "node"
)

func storeIn(dir string) journal.Store {
	return journal.Store{Dir: dir, MaxBytes: 64 << 20, MaxAge: usage.Kept}
}

// history has a log for each project and one for the machine. Each line is a StatsMinute, in base64.
type history struct {
	store    journal.Store
	sample   func(ctx context.Context, patience time.Duration) *sample
	plans    func() []*tugv1.NodePlan
	requests func() (*tugv1.IngressCounts, error)
	log      *slog.Logger
}

// run records at each whole minute, as every node does, so that their records add up. It then calls also.
func (h *history) run(ctx context.Context, also func()) {
	writer := journal.NewWriter(h.store)
	defer writer.Close()
	traffic := &traffic{ask: h.requests}
	traffic.gained()
	before, failing := h.sample(ctx, historyPatience), false
	for wait.Sleep(ctx, time.Until(time.Now().Add(shortestMinute).Truncate(time.Minute).Add(time.Minute))) {
		now := h.sample(ctx, historyPatience)
		for name, minute := range h.minutes(before, now, traffic.gained()) {
			data, _ := proto.Marshal(minute) // Its strings have come through protobuf or JSON, so they are valid.
			writer.Open(name).Add(base64.RawStdEncoding.AppendEncode(nil, data))
		}
		err := writer.Open(machineLog).Losses().Err
		if err != nil && !failing {
			h.log.Warn("cannot write the history of stats", "error", err)
		}
		before, failing = now, err != nil
		also()
	}
}

// minutes returns what to add to each log.
func (h *history) minutes(before, now *sample, routes map[string][]*tugv1.RouteTraffic) map[string]*tugv1.StatsMinute {
	services := map[string]map[string]*tugv1.Usage{}
	for _, r := range now.replicasSince(before) {
		if services[r.Project] == nil {
			services[r.Project] = map[string]*tugv1.Usage{}
		}
		if sums := services[r.Project]; sums[r.Service] == nil {
			sums[r.Service] = r.Usage
		} else {
			usage.Add(sums[r.Service], r.Usage)
		}
	}
	minutes := map[string]*tugv1.StatsMinute{}
	for _, plan := range h.plans() {
		if name := plan.GetProject(); len(services[name])+len(routes[name]) > 0 {
			minutes[journal.ProjectLog(name, plan.GetProjectId())] = &tugv1.StatsMinute{Services: services[name], Routes: routes[name]}
		}
	}
	if used := now.machineSince(before); used != nil {
		minutes[machineLog] = &tugv1.StatsMinute{Node: used}
	}
	return minutes
}

// send holds only a segment and a message in memory.
func (h *history) send(order *tugv1.StatsOrder, send func(*tugv1.SendStatsRequest) error) error {
	projects := map[string]string{}
	for _, p := range order.GetProjects() {
		projects[journal.ProjectLog(p.GetName(), p.GetId())] = p.GetName()
	}
	if order.GetNode() {
		projects[machineLog] = ""
	}
	part, bytes := &tugv1.SendStatsRequest{}, 0
	for name, project := range projects {
		err := h.read(name, order.GetSince().AsTime(), func(minute *tugv1.StatsMinute) error {
			minute.Project, part.Minutes = project, append(part.Minutes, minute)
			if bytes += proto.Size(minute); bytes < batchBytes {
				return nil
			}
			full := part
			part, bytes = &tugv1.SendStatsRequest{}, 0
			return send(full)
		})
		if err != nil {
			// If it is the stream that has failed, this fails too.
			part.Problem = engine.Excerpt("its history cannot be read: " + err.Error())
			break
		}
	}
	return send(part)
}

// read skips damaged lines, and the minutes that a clock which was set back has recorded again.
func (h *history) read(name string, since time.Time, handle func(*tugv1.StatsMinute) error) error {
	seen := map[int64]bool{}
	return h.store.NewReader(name, since, func([]byte) bool { return true }).Read(func(line journal.Line) error {
		at, minute := line.Time.Round(time.Minute), &tugv1.StatsMinute{}
		data, err := base64.RawStdEncoding.AppendDecode(nil, line.Text)
		if whole := err == nil && proto.Unmarshal(data, minute) == nil; line.Kind == journal.Text && whole && !seen[at.Unix()] {
			seen[at.Unix()], minute.Time = true, timestamppb.New(at)
			return handle(minute)
		}
		return nil
	})
}
