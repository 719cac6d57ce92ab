package htpasswd

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const hashTime = 50 * time.Millisecond

// slowFile has the user ann, whose password is "secret". It counts the hashes that it works out.
func slowFile(hashes *atomic.Int64) *File {
	return &File{users: map[string]*user{"ann": {hash: func(password string) bool {
		hashes.Add(1)
		time.Sleep(hashTime)
		return password == "secret"
	}}}}
}

func TestGuessingKeepsNoOneOutAndTakesAQuarterOfACore(t *testing.T) {
	for _, guessers := range []string{"198.51.100.%d", "2001:db8:0:%d::1"} {
		synctest.Test(t, func(t *testing.T) {
			var (
				q       Queue
				hashes  atomic.Int64
				guesses sync.WaitGroup
			)
			f, start := slowFile(&hashes), time.Now()
			ctx, stop := context.WithCancel(t.Context())
			defer guesses.Wait()
			defer stop()
			for i := range 400 {
				guesses.Go(func() {
					for from := netip.MustParseAddr(fmt.Sprintf(guessers, i/2)); ctx.Err() == nil; {
						_, _ = q.Check(ctx, from, f, "ann", "wrong")
					}
				})
			}
			time.Sleep(3 * time.Minute)
			if spent := time.Duration(hashes.Load()-1) * hashTime; spent > time.Since(start)/4 {
				t.Errorf("the guesses took %v of %v", spent, time.Since(start))
			}
			for _, try := range []struct {
				password string
				limit    time.Duration
			}{{"typo", 5 * hashTime}, {"secret", 5 * hashTime}, {"secret", 0}} {
				start = time.Now()
				right, err := q.Check(ctx, netip.MustParseAddr("192.0.2.1"), f, "ann", try.password)
				if err != nil || right != (try.password == "secret") || time.Since(start) > try.limit {
					t.Errorf("%s: got %v and %v after %v", try.password, right, err, time.Since(start))
				}
			}
		})
	}
}

func TestAPasswordThatWaitsTooLongGivesUpItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		f, client, start := slowFile(new(atomic.Int64)), netip.MustParseAddr("192.0.2.1"), time.Now()
		first := q.join(client)
		if right, err := q.Check(t.Context(), client, f, "ann", "secret"); right || err == nil || time.Since(start) != maxWait {
			t.Errorf("got %v and %v after %v", right, err, time.Since(start))
		}
		q.leave(first)
		if right, err := q.Check(t.Context(), client, f, "ann", "secret"); !right {
			t.Errorf("the queue is stuck: %v", err)
		}
	})
}
