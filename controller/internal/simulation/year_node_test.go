package simulation

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/nodes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/model"
)

// promptNode is the one node of the year. It does at once all that its plans say, and has no faults.
type promptNode struct {
	t       *testing.T
	machine machine
	session *nodes.Session
	// runs and backups hold the IDs of all that it has started, and fresh the runs that have not been audited.
	runs, backups, fresh map[string]bool
}

func newPromptNode(t *testing.T) *promptNode {
	return &promptNode{
		t: t, machine: machine{name: "a", projects: map[string]*nodeProject{}},
		runs: map[string]bool{}, backups: map[string]bool{}, fresh: map[string]bool{},
	}
}

func (n *promptNode) connect(l *leader.Leader) {
	hello := &tugv1.Node{Address: "10.0.0.1", Architecture: "amd64", DataPort: 7445, Level: compat.Level, IngressLevel: compat.Level}
	err := l.Agents.Join(n.machine.name, "key", nil)
	if err == nil {
		first := &tugv1.SessionRequest{Message: &tugv1.SessionRequest_Hello{Hello: hello}, Saved: n.machine.saved()}
		n.session, err = l.Agents.Attach(n.machine.name, first)
	}
	if err != nil {
		n.t.Fatal(err)
	}
}

// act answers the plans that have arrived, and reports whether there were any.
func (n *promptNode) act(l *leader.Leader, now time.Time) (acted bool) {
	n.session.Hear()
	n.session.Send(heartbeat) // So that Next does not wait.
	for _, message := range n.session.Next(n.t.Context()) {
		plan, project := message.GetPlan(), cmp.Or(message.GetPlan().GetProject(), message.GetDrop())
		if project == "" {
			continue
		}
		report := &tugv1.Report{Project: project, Gone: true}
		if saved := n.machine.projects[project]; plan == nil {
			delete(n.machine.projects, project)
		} else {
			if plan.Hold {
				hold := plan
				plan = proto.CloneOf(saved.plan)
				plan.Serial, plan.Preparation = hold.Serial, hold.Preparation
			}
			report = n.follow(plan, cmp.Or(saved, &nodeProject{}).plan, now)
			n.machine.projects[project] = &nodeProject{plan: plan}
		}
		l.Agents.Report(n.session, report)
		acted = true
	}
	return acted
}

func (n *promptNode) follow(plan, previous *tugv1.NodePlan, now time.Time) *tugv1.Report {
	report, stamp := &tugv1.Report{Project: plan.Project, Serial: plan.Serial, DeletedVolumes: plan.DeleteVolumes}, timestamppb.New(now)
	for _, c := range plan.Containers {
		status := &tugv1.ContainerStatus{Key: c.Key, Attempt: c.Attempt, State: ready, StartedAt: timestamppb.New(newYear)}
		switch {
		case c.Run != nil:
			if !lists(previous, model.KeyOf(c.Key)) {
				if n.runs[c.Run.Id] {
					n.t.Fatalf("at %v, the run %s is started again", now, c.Run.Id)
				}
				n.runs[c.Run.Id], n.fresh[c.Run.Id] = true, true
			}
			status.State, status.Outcome = done, &tugv1.RunOutcome{
				State: tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED, StartedAt: stamp, EndedAt: stamp, ExitCode: new(int32(0)),
			}
			if strings.HasPrefix(c.Spec.Image, "badjob") {
				status.State, status.Outcome.State, status.Outcome.ExitCode = failed, tugv1.JobRunState_JOB_RUN_STATE_FAILED, new(int32(1))
			}
		case c.Done:
			status.State = done
		}
		report.Containers = append(report.Containers, status)
	}
	if preparation := plan.Preparation; preparation != nil {
		report.Prepared = &tugv1.Prepared{Attempt: preparation.Attempt, ImageIds: map[string]string{}}
		for _, fetch := range preparation.Fetches {
			report.Prepared.ImageIds[fetch.Service] = fetch.Image
		}
	}
	for _, order := range plan.GetData().GetBackups() {
		n.backups[order.Id] = true
		report.Data = &tugv1.DataReport{Backups: []*tugv1.BackupProgress{{Key: order.Key, Ended: true, Backups: []*tugv1.Backup{{
			Name: order.Items[0].Name, Place: order.Items[0].Place, TakenAt: stamp, Path: "/data",
			Method: tugv1.BackupMethod_BACKUP_METHOD_INSTANT, Snapshot: fmt.Sprintf("%064x", len(n.backups)),
		}}}}}
	}
	return report
}
