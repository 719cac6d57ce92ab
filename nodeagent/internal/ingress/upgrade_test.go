package ingress

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// restart stands for a new agent, which has the saved plans and r.config.
func (r *rig) restart() {
	r.leave()
	plans := r.plans
	r.Supervisor = New(r.config)
	for project, plan := range plans {
		r.Set(project, plan)
	}
	r.run()
}

// changeFlags restarts the agent with settings that no process has had.
func (r *rig) changeFlags() {
	next := netip.AddrFrom4([4]byte{192, 0, 2, byte(len(r.config.TrustedProxies))})
	r.config.TrustedProxies = append(slices.Clone(r.config.TrustedProxies), netip.PrefixFrom(next, 32))
	r.restart()
}

// eventually is for what no call of Changed announces.
func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for end := time.Now().Add(limit); !done(); time.Sleep(pollEvery) {
		if time.Now().After(end) {
			r.t.Fatalf("gave up waiting for %s; problems: %q, %q", what, r.Problem(), r.UpgradeProblem())
		}
	}
}

func (r *rig) awaitProcesses(n int) {
	r.t.Helper()
	r.eventually(fmt.Sprint(n, " processes"), func() bool {
		running, err := occupied(r.config.Dir)
		must(r.t, err)
		return len(running) == n
	})
}

// awaitTakeover waits until the right process alone accepts connections, and the pid file names it.
func (r *rig) awaitTakeover() {
	r.t.Helper()
	r.eventually("the takeover", func() bool {
		p := r.find(func(p *process) bool { return p.suits(r.config.settings()) })
		if p == nil || r.find(func(other *process) bool { return other != p && other.phase < retiring }) != nil {
			return false
		}
		pid, _ := p.folder.PID()
		return pid == r.pid()
	})
}

// A client is one HTTP/1.1 connection, on which no request is tried twice.
type client struct {
	net.Conn
	in *bufio.Reader
}

func (r *rig) dial(secure bool) (*client, error) {
	address := r.config.HTTP
	if secure {
		address = r.config.HTTPS
	}
	conn, err := net.Dial("tcp", address.String())
	if err != nil {
		return nil, err
	}
	if secure {
		conn = tls.Client(conn, &tls.Config{RootCAs: r.roots, ServerName: "a.localhost"})
	}
	return &client{conn, bufio.NewReader(conn)}, conn.SetDeadline(time.Now().Add(limit))
}

// ask returns "STATUS BODY" or the error, and whether the server has said that it closes the connection.
func (c *client) ask(method, body string) (answer string, last bool) {
	fmt.Fprintf(c, "%s / HTTP/1.1\r\nHost: a.localhost\r\nContent-Length: %d\r\n\r\n%s", method, len(body), body)
	res, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return err.Error(), true
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		return err.Error(), true
	}
	return strings.TrimSpace(fmt.Sprint(res.StatusCode, " ", string(text))), res.Close
}

// serveEcho serves a.localhost over HTTP and HTTPS, beside any other routes.
func (r *rig) serveEcho(id string, others ...*tugv1.RoutePlan) Status {
	r.t.Helper()
	echo := secure(route("a.localhost", r.echo(id)))
	return r.apply("app", &tugv1.NodePlan{Routes: append(others, echo), Certificates: []*tugv1.Certificate{r.certificate("a.localhost")}})
}

// mixedLoad sends every kind of request to the replica "a". await waits for more answers to each client.
func (r *rig) mixedLoad() (await, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*limit)
	var clients sync.WaitGroup
	var counts []*atomic.Int64
	repeat := func(kind, body string, request func() string) {
		count := new(atomic.Int64)
		counts = append(counts, count)
		clients.Go(func() {
			for ; ctx.Err() == nil; count.Add(1) {
				if got := request(); got != strings.TrimSpace("200 a "+body) {
					r.t.Errorf("%s, request %d: %s", kind, count.Load(), got)
					cancel()
				}
			}
		})
	}
	for method, body := range map[string]string{"GET": "", "POST": "body"} {
		for _, kind := range []struct{ secure, reuse bool }{{false, true}, {true, true}, {false, false}, {true, false}} {
			var c *client
			repeat(fmt.Sprintf("%s %+v", method, kind), body, func() string {
				if c == nil {
					var err error
					if c, err = r.dial(kind.secure); err != nil {
						return err.Error()
					}
				}
				answer, last := c.ask(method, body)
				if last || !kind.reuse || ctx.Err() != nil {
					_, c = c.Close(), nil
				}
				return answer
			})
		}
		repeat(method+" over HTTP/2", body, func() string { return r.do(method, "https://a.localhost", strings.NewReader(body)) })
	}
	stop = func() { cancel(); clients.Wait() }
	r.t.Cleanup(stop)
	return func() {
		r.t.Helper()
		for _, count := range counts {
			from := count.Load()
			r.eventually("more answers", func() bool { return count.Load() > from+3 || ctx.Err() != nil })
		}
	}, stop
}

