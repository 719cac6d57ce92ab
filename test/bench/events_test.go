package bench

import (
	"context"
	"testing"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"github.com/tugctl/tug/test/internal/cluster"
)

// timeUntil times from the start of command until the nodes' Docker daemons have announced an action
// for so many containers, and until command has returned. Events cost the hosts less than polling would.
func timeUntil(t testing.TB, nodes []*cluster.Node, action events.Action, count int, command func()) (until, returned time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), cluster.Patience)
	defer cancel()
	options := events.ListOptions{Filters: filters.NewArgs(filters.Arg("type", "container"), filters.Arg("event", string(action)))}
	times := make(chan time.Time, 2*count+1)
	for _, n := range nodes {
		// Events returns once it has subscribed.
		messages, _ := n.Docker.Events(ctx, options)
		go func() {
			for {
				select {
				case m := <-messages:
					times <- time.Unix(0, m.TimeNano)
				case <-ctx.Done():
					return
				}
			}
		}()
	}
	began := time.Now()
	command()
	returned = time.Since(began)
	for seen := range count {
		select {
		case at := <-times:
			until = max(until, at.Sub(began))
		case <-ctx.Done():
			t.Fatalf("%d of %d containers had the event %q", seen, count, action)
		}
	}
	if len(times) > 0 {
		t.Fatalf("more than %d containers had the event %q", count, action)
	}
	return until, returned
}

// quieten leaves the daemons time to finish the last subject's work, which none of them announces.
func quieten() { time.Sleep(500 * time.Millisecond) }
