package describe

import (
	"cmp"
	"fmt"

	"google.golang.org/grpc/codes"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// accessTime has a fixed width, so that lines align and sort.
const accessTime = "2006-01-02T15:04:05.000Z07:00"

// AccessEntry describes a request in ten words, which a script can split, and then says how it ended if the status does not.
func AccessEntry(e *tugv1.AccessEntry) string {
	line := fmt.Sprintf("%s %s %s %s %s %s %d %.1fms %dB %s",
		e.GetTime().AsTime().Format(accessTime), e.GetNode(), cmp.Or(e.GetClient(), "-"), e.GetMethod(), e.GetHost(),
		e.GetPath(), e.GetStatus(), e.GetDuration().AsDuration().Seconds()*1000, e.GetBytes(), cmp.Or(e.GetReplica(), "-"))
	if e.GrpcStatus != nil {
		line += " grpc=" + codes.Code(e.GetGrpcStatus()).String()
	}
	if e.GetAborted() {
		line += " aborted"
	}
	return line
}

// AccessGap says which of a node's entries are missing, and why, in a line for each cause.
func AccessGap(gap *tugv1.AccessGap) (lines []string) {
	if gap.GetDropped() > 0 {
		lines = append(lines, fmt.Sprintf("%s left %d of its requests out of the log: %s",
			gap.GetNode(), gap.GetDropped(), cmp.Or(gap.GetDiskProblem(), "its disk was slow or full")))
	}
	if gap.GetOutrun() {
		lines = append(lines, gap.GetNode()+" removed some entries before they were read, since its log is full")
	}
	if gap.GetProblem() != "" {
		lines = append(lines, fmt.Sprintf("Cannot read the access log on %s: %s", gap.GetNode(), gap.GetProblem()))
	}
	return lines
}
