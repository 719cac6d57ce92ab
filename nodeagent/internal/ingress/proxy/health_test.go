package proxy

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

const leavingAnswer = "503 this ingress is draining or about to stop"

func TestHealthPathAnswersUnderAnyHost(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.route(nil, f.app(tellClient))
	for _, want := range []string{"200 ok", leavingAnswer, "200 ok"} {
		f.leaving.Store(want == leavingAnswer)
		for _, c := range []*wire{
			f.dial(strangerIP, f.plain), f.dial(strangerIP, f.secure).withTLS(""), f.dial(strangerIP, f.secure).withTLS("secure.test"),
		} {
			for _, host := range []string{"secure.test", "plain.test", "unknown.test", "192.0.2.1", "[::1]:80", ""} {
				f.want(c.get(host, healthPath+"?query"), want)
			}
			f.want(c.send("OPTIONS "+healthPath+" HTTP/1.0\r\n\r\n").answer(), want)
		}
		f.want(f.dial(strangerIP, f.plain).get("plain.test", "/"), "200 127.0.0.3 http")
	}
	// The certificate for the health path serves no route.
	f.want(f.dial(strangerIP, f.secure).withTLS("").get("secure.test", "/"), "421 421 Misdirected Request")
}

// Otherwise the failures that a visitor sees would count as seen by the load balancer, and a drain would end early.
func TestAForwardedPollIsNotTheLoadBalancers(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	c := f.dial(trustedIP, f.plain)
	for header, poller := range map[string]string{"": trustedIP, "X-Forwarded-For: 192.0.2.9\r\n": "192.0.2.9"} {
		f.want(c.send("GET "+healthPath+" HTTP/1.1\r\nHost: a.test\r\n"+header+"\r\n").answer(), "200 ok")
		f.want(f.poller.Load().Addr.String(), poller)
	}
}

// silentAddress returns that of a listener whose queue is full, so that its kernel ignores a new connection.
func (f *front) silentAddress() string {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	f.must(err)
	f.t.Cleanup(func() { _ = listener.Close() })
	raw, err := listener.SyscallConn()
	f.must(err)
	f.must(raw.Control(func(fd uintptr) { f.must(unix.Listen(int(fd), 0)) }))
	f.dial(strangerIP, listener.Addr().String())
	return listener.Addr().String()
}

func TestHealthFailsOnlyWhileNoReplicaIsReached(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	c := f.dial(strangerIP, f.plain)
	poll := func() string { return c.get("", healthPath) }
	f.want(poll(), "200 ok")
	silent := f.silentAddress()
	f.route(nil, silent)
	f.await("503 this ingress reaches none of its replicas", poll)
	f.route(nil, silent, f.app(tellClient))
	f.await("200 ok", poll)

	// The port of a connection's own end is taken, and refuses as a crashed app does.
	if !reachesAny([]string{silent, c.LocalAddr().String()}) {
		t.Error("a replica that refuses counts as not reached")
	}
}
