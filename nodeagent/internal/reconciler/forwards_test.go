package reconciler

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	docker "github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
	"github.com/tugctl/tug/test/hosts"
)

// The probe serves the app on port 80, its own endpoints on 81, and a UDP echo on 7.
func portsAreForwarded(r *rig) {
	probe := fmt.Sprintf(`entrypoint{values:"/probe"} mounts{type:MOUNT_TYPE_BIND source:%q target:"/probe" read_only:true}`,
		hosts.Build(r.T, "./nodeagent/internal/overlay/testdata/probe"))
	web := r.put("web", "a", `ready_port:80 ports{host_ip:"127.0.0.1" target:80 protocol:"tcp"} spec{`+probe+` restart:RESTART_POLICY_ALWAYS
		forwards{port:80 target:81 protocol:"tcp"} forwards{port:90 target:80 protocol:"tcp"} forwards{port:53 target:7 protocol:"udp"}}`)
	for port := range uint32(1997) { // As many as a container may have.
		web.Spec.Forwards = append(web.Spec.Forwards, &tugv1.Forward{Port: 1000 + port, Target: 7, Protocol: "udp"})
	}
	caller := r.put("caller", "a", `ready_port:80 spec{`+probe+`}`)
	r.apply()
	r.await(caller, "READY")
	first := r.await(web, "READY")

	// Only the app has this path.
	const app, missing = "/file?path=/etc/hosts", "404 page not found"
	size := func(from *tugv1.ContainerPlan, target string) string {
		return r.ask(from.Endpoints[0].Address+":81", "/size?url="+url.QueryEscape("http://"+target))
	}
	reachesProbe := func(from *tugv1.ContainerPlan, port string) bool {
		got := size(from, "web:"+port+app)
		if strings.Contains(got, "refused") {
			r.Fatalf("%s dials port %s: %s", from.Name, port, got)
		}
		return got == fmt.Sprint(len(missing)+1)
	}
	check := func(status *tugv1.ContainerStatus) {
		r.Helper()
		for _, from := range []*tugv1.ContainerPlan{caller, web} {
			if !reachesProbe(from, "80") || reachesProbe(from, "90") {
				r.Errorf("from %s, 80 should lead to 81, and 90 to 80 and no further", from.Name)
			}
		}
		response, err := r.host.HTTPClient().Post("http://"+caller.Endpoints[0].Address+":81/send?reply=1&to=web:53", "", strings.NewReader("ping"))
		r.must(err)
		defer response.Body.Close()
		if response.StatusCode != 200 {
			r.Errorf("a datagram to port 53 got no echo: %s", response.Status)
		}
		for _, address := range []string{web.Endpoints[0].Address, fmt.Sprint("127.0.0.1:", status.Ports[0].Published)} {
			r.contains(r.ask(address, app), "localhost")
		}
	}
	check(first)

	r.ask(web.Endpoints[0].Address, "/exit?code=1")
	second := r.await(web, "READY", startedAfter(first))
	check(second)

	r.stop()
	check(second)
	r.must(r.host.Docker.ContainerRestart(r.Context(), web.Name, docker.StopOptions{}))
	r.start()
	check(r.await(web, "READY", startedAfter(second)))

	// What dials from the gateway of a node that joins is that node's ingress.
	r.plan.Networks[0].Peers = []*tugv1.Peer{{Address: "10.0.0.2", Neighbours: []*tugv1.Neighbour{{Address: caller.Endpoints[0].Address}}}}
	r.apply()
	r.eventually("false", func() string { return fmt.Sprint(reachesProbe(caller, "80")) })
}

func TestAContainerIsNotReadyWithoutItsForwards(t *testing.T) {
	key, now := model.Key{Service: "web"}, time.Now()
	c := &container.Container{
		Key:    key,
		Plan:   &tugv1.ContainerPlan{Spec: &tugv1.ContainerSpec{Forwards: []*tugv1.Forward{{Port: 80, Target: 81, Protocol: "tcp"}}}},
		Docker: &engine.Container{State: docker.StateRunning, StartedAt: now.Add(-time.Minute)}, Inspected: now,
	}
	for _, test := range []struct {
		last retryState
		want string
	}{
		{retryState{}, "STARTING "},
		{retryState{err: errors.New("not root"), count: 1}, "FAILED cannot forward port 80/tcp to 81: not root"},
		{retryState{err: procfs.ErrNoProcess, count: 1}, "STARTING "},
		{retryState{err: procfs.ErrNoProcess, count: processTries}, "FAILED cannot forward port 80/tcp to 81: " + procfs.ErrNoProcess.Error()},
	} {
		s := status(&state{now: now, retries: map[step]retryState{containerStep(container.ForwardPorts, key): test.last}}, c)
		if got := s.State.String() + " " + s.Diagnosis.GetMessage(); got != "CONTAINER_STATE_"+test.want {
			t.Errorf("after %v: got %q, want %q", test.last.err, got, test.want)
		}
	}
}
