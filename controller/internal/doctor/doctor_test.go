package doctor

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// world is a sound cluster, whose last node a test may damage.
type world struct {
	Evidence
	last *Node
	// damage changes the last node's answer to a step. It may wait for ctx.
	damage func(ctx context.Context, step tugv1.CheckupStep, answer *tugv1.CheckupRequest)
	paths  atomic.Int64
}

func emptyDisk() *tugv1.Disk {
	return &tugv1.Disk{Path: "/data", Size: 100 << 30, Free: 50 << 30, Inodes: 1e6, FreeInodes: 9e5}
}

func newWorld(nodes int) *world {
	w := &world{Evidence: Evidence{Now: time.Now(), Version: "v1", Disk: emptyDisk()}}
	for i := range 3 {
		w.Controllers = append(w.Controllers, &tugv1.Controller{Name: fmt.Sprint("c", i+1), Version: "v1", State: tugv1.ControllerState_CONTROLLER_STATE_STANDBY})
	}
	for i := 1; i <= nodes; i++ {
		w.last = &Node{Node: &tugv1.Node{Name: fmt.Sprint("n", i), Address: fmt.Sprintf("10.0.%d.%d", i/256, i%256), Online: true, Version: "v1"}}
		w.last.WireguardKey = fmt.Appendf(nil, "%-32d", i)
		w.Nodes = append(w.Nodes, w.last)
	}
	return w
}

func (w *world) ask(ctx context.Context, node string, question *tugv1.CheckupResponse) (*tugv1.CheckupRequest, error) {
	if question.Step == tugv1.CheckupStep_CHECKUP_STEP_SEND {
		w.paths.Add(int64(len(question.Peers)))
	}
	answer := &tugv1.CheckupRequest{
		Time: timestamppb.Now(), Disks: []*tugv1.Disk{emptyDisk()}, CertificateExpiresAt: timestamppb.New(w.Now.Add(200 * day)), Mtu: 1500, Arrived: question.Peers,
	}
	if w.damage != nil && node == w.last.Name {
		w.damage(ctx, question.Step, answer)
	}
	return answer, ctx.Err()
}

func (w *world) faults(t *testing.T) []string {
	Examine(t.Context(), &w.Evidence, w.ask)
	return w.problems(t)
}

// problems returns the findings that are not well, a line each.
func (w *world) problems(t *testing.T) (lines []string) {
	for _, f := range Diagnose(&w.Evidence) {
		if f.Severity < tugv1.Severity_SEVERITY_WARNING {
			continue
		}
		if f.Mend == "" {
			t.Errorf("%q has no fix", f.Message)
		}
		lines = append(lines, fmt.Sprintf("%s %s: %s", strings.TrimPrefix(f.Severity.String(), "SEVERITY_"), f.Check, f.Message))
	}
	return lines
}

func at(when tugv1.CheckupStep, change func(context.Context, *tugv1.CheckupRequest)) func(*world) {
	return func(w *world) {
		w.damage = func(ctx context.Context, step tugv1.CheckupStep, answer *tugv1.CheckupRequest) {
			if step == when {
				change(ctx, answer)
			}
		}
	}
}

