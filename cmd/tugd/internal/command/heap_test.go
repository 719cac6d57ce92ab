package command

import (
	"slices"
	"testing"
)

func TestTheHeapIsTrimmedOnceAfterWork(t *testing.T) {
	var (
		heap      trimmer
		allocated uint64
		trims     []int
	)
	for check, kilobytes := range []uint64{9000, 100, 100, 50_000, 50_000, 100, 100, 100} {
		if allocated += kilobytes << 10; heap.isDue(allocated, 6<<20) {
			trims = append(trims, check)
		}
	}
	if !slices.Equal(trims, []int{0, 5}) {
		t.Errorf("it trims at the checks %v", trims)
	}
}
