// Package figures prints what benchmarks measure, and fails those that miss a target.
//
// It writes to the standard output, since a benchmark's log is cut after ten lines.
package figures

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

// A Series is one subject's figures, in the order of the rounds.
type Series struct {
	Name string
	// Unit is such as "s", "MB" or "requests/s".
	Unit   string
	Values []float64
}

// Times returns a series in seconds.
func Times(name string, times ...time.Duration) *Series {
	s := &Series{Name: name, Unit: "s"}
	for _, took := range times {
		s.AddTime(took)
	}
	return s
}

// Add records a round.
func (s *Series) Add(value float64) { s.Values = append(s.Values, value) }

// AddTime records a round of a series in seconds.
func (s *Series) AddTime(took time.Duration) { s.Add(took.Seconds()) }

// Median is a figure that was measured: of an even number, the upper of the middle two.
func (s *Series) Median() float64 { return slices.Sorted(slices.Values(s.Values))[len(s.Values)/2] }

// Print shows each series' median and rounds under a title.
func Print(b *testing.B, title string, all ...*Series) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n\tMedian\tRounds\n", title)
	for _, s := range all {
		var each []string
		for _, value := range s.Values {
			each = append(each, number(value))
		}
		fmt.Fprintf(table, "%s\t%s %s\t%s\n", s.Name, number(s.Median()), s.Unit, strings.Join(each, ", "))
	}
	if err := table.Flush(); err != nil {
		b.Fatal(err)
	}
}

// Ratio prints the ratio of two medians that has no target.
func Ratio(s, base *Series) {
	fmt.Println(ratioText(s, base))
}

// AtMost prints the ratio of two medians, and fails if it is above the target.
func AtMost(b *testing.B, s, base *Series, target float64) {
	b.Helper()
	judge(b, s.Median() <= target*base.Median(), fmt.Sprintf("%s; target: at most %g x", ratioText(s, base), target))
}

// AtLeast prints the ratio of two medians, and fails if it is below the target.
func AtLeast(b *testing.B, s, base *Series, target float64) {
	b.Helper()
	judge(b, s.Median() >= target*base.Median(), fmt.Sprintf("%s; target: at least %g x", ratioText(s, base), target))
}

// Within prints a median, and fails if it is above a limit in the series' unit.
func Within(b *testing.B, s *Series, limit float64) {
	b.Helper()
	judge(b, s.Median() <= limit, fmt.Sprintf("%s: %s %s; target: at most %g %[3]s", s.Name, number(s.Median()), s.Unit, limit))
}

func ratioText(s, base *Series) string {
	return fmt.Sprintf("%s against %s: %.2f x", s.Name, base.Name, s.Median()/base.Median())
}

func judge(b *testing.B, met bool, finding string) {
	b.Helper()
	if met {
		fmt.Println(finding + "; met")
		return
	}
	fmt.Println(finding + "; MISSED")
	b.Error(finding)
}

// number keeps three digits, or all that stand before the point.
func number(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
