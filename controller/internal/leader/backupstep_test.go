package leader

import (
	"slices"
	"testing"
	"time"
)

func TestAnAlarmRingsOnceAtItsLastTime(t *testing.T) {
	var a alarms
	moved, cancelled, plain := &project{}, &project{}, &project{}
	a.set(moved, time.Unix(10, 0))
	a.set(cancelled, time.Unix(15, 0))
	a.set(plain, time.Unix(20, 0))
	a.set(moved, time.Unix(30, 0))
	a.set(cancelled, time.Time{})
	for i, want := range [][]*project{nil, nil, {plain}, {moved}, nil} {
		if got := a.take(time.Unix(int64(10*i), 0)); !slices.Equal(got, want) {
			t.Errorf("after %d s: got %v, want %v", 10*i, got, want)
		}
	}
}
