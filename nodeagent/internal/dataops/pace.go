package dataops

import "time"

// progressEvery is the least time between two reports that differ only in how far some work has come.
const progressEvery = 500 * time.Millisecond

// paced is a value that changes often, and whose changes are shown now and then. It belongs to the Runner's lock.
type paced[T any] struct {
	latest, shown T
	shownAt       time.Time
	timer         *time.Timer
}

// set shows a project's new value at once if it is urgent, or if the last was shown long enough ago, and otherwise later.
// The caller holds r.mu.
func (v *paced[T]) set(r *Runner, project string, value T, urgent bool) {
	show := func() {
		v.shown, v.shownAt = v.latest, time.Now()
		r.announce(project)
	}
	v.latest = value
	left := progressEvery - time.Since(v.shownAt)
	if urgent || left <= 0 {
		v.stop()
		show()
	} else if v.timer == nil {
		var timer *time.Timer
		timer = time.AfterFunc(left, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			// It may have been stopped while it waited for the lock.
			if v.timer == timer {
				v.timer = nil
				show()
			}
		})
		v.timer = timer
	}
}

func (v *paced[T]) stop() {
	if v.timer != nil {
		v.timer.Stop()
		v.timer = nil
	}
}
