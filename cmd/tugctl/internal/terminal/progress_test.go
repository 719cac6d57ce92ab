package terminal

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestPlainProgressPrintsChangesAndLongWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := &plainProgress{w: &out}
		p.Show([]string{"db: pending", "web: pending"}, []string{"brief", "long", "long"})
		time.Sleep(longWait / 2)
		p.Show([]string{"db: ready", "web: pending"}, []string{"long"})
		time.Sleep(10 * longWait)
		p.Show([]string{"db: ready", "web: ready"}, []string{"long", "cut short"})
		p.Stop()
		time.Sleep(10 * longWait)
		if diff := cmp.Diff("db: pending\nweb: pending\ndb: ready\nWaiting: long\nweb: ready\n", out.String()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestLiveProgressRedrawsWithinTheScreen(t *testing.T) {
	var out strings.Builder
	p := &liveProgress{w: &out, height: func() int { return 4 }}
	p.Show([]string{"a"}, []string{"x\x1b[2J"})
	p.Show([]string{"a", "b", "c"}, []string{"y"})
	p.Stop()
	want := wrapOff + eraseBelow + "a\nWaiting: x\\u001b[2J\n" + wrapOn +
		wrapOff + strings.Repeat(cursorUp, 2) + eraseBelow + "  (2 more)\nc\nWaiting: y\n" + wrapOn +
		strings.Repeat(cursorUp, 3) + eraseBelow + "a\nb\nc\n"
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestPlainProgressLogsAMeterNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := &plainProgress{w: &out}
		p.Show(nil, nil, Meter{Label: "db"})
		for second := range uint64(30) {
			time.Sleep(time.Second)
			// It slows down after ten seconds, and is full after 25.
			p.Show(nil, nil, Meter{Label: "db", Done: min(second+1, 10)*90e6 + min(second+1, 25)*10e6, Total: 1150e6})
		}
		want := "db: starting\ndb: 1GB of 1.15GB, 100MB/s, 2s left\ndb: 1.1GB of 1.15GB, 10MB/s, 5s left\ndb: 1.15GB of 1.15GB\n"
		if diff := cmp.Diff(want, out.String()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestLiveProgressDrawsABar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := &liveProgress{w: &out, height: func() int { return 24 }}
		for _, step := range []struct {
			done, total uint64
			want        string
		}{
			{0, 0, "[--------------------]   0%  starting"},
			{500e6, 2e9, "[#####---------------]  25%  500MB of 2GB, 500MB/s, 3s left"},
			{100e6, 2e9, "[#-------------------]   5%  100MB of 2GB"},
			{3e9, 2e9, "[####################] 100%  3GB of 3GB"},
		} {
			p.Show(nil, nil, Meter{Label: "db", Done: step.done, Total: step.total})
			if want := eraseBelow + "db\n  " + step.want + "\n" + wrapOn; !strings.HasSuffix(out.String(), want) {
				t.Errorf("got %q, want it to end in %q", out.String(), want)
			}
			time.Sleep(time.Second)
		}
	})
}
