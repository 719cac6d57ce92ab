package leader

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/wait"
)

// reportSource is who reports, and on what.
type reportSource struct {
	session *nodes.Session
	project string
}

// inbox holds the latest report from each source. It has a lock of its own, so
// that reports gather into one batch while a pass waits for etcd.
type inbox struct {
	wake chan<- struct{}

	mu      sync.Mutex
	reports map[reportSource]*tugv1.Report
}

func (in *inbox) put(session *nodes.Session, report *tugv1.Report) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.reports == nil {
		in.reports = map[reportSource]*tugv1.Report{}
	}
	in.reports[reportSource{session, report.Project}] = report
	wait.Notify(in.wake)
}

func (in *inbox) take() map[reportSource]*tugv1.Report {
	in.mu.Lock()
	defer in.mu.Unlock()
	reports := in.reports
	in.reports = nil
	return reports
}

// receive takes a report into its project, and queues the project.
func (s *stepper) receive(batch *store.Batch, session *nodes.Session, report *tugv1.Report) {
	node, p := session.Node(), s.projects.get(report.Project)
	if !s.nodes.IsCurrent(session) || !p.involves(node) {
		return
	}
	if report.Gone && p.plans[node] != nil {
		return // It answers a drop that a newer plan has superseded.
	}
	before, fromStore := p.Reports[node], p.reportedIn[node] == nil
	p.reportedIn[node] = session
	s.queue.add(p)
	s.neighbours.wake(p)
	if report.Gone {
		p.dropReport(batch, node)
		return
	}
	p.putReport(batch, node, report)
	ofRun := func(e *tugv1.Event) bool { return p.RunOf(e.Service) != nil } // A run has an event of its own.
	s.term.record(batch, slices.DeleteFunc(events.OfReport(node, before, report, fromStore), ofRun)...)
}

// putReport keeps of a report only what concerns the containers that are placed on its node.
func (p *project) putReport(batch *store.Batch, node string, report *tugv1.Report) {
	placed := map[model.Key]bool{}
	for _, c := range p.State.Containers {
		if c.Replica.Node == node {
			placed[model.KeyOf(c.Replica)] = true
		}
	}
	report.Containers = slices.DeleteFunc(report.Containers, func(c *tugv1.ContainerStatus) bool {
		key := model.KeyOf(c.GetKey())
		defer delete(placed, key) // Only the first status of a container counts.
		return !placed[key]
	})
	if stored := store.Redact(report); !proto.Equal(stored, store.Redact(p.Reports[node])) {
		batch.PutReport(node, stored)
		p.needsPlans = true // Plans depend on no more of a report than is stored.
	}
	p.Reports[node] = report
	p.reach.Note(node, report, p.plans[node])
	if p.acknowledged(node) {
		p.loadedCerts[node] = map[string]bool{}
		for _, certificate := range p.plans[node].GetCertificates() {
			p.loadedCerts[node][certificate.Host] = true
		}
	}
}

func (p *project) dropReport(batch *store.Batch, node string) {
	if p.Reports[node] != nil {
		delete(p.Reports, node)
		p.reach.Forget(node)
		batch.DeleteReport(p.State.Name, node)
		p.needsPlans = true
	}
}
