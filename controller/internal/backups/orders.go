package backups

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// agentLevel is the first protocol level whose agents take backups.
const agentLevel = 2

// order gives a waiting run its order, once nothing is in its way. The run follows its data, and may split to do so.
func (p *pass) order(run *tugv1.BackupRun) (runs []*tugv1.BackupRun) {
	units := p.unitsOf(run)
	switch {
	case run.Order != nil:
		return []*tugv1.BackupRun{run}
	case len(units) == 0:
		return nil
	case run.NotBefore.AsTime().After(p.World.Now):
		p.wakeAt(run.NotBefore.AsTime())
		return []*tugv1.BackupRun{run}
	case len(run.Verify) > 0:
		return p.orderVerification(run, units)
	}
	for _, group := range together(p.withSameDump(units)) {
		part := &tugv1.BackupRun{
			Id: run.Id, Node: group[0].Node, Names: state.Union(namesOf(group), nil), Asked: run.Asked, Failures: run.Failures,
		}
		runs = append(runs, p.issue(part, p.backupOrder(group), group)...)
	}
	return runs
}

func (p *pass) backupOrder(group []*unit) *tugv1.BackupOrder {
	pause, _ := pauseOf(group, histories(p.Catalog, p.data()))
	order := &tugv1.BackupOrder{MaxPause: durationpb.New(pause), Timeout: timeoutOf(group)}
	for _, u := range group {
		if u.Place != nil {
			order.Items = append(order.Items, &tugv1.BackupItem{Name: u.Name, Place: u.Place, Exclude: u.exclude})
		}
		if u.dump != nil && !slices.Contains(order.Dumps, u.dump) {
			order.Dumps = append(order.Dumps, u.dump)
		}
	}
	return order
}

func timeoutOf(units []*unit) *durationpb.Duration {
	var longest time.Duration
	for _, u := range units {
		longest = max(longest, u.timeout)
	}
	return durationpb.New(longest)
}

// issue puts an order into a run, unless it must give way. If the node cannot follow it, the run fails.
func (p *pass) issue(run *tugv1.BackupRun, order *tugv1.BackupOrder, units []*unit) []*tugv1.BackupRun {
	if givesWay(p.State, order) {
		return []*tugv1.BackupRun{run}
	}
	order.Key, order.Id = p.newID(), run.Id
	run.Order, run.NotBefore = order, nil
	if problem := p.obstacle(run, units); problem != "" {
		return p.fail(run, problem)
	}
	p.awaitAnswer(run)
	return []*tugv1.BackupRun{run}
}

// givesWay reports whether an order must stay out of the plan. A migration would queue behind a dump's locks, and
// a release may change what a scratch container is made from.
func givesWay(s *tugv1.ProjectState, order *tugv1.BackupOrder) bool {
	return s.Active.GetTransfer() != nil || s.Active != nil && (len(order.Dumps) > 0 || order.Start != "")
}

// obstacle returns why a run's node cannot follow its order, or "".
func (p *pass) obstacle(run *tugv1.BackupRun, units []*unit) string {
	node, isBackup := p.World.Node(run.Node), len(run.Verify) == 0
	if node == nil {
		return fmt.Sprintf("%s has been removed; `tugctl restore --node` brings its data back on another node", run.Node)
	}
	for _, u := range units {
		if isBackup && slices.ContainsFunc(u.Pins, (*tugv1.Pin).GetOrphaned) {
			return fmt.Sprintf("%s has been removed since %s was last used, and may be another machine now; "+
				"start its service, or run `tugctl restore`", run.Node, u.Name)
		}
	}
	if run.Asked && node.Lost {
		return fmt.Sprintf("%s is lost; bring it back, or run `tugctl restore --node`", run.Node)
	}
	return lack(node, isBackup && slices.ContainsFunc(units, func(u *unit) bool { return u.dump == nil }))
}

// lack says what a node lacks to take backups, or "". It needs rsync only to copy files.
func lack(node *tugv1.Node, copiesFiles bool) string {
	switch {
	case node.Level < agentLevel:
		return fmt.Sprintf("the agent of %s is too old to take backups; upgrade it", node.Name)
	case node.ResticProblem != "":
		return node.Name + " " + line(node.ResticProblem)
	case node.RsyncProblem != "" && copiesFiles:
		return node.Name + " " + line(node.RsyncProblem)
	}
	return ""
}

// awaitAnswer notes that a run's node says nothing of its order, and reports whether that has lasted past the timeout.
func (p *pass) awaitAnswer(run *tugv1.BackupRun) (overdue bool) {
	if run.UnansweredSince == nil {
		run.UnansweredSince = timestamp(p.World.Now)
	}
	deadline := run.UnansweredSince.AsTime().Add(run.Order.Timeout.AsDuration())
	if p.World.Now.Before(deadline) {
		p.wakeAt(deadline)
		return false
	}
	return true
}

// Order is an entry of a node's plan.
type Order struct {
	Node  string
	Order *tugv1.BackupOrder
	// Like is the container after which the order's scratch container is made, or nil.
	Like *tugv1.Container
}

// Orders returns the orders that a project's nodes are to have. nodeOf returns nil for a node that has been removed.
func Orders(p *state.Project, nodeOf func(string) *tugv1.Node) (orders []Order) {
	for _, run := range p.State.Backups.GetRuns() {
		// An older agent would be held back from its whole plan.
		if run.Order == nil || givesWay(p.State, run.Order) || nodeOf(run.Node).GetLevel() < agentLevel {
			continue
		}
		order := proto.CloneOf(run.Order)
		for i, dump := range order.Dumps {
			order.Dumps[i] = withCommands(p, dump)
		}
		orders = append(orders, Order{Node: run.Node, Order: order, Like: scratchModel(p, run.Node, order)})
	}
	return orders
}