func TestEachFaultIsOneFinding(t *testing.T) {
	const (
		clock, machine        = tugv1.CheckupStep_CHECKUP_STEP_CLOCK, tugv1.CheckupStep_CHECKUP_STEP_MACHINE
		listen, send, collect = tugv1.CheckupStep_CHECKUP_STEP_LISTEN, tugv1.CheckupStep_CHECKUP_STEP_SEND, tugv1.CheckupStep_CHECKUP_STEP_COLLECT
	)
	type answer = *tugv1.CheckupRequest
	hang := func(ctx context.Context, _ answer) { <-ctx.Done() }
	skew := func(d time.Duration) func(*world) {
		return at(clock, func(_ context.Context, a answer) { a.Time = timestamppb.New(time.Now().Add(d)) })
	}
	certificate := func(left time.Duration, problem string) func(*world) {
		return func(w *world) {
			w.Projects = []*tugv1.ProjectStatus{{Name: "p", Certificates: []*tugv1.CertificateStatus{{Host: "h", ExpiresAt: timestamppb.New(w.Now.Add(left)), Problem: problem}}}}
		}
	}
	shortLived := func(left time.Duration) func(*world) {
		return func(w *world) {
			certificate(left, "")(w)
			w.Projects[0].Certificates[0].ValidFrom = timestamppb.New(w.Now.Add(left - 6*day))
		}
	}
	bind := func(ip string) func(*world) {
		return func(w *world) {
			status := &tugv1.ContainerStatus{Ports: []*tugv1.Port{{HostIp: ip, Published: 5432, Protocol: "tcp"}}}
			w.Projects = []*tugv1.ProjectStatus{{Name: "p", Replicas: []*tugv1.ReplicaStatus{{Service: "db", Node: "n1", Status: status}}}}
		}
	}
	for name, test := range map[string]struct {
		damage func(*world)
		want   string
	}{
		"sound":             {func(*world) {}, ""},
		"controller down":   {func(w *world) { w.Controllers[2].State = tugv1.ControllerState_CONTROLLER_STATE_DOWN }, "the loss of one more stops deploys"},
		"chains missing":    {at(machine, func(_ context.Context, a answer) { a.DockerChainsMissing = true }), "BROKEN nodes: Docker's iptables chains are gone"},
		"not forwarded":     {at(listen, func(_ context.Context, a answer) { a.DropsForwarded = true }), "BROKEN overlay: not forwarded: the firewall of n3 drops packets between its containers and those of n1, n2"},
		"two controllers":   {func(w *world) { w.Controllers = w.Controllers[:2] }, "WARNING controllers: 2 controllers survive no more"},
		"two, external":     {func(w *world) { w.Controllers, w.ExternalEtcd = w.Controllers[:2], true }, ""},
		"offline":           {func(w *world) { w.last.Online = false }, "BROKEN nodes: n3 is offline"},
		"address lost":      {func(w *world) { w.last.OverlayProblem = model.MissingAddress(w.last.Address) }, "BROKEN nodes: n3 has lost its address"},
		"mute":              {at(clock, hang), "BROKEN nodes: n3 is online but did not answer"},
		"no Docker":         {at(machine, func(_ context.Context, a answer) { a.Problem = "gone" }), "BROKEN nodes: Docker does not answer on n3: gone"},
		"no balancer":       {func(w *world) { w.last.ServiceAddressProblem = "not root" }, "WARNING nodes: there are no service addresses on n3, so callers there can lose a service that rolls: not root"},
		"old agent":         {func(w *world) { w.last.Version = "v0" }, "WARNING versions: tugd is v0 on n3"},
		"failed upgrade":    {func(w *world) { w.last.IngressUpgradeProblem = "no space" }, "WARNING nodes: the ingress of n3 still serves with its earlier version or flags: no space"},
		"old ingress":       {func(w *world) { w.last.Ingress, w.last.Level = true, 2 }, "WARNING versions: the ingress is older than its agent on n3"},
		"clock ahead":       {skew(5 * time.Second), "WARNING clocks: the clock of n3 is 5s ahead"},
		"clock far behind":  {skew(-time.Hour), "BROKEN clocks: the clock of n3 is 1h0m0s behind"},
		"slow link":         {at(clock, func(context.Context, answer) { time.Sleep(2500 * time.Millisecond) }), ""},
		"low disk":          {at(machine, func(_ context.Context, a answer) { a.Disks[0].Free = 5 << 30 }), "WARNING disk: /data on n3 has 5GiB free"},
		"no inodes":         {at(machine, func(_ context.Context, a answer) { a.Disks[0].FreeInodes = 3 }), "BROKEN disk: /data on n3 has 3 inodes"},
		"full leader":       {func(w *world) { w.Disk.Free = 0 }, "BROKEN disk: /data on the leader"},
		"not renewed":       {at(machine, func(_ context.Context, a answer) { a.CertificateExpiresAt = timestamppb.Now() }), "WARNING certificates: the certificate of the node n3"},
		"fresh host":        {certificate(60*day, ""), ""},
		"ageing host":       {certificate(3*day, ""), "WARNING certificates: the certificate of h"},
		"short life":        {shortLived(2 * day), ""},
		"short life ending": {shortLived(day / 2), "WARNING certificates: the certificate of h"},
		"expired host":      {certificate(-day, "no DNS"), "BROKEN certificates: h (project p) has no valid certificate: no DNS"},
		"private bind":      {bind("100.64.0.1"), ""},
		"public bind":       {bind("::"), "WARNING binds: db (project p) is open on [::]:5432/tcp of n1"},
		"public address":    {func(w *world) { w.last.Address = "192.0.2.3" }, ""},
		"public and old":    {func(w *world) { w.last.Address, w.last.WireguardKey = "192.0.2.3", nil }, "WARNING overlay: n3 gets no new link that must be encrypted"},
		"still in clear":    {func(w *world) { w.last.ClearPeers = []string{"10.0.0.1"} }, "WARNING overlay: the overlay from n3 to n1 is not yet encrypted: UDP 4792"},
		"tunnel down":       {func(w *world) { w.last.TunnelProblem = "taken" }, "BROKEN overlay: the WireGuard tunnel of n3 is down: taken"},
		"tunnel blocked": {func(w *world) {
			w.last.Address = "192.0.2.3"
			at(collect, func(_ context.Context, a answer) { a.Arrived = nil })(w)
		}, "BROKEN overlay: blocked: no encrypted packet reaches n3 from"},
		"old restic": {func(w *world) {
			w.last.ResticProblem = "has restic 0.12, which is too old; install restic 0.14 or later"
		}, "WARNING programs: n3 has restic 0.12, which is too old; a node needs restic"},
		"no rsync": {func(w *world) {
			w.Nodes[0].RsyncProblem, w.last.RsyncProblem = "has no rsync; install rsync", "has no rsync; install rsync"
		}, "WARNING programs: each of n1, n3 has no rsync; a node needs rsync"},
		"controller without restic": {func(w *world) {
			w.Controllers[1].ResticProblem = "has no restic; install restic 0.14 or later"
		}, "WARNING programs: c2 has no restic; no backup works"},
		"no root":      {func(w *world) { w.last.OverlayProblem = "no root" }, "WARNING overlay: n3 cannot join an overlay: no root"},
		"same address": {func(w *world) { w.last.Address = "10.0.0.1" }, "BROKEN overlay: n1 and n3 both have"},
		"other family": {func(w *world) { w.last.Address = "fd00::3" }, "no network spans IPv4 and IPv6"},
		"port taken":   {at(listen, func(_ context.Context, a answer) { a.Problem = "taken" }), "BROKEN overlay: n3 cannot take part in the overlay: taken"},
		"stalls":       {at(send, hang), "n3 cannot take part in the overlay: its agent stopped answering"},
		"narrow link":  {at(listen, func(_ context.Context, a answer) { a.Mtu = 1400 }), ""},
		"blocked":      {at(collect, func(_ context.Context, a answer) { a.Arrived = nil }), "BROKEN overlay: blocked: no VXLAN packet reaches n3 from"},
		"narrow path":  {at(collect, func(_ context.Context, a answer) { a.Arrived["10.0.0.2"] = 1420 }), "MTU too small: packets of 1420 bytes pass between n3 and n2,"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(3)
				test.damage(w)
				if got := w.faults(t); len(got) != min(len(test.want), 1) || !strings.Contains(strings.Join(got, ""), test.want) {
					t.Errorf("got %q, want %q", got, test.want)
				}
			})
		})
	}
}

