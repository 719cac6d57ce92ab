package link

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestAConnectionEndsOnlyAfterASilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := &watchedConn{Conn: near, beats: firstBeats}
		pauses := []time.Duration{2 * time.Second, 3 * time.Second, 3 * time.Second}
		go func() {
			for _, pause := range pauses {
				time.Sleep(pause)
				_, _ = far.Write([]byte{1})
			}
		}()
		for range pauses {
			if _, err := conn.Read(make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
		}
		last := time.Now()
		go func() { _, _ = conn.Write([]byte{1}) }() // The test cannot end while this is stuck.
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, errSilent) || time.Since(last) != 4*time.Second {
			t.Errorf("after %v of silence a read gives %v", time.Since(last), err)
		}
	})
}
