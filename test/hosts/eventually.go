package hosts

import (
	"testing"
	"time"
)

const pollInterval = 20 * time.Millisecond

// Eventually calls check until it returns nil. After timeout it fails the test
// with what it waited for and check's last error.
func Eventually(t testing.TB, timeout time.Duration, what string, check func() error) {
	t.Helper()
	if err := poll(timeout, check); err != nil {
		t.Fatalf("waited %v for %s: %v", timeout, what, err)
	}
}

// poll slows down as it waits, so that a costly check does not starve the thing
// it waits for.
func poll(timeout time.Duration, check func() error) error {
	start := time.Now()
	for {
		err := check()
		waited := time.Since(start)
		if err == nil || waited >= timeout {
			return err
		}
		time.Sleep(min(pollInterval+waited/20, 10*pollInterval))
	}
}