func TestOneNodesFaultIsBlamedOnThatNode(t *testing.T) {
	for want, test := range map[string]struct {
		carried uint32
		in, out bool
	}{
		"BROKEN overlay: blocked: no VXLAN packet reaches n2 from":             {in: true},
		"BROKEN overlay: blocked: no VXLAN packet from n2 reaches":             {out: true},
		"BROKEN overlay: MTU too small: packets of 1400 bytes pass between n2": {carried: 1400, in: true, out: true},
	} {
		w := newWorld(30)
		bad := w.Nodes[1]
		Examine(t.Context(), &w.Evidence, w.ask)
		for _, peer := range bad.peers {
			if test.in {
				bad.arrived[peer.Address] = test.carried
			}
			if test.out {
				peer.arrived[bad.Address] = test.carried
			}
		}
		if got := w.problems(t); len(got) != 1 || !strings.HasPrefix(got[0], want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALargeClusterGetsBoundedWorkAndFindings(t *testing.T) {
	for nodes, want := range map[int]int64{1: 0, 2: 2, 4: 12, 17: 17 * 16, 1000: 1000 * 16} {
		if w := newWorld(nodes); len(w.faults(t)) > 0 || w.paths.Load() != want {
			t.Errorf("%d nodes tried %d paths; want %d, and no fault", nodes, w.paths.Load(), want)
		}
	}
	w := newWorld(1000)
	for _, n := range w.Nodes {
		n.Online = false
	}
	if got := w.faults(t); len(got) != maxFindings+1 || got[maxFindings] != "BROKEN nodes: and 980 more" {
		t.Errorf("got %q", got)
	}
}

func TestAProblemOfSeveralNodesIsOneFinding(t *testing.T) {
	for want, damage := range map[string]func(*Node){
		"WARNING overlay: n1, n2, n3 cannot join an overlay: no root":       func(n *Node) { n.OverlayProblem = "no root" },
		"BROKEN overlay: n1, n2, n3 cannot take part in the overlay: taken": func(n *Node) { n.probeProblem = "taken" },
		"BROKEN nodes: Docker does not answer on n1, n2, n3: gone":          func(n *Node) { n.machine.Problem = "gone" },
		"BROKEN nodes: the ingress of n1, n2, n3 does not serve: port 80":   func(n *Node) { n.IngressProblem = "port 80" },
	} {
		w := newWorld(3)
		Examine(t.Context(), &w.Evidence, w.ask)
		for _, n := range w.Nodes {
			damage(n)
		}
		if got := w.problems(t); len(got) != 1 || got[0] != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheAdviceFitsTheCause(t *testing.T) {
	certificate := func(c *tugv1.CertificateStatus) func(*world) {
		return func(w *world) {
			w.Projects = []*tugv1.ProjectStatus{{Name: "p", Certificates: []*tugv1.CertificateStatus{c}}}
		}
	}
	const limited = "h: the ACME server refused: too many; wait for its rate limit to pass"
	for name, test := range map[string]struct {
		damage      func(*world)
		check, want string
	}{
		"rate limit": {
			certificate(&tugv1.CertificateStatus{Host: "h", Problem: limited}), "certificates",
			"BROKEN h (project p) has no valid certificate: the ACME server refused: too many | wait for its rate limit to pass",
		},
		"rate limit at a renewal": {
			certificate(&tugv1.CertificateStatus{Host: "h", Problem: limited, ExpiresAt: timestamppb.New(time.Now().Add(day))}),
			"certificates", "was not renewed: the ACME server refused: too many | wait for its rate limit to pass",
		},
		"no node to ask for its certificate": {
			func(w *world) { w.last.Online = false }, "certificates", "SKIPPED no node answers, and no host has a certificate | ",
		},
		"full disk beside an external etcd": {
			func(w *world) { w.Disk.Free, w.ExternalEtcd = 0, true }, "disk", "| free or add space there; uploads fail on a full disk",
		},
	} {
		w := newWorld(1)
		test.damage(w)
		Examine(t.Context(), &w.Evidence, w.ask)
		for _, f := range Diagnose(&w.Evidence) {
			got := fmt.Sprintf("%s %s | %s", f.Severity, f.Message, f.Mend)
			if f.Check == test.check && !strings.HasSuffix(got, test.want) {
				t.Errorf("%s: got %q, want %q", name, got, test.want)
			}
		}
	}
}