func TestUpgradesUnderLoadLoseNothing(t *testing.T) {
	r := newRig(t)
	thisBuild, otherBuild := r.config.Command, filepath.Join(t.TempDir(), "other")
	must(t, exec.Command("cp", os.Args[0], otherBuild).Run())
	r.config.Command = slices.Clone(thisBuild)
	r.config.Command[slices.Index(thisBuild, os.Args[0])] = otherBuild
	r.Supervisor = New(r.config)
	r.run()
	r.serveEcho("a", route("ws.test", r.socketReplica("ws")))
	first := r.pid()
	checkFirst, firstSocket := r.socket("ws.test")
	await, stop := r.mixedLoad()
	await()

	r.config.Command = thisBuild
	r.restart()
	r.awaitTakeover()
	want(t, r.pid() != first, true)
	checkSecond, secondSocket := r.socket("ws.test")
	await()
	r.changeFlags()
	r.awaitTakeover()
	await()
	checkFirst()
	checkSecond()
	r.awaitProcesses(3)

	must(t, firstSocket.Close())
	r.awaitProcesses(2)
	must(t, secondSocket.Close())
	r.awaitProcesses(1)
	await()
	stop()
	want(t, r.Problem()+r.UpgradeProblem(), "")
}

func TestAnAgentMayDieAtEachStepOfAnUpgrade(t *testing.T) {
	r := start(t)
	r.serveEcho("a")
	await, stop := r.mixedLoad()
	r.leave()
	// The dead agent's successor is started by hand, and has had no routes, or has had them and accepts connections too.
	for _, synced := range []bool{false, true} {
		await()
		r.config.TrustedProxies = append(r.config.TrustedProxies, netip.MustParsePrefix("192.0.2.0/24"))
		dying := New(r.config)
		ctx, die := context.WithCancel(t.Context())
		dying.Set("app", r.plans["app"])
		must(t, dying.adopt(ctx))
		dying.await(ctx, dying.serves)
		if synced {
			_, err := dying.launch(ctx, r.config.settings())
			must(t, err)
		} else {
			_, conn, err := dying.spawn(ctx, r.config.settings())
			must(t, err)
			must(t, conn.Close())
		}
		die()
		dying.following.Wait()
		dying.sockets.keepOnly()
		await()
		before, err := occupied(r.config.Dir)
		must(t, err)
		want(t, len(before), 2)

		r.restart()
		r.awaitTakeover()
		r.leave()
		r.awaitProcesses(1)
		want(t, before[r.pid()].Dir != "", true)
	}
	await()
	stop()
}

func TestARetiringProcessFollowsPlansAndCountsAsBusy(t *testing.T) {
	r := start(t)
	g := newGate()
	r.serveEcho("a", route("slow.test", r.gated("slow", g)))
	idle, err := r.dial(false)
	must(t, err)
	defer idle.Close()
	answer, last := idle.ask("GET", "")
	want(t, fmt.Sprint(answer, last), "200 afalse")
	slow := later(func() string { return r.get("http://slow.test") })
	receive(t, g.reached)
	old := r.pid()
	r.changeFlags()
	r.awaitTakeover()
	// The next agent has to find the retiring process for itself.
	r.restart()
	want(t, fmt.Sprint(r.serveEcho("b").Busy), "[slow]")

	inForce := r.Status("app").Serial
	must(t, syscall.Kill(old, syscall.SIGSTOP))
	must(t, unix.Waitid(unix.P_PID, old, new(unix.Siginfo), unix.WSTOPPED, nil))
	r.Set("app", &tugv1.NodePlan{Serial: "next", Routes: []*tugv1.RoutePlan{route("a.localhost", r.echo("c"))}})
	r.eventually("the new process to have the plan", func() bool {
		return r.find(func(p *process) bool { return p.statuses["app"].Serial == "next" }) != nil
	})
	want(t, r.Status("app").Serial, inForce)
	must(t, syscall.Kill(old, syscall.SIGCONT))
	r.await("both to have the plan", func() bool { return r.Status("app").Serial == "next" })
	answer, last = idle.ask("POST", "last")
	want(t, fmt.Sprint(answer, last), "200 c lasttrue")

	close(g.open)
	want(t, receive(t, slow), "200 slow")
	r.awaitDrained()
	r.client.CloseIdleConnections()
	r.awaitProcesses(1)
}

func TestAFailedUpgradeLeavesTheOldProcessServing(t *testing.T) {
	r := start(t)
	r.serveEcho("a")
	old := r.pid()
	await, stop := r.mixedLoad()
	fixed := filepath.Join(t.TempDir(), "fixed")
	r.config.Command = append([]string{"sh", "-c", `[ -e "$0" ] && exec "$@"; echo out of luck >&2; exit 1`, fixed}, r.config.Command...)
	r.changeFlags()
	r.await("the problem", func() bool { return r.UpgradeProblem() != "" })
	want(t, r.UpgradeProblem(), "the ingress did not start: out of luck")
	want(t, r.Problem()+r.apply("other", &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{route("b.test", r.echo("b"))}}).Problem, "")
	want(t, r.get("http://b.test"), "200 b")
	want(t, r.pid(), old)
	await()

	must(t, os.WriteFile(fixed, nil, 0o600))
	r.awaitTakeover()
	want(t, r.UpgradeProblem(), "")
	await()
	stop()
}

