package reconciler

import (
	"fmt"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/hosts"
)

// backupPause has a check of each kind that would fail at once, on a paused container and on one that depends on it.
func backupPause(r *rig) {
	const probe = `spec {healthcheck {test: ["CMD", "/app", "probe", "%s"] interval {nanos: 300000000} timeout {seconds: 2} retries: 1}}`
	probed := r.put("probed", "a",
		`health {type: HEALTH_TYPE_HTTP port: 80 path: "/healthz" interval {nanos: 100000000} timeout {seconds: 2} retries: 1}`)
	checked := r.put("checked", "a", fmt.Sprintf(probe, "http://localhost/healthz"))
	caller := r.put("caller", "a", fmt.Sprintf(probe, "http://"+probed.Endpoints[0].Address+"/healthz"))
	r.apply()
	ids := []string{r.await(probed, "READY").Id, r.await(checked, "READY").Id}
	r.await(caller, "READY")
	before := len(r.allReports())

	awaitDocker := func(c *tugv1.ContainerPlan, status string, after time.Time) {
		hosts.Eventually(r, patience, "Docker to call "+c.Name+" "+status, func() error {
			if h := r.inspect(c).State.Health; h.Status != status || !h.Log[len(h.Log)-1].Start.After(after) {
				return fmt.Errorf("it is %s", h.Status)
			}
			return nil
		})
	}
	end := r.set.node.Engine.Pauses.Begin(r.plan.Project, ids)
	for _, id := range ids {
		r.must(r.host.Docker.ContainerPause(r.Context(), id))
	}
	// By then the agent's probe has timed out too.
	awaitDocker(caller, "unhealthy", time.Now())
	for _, id := range ids {
		r.must(r.host.Docker.ContainerUnpause(r.Context(), id))
	}
	end()
	awaitDocker(caller, "healthy", time.Now())
	awaitDocker(checked, "healthy", time.Now())
	for _, report := range r.allReports()[before:] {
		for _, s := range report.Containers {
			if s.State != tugv1.ContainerState_CONTAINER_STATE_READY {
				r.Errorf("a report has %v", s)
			}
		}
	}

	r.must(r.host.Docker.ContainerPause(r.Context(), ids[1]))
	r.await(checked, "UNHEALTHY", says("it is paused"))
}
