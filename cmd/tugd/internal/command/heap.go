package command

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	heapCheckEvery = 5 * time.Second
	// A process is at rest if it allocates less than restingBytes between two checks.
	restingBytes = 1 << 20
	// leastGarbage is the least that is worth a collection.
	leastGarbage = 2 << 20
)

// trimAtRest gives memory back to the system whenever some work has ended, such as the start, a release or a backup.
// Go would keep as much again as is in use, in each of tugd's processes. It never returns.
func trimAtRest() {
	heap := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	var t trimmer
	for range time.Tick(heapCheckEvery) {
		metrics.Read(heap)
		if t.isDue(heap[0].Value.Uint64(), heap[1].Value.Uint64()) {
			debug.FreeOSMemory()
		}
	}
}

// A trimmer remembers how much had been allocated in all at its last check, and at its last trim.
type trimmer struct{ checked, trimmed uint64 }

// isDue waits for more garbage in a large heap, which takes longer to collect. The first check is always due.
func (t *trimmer) isDue(allocated, live uint64) bool {
	resting := allocated-t.checked < restingBytes
	due := t.checked == 0 || resting && allocated-t.trimmed >= max(leastGarbage, live/2)
	if t.checked = allocated; due {
		t.trimmed = allocated
	}
	return due
}
