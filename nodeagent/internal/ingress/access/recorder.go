// Package access records the requests that the ingress serves: an entry in the project's access log, and counts for
// the route's metrics. The ingress process writes with a Recorder, and the agent reads with a Reader.
package access

import (
	"cmp"
	"path/filepath"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/journal"
)

// storeIn returns the access logs in an ingress's folder.
func storeIn(dir string) journal.Store {
	return journal.Store{Dir: filepath.Join(dir, "access"), MaxBytes: 256 << 20, MaxAge: model.LogRetention}
}

// A Recorder holds the access logs and counts of an ingress process.
type Recorder struct {
	dir    string
	writer *journal.Writer

	mu       sync.Mutex
	projects map[string]*Project
}

// A Project is what is recorded for one plan. It does not change.
type Project struct {
	id     string
	log    *journal.Log
	routes map[routeKey]*Route
}

// A routeKey has no path for the requests to a host that no route takes.
type routeKey struct{ host, path string }

func keyOf(host string, planned *tugv1.RoutePlan) routeKey {
	path := cmp.Or(planned.GetRoute().GetPath(), "/")
	// A host can have two routes with one path, if one of them matches it as text.
	if planned.GetRoute().GetTextPrefix() && path != "/" {
		path += "..."
	}
	return routeKey{host, path}
}

// A Route is where the requests of one route are recorded.
type Route struct {
	service string
	// log is nil if they are left out of the access log.
	log    *journal.Log
	counts *counts
}

// NewRecorder returns a recorder for the ingress whose folder is dir. It must be closed.
func NewRecorder(dir string) *Recorder {
	return &Recorder{dir: dir, writer: journal.NewWriter(storeIn(dir)), projects: map[string]*Project{}}
}

// Set follows a project's plan. The routes that stay keep their counts. It deletes no log: a node cannot tell a
// project that is removed from one that has no route there for a while, so that is left to the controller.
func (r *Recorder) Set(name string, plan *tugv1.NodePlan) *Project {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := &Project{id: plan.GetProjectId(), routes: map[routeKey]*Route{}}
	var kept map[routeKey]*Route
	if old := r.projects[name]; old != nil && old.id == next.id {
		kept = old.routes
	}
	if len(plan.GetRoutes()) == 0 {
		delete(r.projects, name)
		return next
	}
	next.log, r.projects[name] = r.writer.Open(journal.ProjectLog(name, next.id)), next
	add := func(key routeKey, service string, logged bool) {
		route := &Route{service: service, counts: &counts{}}
		if old := kept[key]; old != nil {
			route.counts = old.counts
		}
		if logged {
			route.log = next.log
		}
		next.routes[key] = route
	}
	// What no route takes is logged unless all the host's routes are left out.
	logged := map[string]bool{}
	for _, planned := range plan.GetRoutes() {
		for _, host := range planned.GetRoute().GetHosts() {
			add(keyOf(host, planned), planned.GetService(), !planned.GetRoute().GetNoAccessLog())
			logged[host] = logged[host] || !planned.GetRoute().GetNoAccessLog()
		}
	}
	for host := range logged {
		add(routeKey{host: host}, "", logged[host])
	}
	return next
}

// Route returns where to record the requests of one of the plan's routes.
func (p *Project) Route(host string, planned *tugv1.RoutePlan) *Route {
	return p.routes[keyOf(host, planned)]
}

// Unrouted returns where to record the requests to one of the plan's hosts that no route takes.
func (p *Project) Unrouted(host string) *Route { return p.routes[routeKey{host: host}] }

// Close writes the last entries.
func (r *Recorder) Close() { r.writer.Close() }
