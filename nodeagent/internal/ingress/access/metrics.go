package access

import (
	"strconv"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/metrics"
)

var (
	requestsTotal = metrics.Counter("tug_ingress_requests_total", "The requests that have ended, by class of status.",
		"project", "service", "host", "path", "status")
	errorsTotal = metrics.Counter("tug_ingress_errors_total", "The requests that failed on the server's side.",
		"project", "service", "host", "path")
	latency = metrics.Histogram("tug_ingress_latency_seconds", "The time from a request's end to its response's start.",
		"project", "service", "host", "path")
	droppedTotal = metrics.Counter("tug_ingress_access_log_dropped_total",
		"The entries that were left out of the access log because the disk was slow or full.", "project")
)

// Measure asks the ingress for its counts, and adds nothing if it does not answer.
func (r Reader) Measure(s metrics.Scrape) {
	counts, err := r.Counts()
	if err != nil {
		return
	}
	for _, project := range counts.GetProjects() {
		s.Add(droppedTotal, float64(project.GetDropped()), project.GetProject())
		for _, route := range project.GetRoutes() {
			measureRoute(s, project.GetProject(), route)
		}
	}
}

func measureRoute(s metrics.Scrape, project string, route *tugv1.RouteCounts) {
	upTo, count := map[float64]uint64{}, uint64(0)
	for i, n := range route.GetLatencies() {
		if count += n; i < len(latencyBounds) {
			upTo[latencyBounds[i].Seconds()] = count
		}
	}
	// A route shows its zeros, so that its first error is an increase. On most hosts every request has a route.
	if route.GetPath() == "" && count == 0 {
		return
	}
	labels := []string{project, route.GetService(), route.GetHost(), route.GetPath()}
	for i, n := range route.GetRequests() {
		s.Add(requestsTotal, float64(n), append(labels, strconv.Itoa(i+1)+"xx")...)
	}
	s.Add(errorsTotal, float64(route.GetErrors()), labels...)
	s.Buckets(latency, upTo, count, route.GetLatencySum().AsDuration().Seconds(), labels...)
}
