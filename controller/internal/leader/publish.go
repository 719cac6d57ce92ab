package leader

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/rollout"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// plansOf returns a project's plans, by node. Each has the serial of the one that was sent, so that the two can be compared.
func (l *Leader) plansOf(p *rollout.Project, sent map[string]*tugv1.NodePlan) map[string]*tugv1.NodePlan {
	plans := placement.Plans(l.cluster, p.State, p.Definitions, p.Reports)
	for node, plan := range plans {
		plan.Serial = sent[node].GetSerial()
		l.addCertificates(plan)
		l.addLogins(plan, p.Logins())
	}
	return plans
}

// publish sends the plans that changed and wakes the project's watchers. Its state must have been stored.
func (l *Leader) publish(p *project) {
	if p.stale {
		l.replan(p)
	}
	close(p.changed)
	close(l.changed)
	p.changed, l.changed = make(chan struct{}), make(chan struct{})
}

func (l *Leader) replan(p *project) {
	before, name := p.plans, p.State.Name
	p.plans, p.stale = l.plansOf(&p.Project, before), false
	for node, plan := range p.plans {
		if !proto.Equal(plan, before[node]) {
			l.plansSent++
			plan.Serial = fmt.Sprintf("%d.%d.%d", l.term.Generation, l.term.Epoch().Revision, l.plansSent)
			l.send(node, name)
		}
	}
	for node := range before {
		if p.plans[node] == nil {
			l.send(node, name)
		}
	}
	l.index(p)
	l.certs.Want(name, p.autoHosts())
}

// send queues a node's plan for a project, or a drop if it has none.
func (l *Leader) send(node, project string) {
	session := l.sessionOf(node)
	if session == nil {
		return // It gets every plan when it connects.
	}
	var plan *tugv1.NodePlan
	if p := l.projects[project]; p != nil {
		plan = p.plans[node]
	}
	// With a serial of its own, the real plan that follows is sure to be answered.
	hold := &tugv1.NodePlan{Project: project, Hold: true, Serial: plan.GetSerial() + "-held", Logins: plan.GetLogins()}
	switch saved := l.nodes[node].saved; {
	case checkPlanLevel(l.facts(node), plan) != nil:
		plan = hold
	case l.held(project) || (plan == nil && saved[project] != nil):
		hold.Preparation = plan.GetPreparation()
		plan = hold
	default:
		delete(saved, project)
	}
	session.setPlan(project, plan)
}

// acknowledged reports whether a node has said that its latest plan is in force.
func (p *project) acknowledged(node string) bool {
	return p.Reports[node].GetSerial() == p.plans[node].GetSerial()
}
