package stats

import (
	"errors"
	"syscall"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// traffic turns the ingress's running counts into what each route has gained.
type traffic struct {
	// ask is nil on a node without an ingress.
	ask func() (*tugv1.IngressCounts, error)
	// last is nil until the ingress has answered. It outlives the agent, so its first counts may be of any age.
	last map[route]count
}

type route struct{ project, host, path string }

type count struct{ requests, errors uint64 }

// gained returns, by project, the routes that have had requests since the ingress last answered.
func (t *traffic) gained() map[string][]*tugv1.RouteTraffic {
	if t.ask == nil {
		return nil
	}
	counts, err := t.ask()
	if t.last == nil && (errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)) {
		// No ingress runs yet, so all that one counts later is new.
		t.last = map[route]count{}
	}
	if err != nil {
		return nil
	}
	gains, current := map[string][]*tugv1.RouteTraffic{}, map[route]count{}
	for _, project := range counts.GetProjects() {
		for _, r := range project.GetRoutes() {
			key, now := route{project.GetProject(), r.GetHost(), r.GetPath()}, count{errors: r.GetErrors()}
			for _, n := range r.GetRequests() {
				now.requests += n
			}
			was := t.last[key]
			if now.requests < was.requests || now.errors < was.errors {
				// A new ingress process counts from zero.
				was = count{}
			}
			if current[key] = now; t.last != nil && now != was {
				gains[key.project] = append(gains[key.project], &tugv1.RouteTraffic{
					Host: key.host, Path: key.path, Service: r.GetService(),
					Requests: now.requests - was.requests, Errors: now.errors - was.errors,
				})
			}
		}
	}
	t.last = current
	return gains
}
