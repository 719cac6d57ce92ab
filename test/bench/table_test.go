package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

// rounds is odd, so that a median is a time that was measured.
const rounds = 3

// A series is one orchestrator's times, in the order of the rounds.
type series struct {
	name  string
	times []time.Duration
}

func (s series) median() time.Duration { return slices.Sorted(slices.Values(s.times))[len(s.times)/2] }

// compare prints a table, and fails if Tug's median is more than target times the rival's.
func compare(b *testing.B, title string, tug, rival series, target float64) {
	b.Helper()
	ratio := tug.median().Seconds() / rival.median().Seconds()
	// Not b.Log, which is cut after ten lines.
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n\tMedian\tRounds\n", title)
	for _, s := range []series{tug, rival} {
		var each []string
		for _, took := range s.times {
			each = append(each, fmt.Sprintf("%.2f", took.Seconds()))
		}
		fmt.Fprintf(table, "%s\t%.2f s\t%s\n", s.name, s.median().Seconds(), strings.Join(each, ", "))
	}
	fmt.Fprintf(table, "Ratio\t%.2f\ttarget: at most %.2f\n\n", ratio, target)
	if err := table.Flush(); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratio, "ratio")
	if ratio > target {
		b.Errorf("%s takes %.2f of the time of %s, want at most %.2f", tug.name, ratio, rival.name, target)
	}
}
