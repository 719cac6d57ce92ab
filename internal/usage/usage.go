// Package usage has what nodes and controllers must agree on about the figures of `tugctl stats`.
package usage

import (
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Kept is how long a node keeps its history.
const Kept = 24 * time.Hour

// Add adds more to sum.
func Add(sum, more *tugv1.Usage) {
	sum.Cpu += more.GetCpu()
	sum.Memory += more.GetMemory()
	sum.Received += more.GetReceived()
	sum.Sent += more.GetSent()
	sum.Read += more.GetRead()
	sum.Written += more.GetWritten()
}
