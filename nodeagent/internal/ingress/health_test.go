package ingress

import (
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tugctl/tug/nodeagent/internal/ingress/proxy"
)

const (
	healthURL = "http://any.test/.tug/health"
	failing   = "503 this ingress is draining or about to stop"
)

func TestADrainFailsTheHealthPathUntilItIsResumed(t *testing.T) {
	r := start(t)
	r.serve(route("a.localhost", r.echo("a")))
	want(t, r.get(healthURL), "200 ok")
	r.SetDraining(true)
	r.eventually("the path to fail", func() bool { return r.get(healthURL) == failing })
	// A plan is confirmed after the heartbeat that answers the drain.
	r.serve(route("a.localhost", r.echo("a")))
	want(t, r.Drained(), false)
	for range failuresToNotice - 1 {
		want(t, r.get(healthURL), failing)
	}
	r.await("the drain", r.Drained)
	c, err := r.dial(false)
	must(t, err)
	defer c.Close()
	answer, last := c.ask("GET", "")
	want(t, answer, "200 a")
	want(t, last, true)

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

func TestAStopLetsAKeptConnectionMakeALastRequest(t *testing.T) {
	r := start(t)
	r.serveEcho("a")
	c, err := r.dial(false)
	must(t, err)
	defer c.Close()
	answer, _ := c.ask("GET", "")
	want(t, answer, "200 a")
	old := r.pid()
	must(t, syscall.Kill(old, syscall.SIGTERM))
	for last := false; !last; time.Sleep(pollEvery) {
		answer, last = c.ask("POST", "body")
		want(t, answer, "200 a body")
	}
	r.awaitOtherThan(old)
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
		{[]int{2}, drainNotice, "7s"},
		{[]int{2, 30}, drainNotice, "1m31s"},
		{[]int{0}, drainNotice, "36s"},
		{[]int{30}, stopNotice, "10s"},
	} {
		t.Run(fmt.Sprint(c.every, c.limit), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, start := newHealth(), time.Now()
				poller := func(i int) proxy.Poller { return proxy.Poller{Port: uint16(i)} }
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
		want(t, h.poll(proxy.Poller{Port: uint16(i)}), true)
	}
	want(t, len(h.pollers), maxPollers)
}

func TestClientsAreShedOnlyOnceNoLoadBalancerWouldSendThemBack(t *testing.T) {
	h := newHealth()
	pollers := []proxy.Poller{{Port: 80}, {Port: 443}}
	for _, p := range pollers {
		h.poll(p)
	}
	h.setDraining(true)
	for range failuresToNotice {
		for _, p := range pollers {
			if h.shedding.Load() {
				t.Fatal("clients are shed before every load balancer has given up the node")
			}
			h.poll(p)
		}
	}
	if !h.shedding.Load() {
		t.Fatal("clients stay, though every load balancer has given up the node")
	}
	if h.setDraining(false); h.shedding.Load() {
		t.Fatal("clients are shed after the drain")
	}
}
