package ingress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func (r *rig) awaitOtherThan(pid int) {
	r.t.Helper()
	r.await("a new process", func() bool {
		now, err := folder(r.config.Dir).PID()
		must(r.t, err)
		return now != 0 && now != pid && r.Status("app").Serial != ""
	})
}

func TestAKilledProcessReturnsWithItsRoutes(t *testing.T) {
	r := start(t)
	a := r.echo("a")
	r.serve(route("a.test", a))
	for i := range 500 {
		r.Set(fmt.Sprint("p", i), &tugv1.NodePlan{Serial: "1", Routes: []*tugv1.RoutePlan{route(fmt.Sprintf("p%d.test", i), a)}})
	}
	old := r.pid()
	must(t, folder(r.config.Dir).Kill())
	// The very first answer must come from the whole table.
	for end := time.Now().Add(limit); time.Now().Before(end); {
		if got := r.get("http://a.test"); got[0] >= '1' && got[0] <= '5' {
			want(t, got, "200 a")
			break
		}
	}
	r.awaitOtherThan(old)
	want(t, r.get("http://p499.test"), "200 a")
}

func TestAFrozenProcessIsReplaced(t *testing.T) {
	r := start(t)
	plan := &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{route("a.test", r.echo("a"))}}
	r.apply("app", plan)
	r.leave()
	old := r.pid()
	must(t, syscall.Kill(old, syscall.SIGSTOP))
	r.Supervisor = New(r.config)
	r.patience = 3 * heartbeat
	r.Set("app", plan)
	r.run()
	r.awaitOtherThan(old)
	want(t, r.get("http://a.test"), "200 a")
}

func TestANewAgentAdoptsTheProcess(t *testing.T) {
	r := start(t)
	r.apply("removed", &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{route("removed.test", r.echo("removed"))}})
	r.serve(route("ws.test", r.socketReplica("ws")))
	check, ws := r.socket("ws.test")
	plan := &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{route("a.test", r.echo("a"))}}
	r.apply("app", plan)
	pid := r.pid()
	await, stop := r.load("a.test")

	for range 5 {
		r.leave()
		await(20)
		r.config.Command = []string{"/an/upgraded/tugd"}
		r.Supervisor = New(r.config)
		r.Set("app", plan)
		want(t, r.Status("app").Serial, "")
		r.run()
		r.await("the adoption", func() bool { return r.Status("app").Serial == plan.Serial })
		want(t, fmt.Sprint(r.Status("app").Busy), "[ws]")
		check()
	}
	stop()
	r.serve()
	want(t, r.get("http://removed.test"), notFound)
	want(t, r.pid(), pid)
	must(t, ws.Close())
	r.awaitDrained()
}

func TestOtherAddressesReplaceTheProcess(t *testing.T) {
	r := start(t)
	a := r.echo("a")
	r.serve(route("a.test", a))
	r.leave()
	old := r.config.HTTP
	r.config.HTTP = netip.AddrPortFrom(old.Addr(), old.Port()+1)
	r.Supervisor = New(r.config)
	r.run()
	r.serve(route("a.test", a))
	r.awaitTakeover()
	want(t, r.get("http://a.test"), "200 a")
	r.eventually("the old port to be free", func() bool {
		freed, err := net.Listen("tcp", old.String())
		return err == nil && freed.Close() == nil
	})
}

func TestStopLetsOpenRequestsFinish(t *testing.T) {
	r := newRig(t)
	must(t, Stop(r.config.Dir))
	r.run()
	g := newGate()
	r.serve(route("a.test", r.gated("a", g)))
	info, err := os.Stat(r.config.Dir)
	must(t, err)
	want(t, info.Mode().Perm(), 0o700)
	wantIn(t, fmt.Sprint(Serve(t.Context(), r.config.Dir)), "another ingress is using")
	r.leave()
	answer := later(func() string { return r.get("http://a.test") })
	receive(t, g.reached)

	stopped := later(func() string { return fmt.Sprint(Stop(r.config.Dir)) })
	for len(stopped) == 0 {
		conn, err := net.Dial("tcp", r.config.HTTP.String())
		if err != nil {
			break
		}
		must(t, conn.Close())
		time.Sleep(pollEvery)
	}
	close(g.open)
	want(t, receive(t, answer), "200 a")
	want(t, receive(t, stopped), "<nil>")
	_, err = os.Stat(folder(r.config.Dir).Path("pid"))
	want(t, os.IsNotExist(err), true)
}

func TestATakenPortNamesItsHolder(t *testing.T) {
	r := newRig(t)
	// Another Caddy would offer to share its port like this.
	sharing := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	}}
	taken, err := sharing.Listen(context.Background(), "tcp", r.config.HTTPS.String())
	must(t, err)
	defer taken.Close()
	r.Set("app", &tugv1.NodePlan{Serial: "1", Routes: []*tugv1.RoutePlan{route("a.test", r.echo("a"))}})
	r.run()
	// A child of a parallel test shares the socket between its fork and exec.
	r.await("the problem", func() bool { return strings.Contains(r.Problem(), fmt.Sprintf(`"ingress.test" (pid %d)`, os.Getpid())) })
	wantIn(t, r.Problem(), "port 17443 is held by", "--https-listen")
	want(t, r.Status("app").Serial, "")
	wantIn(t, r.Status("app").Problem, "port 17443")
	want(t, r.apply("worker", &tugv1.NodePlan{}).Problem, "")

	must(t, taken.Close())
	r.await("the recovery", func() bool { return r.Status("app").Serial == "1" })
	want(t, r.Problem()+r.Status("app").Problem, "")
	want(t, r.get("http://a.test"), "200 a")
}

func TestAFailedStartIsExplained(t *testing.T) {
	r := newRig(t)
	r.config.Command = []string{"sh", "-c", "echo first >&2; echo out of luck >&2; exit 1"}
	r.Supervisor = New(r.config)
	r.run()
	r.await("the problem", func() bool { return r.Problem() != "" })
	want(t, r.Problem(), "the ingress did not start: out of luck")
}

func TestListenErrorsNameTheFix(t *testing.T) {
	address := netip.MustParseAddrPort("127.0.0.1:80")
	wantIn(t, explain(os.NewSyscallError("bind", syscall.EACCES), address, "--http-listen"), "port 80 needs root", "--http-listen and --https-listen")
	wantIn(t, describe("docker-proxy", 7, 80), "pid 7", "docker ps --filter publish=80")
	err := settings{HTTP: address, HTTPS: address}.check()
	wantIn(t, fmt.Sprint(err), "both HTTP and HTTPS on port 80")
}
