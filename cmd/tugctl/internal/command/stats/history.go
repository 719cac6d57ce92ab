package stats

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

// chartWidth gives a day a mark for each hour.
const chartWidth = 24

func printHistory(out *terminal.Printer, h *tugv1.GetStatsHistoryResponse, project string) {
	if len(h.GetServices())+len(h.GetRoutes())+len(h.GetNodes()) == 0 {
		out.Linef("No history yet. Nodes add to it once a minute.")
		return
	}
	out.Linef("From %s to %s, in steps of %s.", describe.LocalTime(h.GetStart()), describe.LocalTime(h.GetEnd()),
		english.Plural(int(h.GetStep().AsDuration()/time.Minute), "minute"))
	out.Linef("")
	service := func(s *tugv1.StatsSeries) string { return qualified(s.GetProject(), s.GetService(), project) }
	printTables(out, usageHistory(h, "SERVICE", h.GetServices(), service), routeHistory(h, service),
		usageHistory(h, "NODE", h.GetNodes(), (*tugv1.StatsSeries).GetNode))
}

// A figure is one of the numbers of a Usage.
type figure struct {
	name  string
	value func(*tugv1.Usage) float32
	words func(float32) string
}

var figures = []figure{
	{"CPU", (*tugv1.Usage).GetCpu, describe.CPU},
	{"memory", func(u *tugv1.Usage) float32 { return float32(u.GetMemory()) }, func(n float32) string { return describe.Memory(uint64(n)) }},
	{"net in", (*tugv1.Usage).GetReceived, describe.Rate},
	{"net out", (*tugv1.Usage).GetSent, describe.Rate},
	{"read", (*tugv1.Usage).GetRead, describe.Rate},
	{"write", (*tugv1.Usage).GetWritten, describe.Rate},
}

// usageHistory has a row for each figure that was ever above zero.
func usageHistory(
	h *tugv1.GetStatsHistoryResponse, heading string, list []*tugv1.StatsSeries, name func(*tugv1.StatsSeries) string,
) [][]string {
	rows := [][]string{{heading, "FIGURE", "MEAN", "PEAK", "PEAKS"}}
	for _, s := range list {
		for _, f := range figures {
			if peak := f.value(s.GetOverall().GetPeak()); peak > 0 {
				marks := chart(h, s, func(p *tugv1.StatsPoint) float32 { return f.value(p.GetPeak()) })
				rows = append(rows, []string{name(s), f.name, f.words(f.value(s.GetOverall().GetMean())), f.words(peak), marks})
			}
		}
	}
	return rows
}

func routeHistory(h *tugv1.GetStatsHistoryResponse, service func(*tugv1.StatsSeries) string) [][]string {
	rows := [][]string{{"ROUTE", "SERVICE", "FIGURE", "TOTAL", "COUNTS"}}
	for _, s := range h.GetRoutes() {
		add := func(figure string, count func(*tugv1.StatsPoint) uint64) {
			if total := count(s.GetOverall()); total > 0 {
				marks := chart(h, s, func(p *tugv1.StatsPoint) float32 { return float32(count(p)) })
				rows = append(rows, []string{s.GetHost() + cmp.Or(s.GetPath(), " (no route)"), service(s), figure, fmt.Sprint(total), marks})
			}
		}
		add("requests", (*tugv1.StatsPoint).GetRequests)
		add("errors", (*tugv1.StatsPoint).GetErrors)
	}
	return rows
}

// chart draws a series from zero to its highest value, with a dot where nothing was recorded.
func chart(h *tugv1.GetStatsHistoryResponse, s *tugv1.StatsSeries, value func(*tugv1.StatsPoint) float32) string {
	start, step := h.GetStart().AsTime(), max(h.GetStep().AsDuration(), time.Minute)
	width := int((h.GetEnd().AsTime().Sub(start) + step - 1) / step)
	marks, bars := slices.Repeat([]rune{'·'}, min(max(width, 0), chartWidth)), []rune("▁▂▃▄▅▆▇█")
	var top float32
	for _, p := range s.GetPoints() {
		top = max(top, value(p))
	}
	for _, p := range s.GetPoints() {
		if i := int(p.GetTime().AsTime().Sub(start) / step); i >= 0 && i < len(marks) {
			marks[i] = bars[0]
			// Only zero has the lowest bar, so that one error shows beside a thousand.
			if height := float64(value(p) / top); height > 0 {
				marks[i] = bars[int(math.Ceil(height*float64(len(bars)-1)))]
			}
		}
	}
	return string(marks)
}
