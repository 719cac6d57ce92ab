// Package meter reads the kernel's counters for a container and for the whole machine.
//
// It reads the same files as Docker does for `docker stats`. Asking Docker would wake the daemon, containerd and a
// shim for each container, and before Docker 25 wait for the daemon's own round of one second.
package meter

import (
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A Reading is the counters of something at one moment.
type Reading struct {
	At time.Time
	// CPU is the time for which it has run.
	CPU time.Duration
	// Memory is in use now, and MemoryLimit is the most that can be, or zero.
	Memory, MemoryLimit uint64
	// The rest count bytes.
	Received, Sent, Read, Written uint64
}

// Since returns what was used between an earlier reading and this one. A counter that has fallen shows no use, since
// it may have lost only a part, such as one of two network devices.
func (r Reading) Since(before Reading) *tugv1.Usage {
	seconds := r.At.Sub(before.At).Seconds()
	rate := func(now, was uint64) float32 {
		if now < was || seconds <= 0 {
			return 0
		}
		return float32(float64(now-was) / seconds)
	}
	return &tugv1.Usage{
		Cpu: rate(uint64(r.CPU), uint64(before.CPU)) / float32(time.Second), Memory: r.Memory,
		Received: rate(r.Received, before.Received), Sent: rate(r.Sent, before.Sent),
		Read: rate(r.Read, before.Read), Written: rate(r.Written, before.Written),
	}
}
