package link

import (
	"errors"
	"io"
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

func TestOnlyARecentUploadLengthensTheSilence(t *testing.T) {
	for name, c := range map[string]struct {
		size, writes int
		pause, want  time.Duration
	}{
		"an upload":               {64 << 20, 1, 30 * time.Second, 15 * time.Second},
		"a slow upload":           {64 << 10, 100, time.Second, 15 * time.Second},
		"an upload long ago":      {64 << 20, 1, 2 * time.Minute, 4 * time.Second},
		"hours of small messages": {200, 10_000, time.Second, 4 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			conn, data := &watchedConn{Conn: near, beats: silentBeats}, make([]byte, c.size)
			for range c.writes {
				_, _ = conn.Write(data)
				time.Sleep(c.pause)
			}
			began := time.Now()
			if _, err := conn.Read(data); !errors.Is(err, errSilent) || time.Since(began) != c.want {
				t.Errorf("%s: %v after %v, want %v", name, err, time.Since(began), c.want)
			}
		})
	}
}
