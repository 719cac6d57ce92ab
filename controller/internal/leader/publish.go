package leader

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/dataplan"
	"github.com/tugctl/tug/controller/internal/jobs"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/secrets"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/placement"
)

// publisher makes the nodes' plans, sends them to the agents, and wakes the projects' watchers.
type publisher struct {
	etcd       *store.Term
	cluster    *placement.Cluster
	projects   *projectTable
	nodes      *nodes.Registry
	holds      *restore.Holds
	logins     secrets.Logins
	certs      *certs.Provisioner
	neighbours *neighbourhood

	// sent numbers the term's plans.
	sent uint64
	// changed is notified whenever any project's status may have changed.
	changed wait.Broadcast
}

// plansOf returns a project's plans, by node. Each has the serial of the sent plan, so that the two can be compared.
func (pub *publisher) plansOf(p *state.Project, sent map[string]*tugv1.NodePlan) map[string]*tugv1.NodePlan {
	plans := placement.Plans(pub.cluster, p.State, p.Definitions, p.Reports)
	jobs.WithholdRestored(plans, p, pub.etcd.Generation)
	dataplan.Transfers{Project: p, Cluster: pub.cluster, Record: pub.recordOf, Plans: plans, Generation: pub.etcd.Generation}.Add()
	dataplan.AddBackups(plans, pub.cluster, p, pub.nodes.Node)
	for node, plan := range plans {
		plan.Serial = sent[node].GetSerial()
		pub.addCertificates(plan)
		pub.logins.AddTo(plan, p.Logins())
	}
	return plans
}

// recordOf returns nil for a node that has been removed.
func (pub *publisher) recordOf(node string) *tugv1.NodeRecord {
	record, _ := pub.nodes.Record(node)
	return record
}

func (pub *publisher) addCertificates(plan *tugv1.NodePlan) {
	for _, host := range autoHostsOf(plan) {
		known := pub.certs.Lookup(host)
		plan.Challenges = append(plan.Challenges, known.Challenges...)
		if known.Certificate != nil {
			plan.Certificates = append(plan.Certificates, known.Certificate)
		}
	}
}

// publish sends the plans that changed and wakes the project's watchers. Its state must have been stored.
func (pub *publisher) publish(p *project) {
	if p.needsPlans {
		pub.replan(p)
	}
	p.changed.Notify()
	pub.changed.Notify()
}

func (pub *publisher) replan(p *project) {
	pub.neighbours.refresh(p)
	before, name := p.plans, p.State.Name
	p.plans, p.needsPlans = pub.plansOf(&p.Project, before), false
	for node, plan := range p.plans {
		if !proto.Equal(plan, before[node]) {
			pub.sent++
			plan.Serial = fmt.Sprintf("%d.%d.%d", pub.etcd.Generation, pub.etcd.Epoch().Revision, pub.sent)
			pub.send(node, name)
		}
	}
	for node := range before {
		if p.plans[node] == nil {
			pub.send(node, name)
		}
	}
	pub.projects.indexNodes(p)
	pub.certs.Want(name, p.autoHosts())
}

// send queues a node's plan for a project, or a drop if it has none.
// A node is told to hold instead if it is too old for the plan, or the project is held after a restore.
func (pub *publisher) send(node, project string) {
	session := pub.nodes.Session(node)
	if session == nil {
		return // It gets every plan when it connects.
	}
	var plan *tugv1.NodePlan
	if p := pub.projects.get(project); p != nil {
		plan = p.plans[node]
	}
	// With a serial of its own, the real plan that follows is sure to be answered.
	hold := &tugv1.NodePlan{Project: project, Hold: true, Serial: plan.GetSerial() + "-held", Logins: plan.GetLogins()}
	switch {
	case nodes.CheckPlan(pub.nodes.Node(node), plan) != nil:
		plan = hold
	case pub.holds.Held(project) || (plan == nil && pub.holds.HasSaved(node, project)):
		hold.Preparation = plan.GetPreparation()
		plan = hold
	default:
		pub.holds.ForgetSaved(node, project)
	}
	session.SetPlan(project, plan)
}
