package ingress

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

const (
	healthURL = "http://any.test/.tug/health"
	failing   = "503 this ingress is draining or about to stop"
)

func TestADrainFailsTheHealthPathUntilItIsResumed(t *testing.T) {
	r := start(t)
	r.serve(route("a.test", r.echo("a")))
	want(t, r.get(healthURL), "200 ok")
	r.SetDraining(true)
	r.eventually("the path to fail", func() bool { return r.get(healthURL) == failing })
	// A plan is confirmed after the heartbeat that answers the drain.
	r.serve(route("a.test", r.echo("a")))
	want(t, r.Drained(), false)
	for range failuresToNotice - 1 {
		want(t, r.get(healthURL), failing)
	}
	r.await("the drain", r.Drained)
	want(t, r.get("http://a.test"), "200 a")

	old := r.pid()
	r.leave()
	must(t, folder(r.config.Dir).Kill())
	r.restart()
	r.awaitOtherThan(old)
	want(t, r.get(healthURL), failing)
	r.await("the drain", r.Drained)

	r.SetDraining(false)
	want(t, r.Drained(), false)
	r.eventually("the path to pass", func() bool { return r.get(healthURL) == "200 ok" })
	r.changeFlags()
	r.awaitTakeover()
	r.client.CloseIdleConnections()
	want(t, r.get(healthURL), "200 ok")
}

func TestAStopServesUntilTheLoadBalancerKnows(t *testing.T) {
	r := start(t)
	r.serve(route("a.test", r.echo("a")))
	want(t, r.get(healthURL), "200 ok")
	r.leave()
	must(t, syscall.Kill(r.pid(), syscall.SIGTERM))
	r.eventually("the path to fail", func() bool { return r.get(healthURL) == failing })
	for range failuresToNotice - 1 {
		r.client.CloseIdleConnections()
		want(t, r.get("http://a.test"), "200 a")
		want(t, r.get(healthURL), failing)
	}
	r.awaitProcesses(0)
}

func TestWhenLoadBalancersHaveNoticed(t *testing.T) {
	for _, c := range []struct {
		// every has the seconds between each poller's checks. With 0, it checks only once.
		every []int
		limit time.Duration
		want  string
	}{
		{nil, drainNotice, "0s"},
		{[]int{2}, drainNotice, "6s"},
		{[]int{2, 30}, drainNotice, "1m30s"},
		{[]int{0}, drainNotice, "36s"},
		{[]int{30}, stopNotice, "10s"},
	} {
		t.Run(fmt.Sprint(c.every, c.limit), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, start := newHealth(), time.Now()
				poller := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}) }
				for i := range c.every {
					want(t, h.poll(poller(i)), true)
				}
				want(t, h.noticed(c.limit), false)
				h.setDraining(true)
				for second := 1; !h.noticed(c.limit); second++ {
					time.Sleep(time.Second)
					for i, every := range c.every {
						if every > 0 && second%every == 0 {
							want(t, h.poll(poller(i)), false)
						}
					}
				}
				want(t, time.Since(start).String(), c.want)
			})
		})
	}
}

func TestPollersAreBounded(t *testing.T) {
	h := newHealth()
	for i := range 2 * maxPollers {
		want(t, h.poll(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})), true)
	}
	want(t, len(h.pollers), maxPollers)
}