func TestAFullDiskStopsAnUpgradeButNoRestart(t *testing.T) {
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"); err != nil {
		t.Skipf("a small disk needs root: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	r := newRig(t)
	r.config.Dir = filepath.Join(disk, "ingress")
	r.Supervisor = New(r.config)
	r.run()
	r.serveEcho("a")
	old := r.pid()
	filler := filepath.Join(disk, "filler")
	wantIn(t, fmt.Sprint(os.WriteFile(filler, make([]byte, 2<<20), 0o600)), "no space left")
	must(t, syscall.Kill(old, syscall.SIGKILL))
	r.awaitOtherThan(old)
	want(t, r.get("http://a.localhost"), "200 a")

	wantIn(t, fmt.Sprint(os.WriteFile(filler, make([]byte, 2<<20), 0o600)), "no space left")
	r.changeFlags()
	r.await("the problem", func() bool { return r.UpgradeProblem() != "" })
	wantIn(t, r.UpgradeProblem(), "no space left")
	want(t, r.get("http://a.localhost"), "200 a")
	must(t, os.Remove(filler))
	r.awaitTakeover()
}

func TestOneAddressChangesAndTheOtherRefusesNoClient(t *testing.T) {
	r := start(t)
	r.serveEcho("a")
	await, stop := r.keepDialling(r.config.HTTP)
	r.config.HTTPS = netip.AddrPortFrom(r.config.HTTPS.Addr(), r.config.HTTPS.Port()+1)
	r.restart()
	r.awaitTakeover()
	await()
	stop()
	want(t, r.get("https://a.localhost"), "200 a")
}

func TestACrashRefusesNoClient(t *testing.T) {
	r := start(t)
	r.serveEcho("a")
	await, stop := r.keepDialling(r.config.HTTP)
	old := r.pid()
	must(t, syscall.Kill(old, syscall.SIGKILL))
	r.awaitOtherThan(old)
	await()
	stop()
}

// keepDialling fails the test if a connection is refused. await waits for one more.
func (r *rig) keepDialling(address netip.AddrPort) (await, stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	var count atomic.Int64
	var dialling sync.WaitGroup
	dialling.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pollEvery / 5) {
			conn, err := net.Dial("tcp", address.String())
			if count.Add(1); err != nil {
				r.t.Error(err)
				return
			}
			_ = conn.Close()
		}
	})
	stop = func() { cancel(); dialling.Wait() }
	r.t.Cleanup(stop)
	return func() {
		from := count.Load()
		r.eventually("a connection", func() bool { return count.Load() > from || r.t.Failed() })
	}, stop
}

func TestStopEndsRetiringProcessesToo(t *testing.T) {
	r := start(t)
	r.serve(route("chat.test", r.socketReplica("chat")))
	r.socket("chat.test")
	r.changeFlags()
	r.awaitTakeover()
	r.awaitProcesses(2)
	r.leave()
	must(t, Stop(r.config.Dir))
	running, err := occupied(r.config.Dir)
	must(t, err)
	want(t, len(running), 0)
}

func TestACrashAfterAnUpgradeLeavesItsOutputInTheFolder(t *testing.T) {
	r := start(t)
	r.serveEcho("a")
	// A new build leaves two folders with the same settings.
	r.changeFlags()
	r.awaitTakeover()
	r.awaitProcesses(1)
	r.leave()
	must(t, writeSettings(folder(filepath.Join(r.config.Dir, "1")), r.config.settings()))
	r.restart()
	r.awaitTakeover()

	old := r.pid()
	must(t, syscall.Kill(old, syscall.SIGQUIT))
	r.awaitOtherThan(old)
	output, err := os.ReadFile(filepath.Join(r.config.Dir, "stderr.old"))
	must(t, err)
	wantIn(t, string(output), "SIGQUIT")
	must(t, os.Remove(filepath.Join(r.config.Dir, "2", "stderr.old"))) // The rig would take it for a fault.
}

// That process can meet a saved plan with guards after a downgrade and another upgrade.
func TestTheFirstReleasesProcessGetsNoPlanWithAGuard(t *testing.T) {
	s, guarded := New(Config{Dir: t.TempDir(), Changed: func(string) {}}), route("a.test/admin")
	guarded.Route.Allow = []string{"10.0.0.0/8"}
	p := newProcess(folder(s.config.Dir), settings{})
	p.firstRelease = true
	s.add(p)
	s.Set("app", &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{route("a.test")}})
	want(t, len(s.takeOrders(p)[0].GetPlan().GetRoutes()), 1)
	s.Set("app", &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{route("a.test"), guarded}})
	want(t, s.takeOrders(p)[0].GetDrop(), "app")
}
