package chaos

import (
	"context"
	"fmt"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
)

// An operation is what an operator does with the ledger's data.
type operation string

const (
	move    operation = "a move"
	restore operation = "a restore"
	backUp  operation = "a backup"
)

// A step is a point in an operation at which a fault strikes.
type step struct {
	operation operation
	name      string
	// event is what Docker says of the ledger's container when the step begins. With none, the status tells of a copy.
	event events.Action
}

var steps = []*step{
	{move, "copying", ""},
	{move, "stopping", events.ActionKill},
	{move, "in its last pass", events.ActionDie},
	{move, "switched", events.ActionCreate},
	{restore, "copying", ""},
	{restore, "stopping", events.ActionKill},
	{restore, "switched", events.ActionCreate},
	{backUp, "paused", events.ActionPause},
	{backUp, "uploading", events.ActionUnPause},
}

// dataKinds returns every way to fail, at every step.
func dataKinds() (all []*kind) {
	ways := []kind{
		{name: "kill the leader", target: theLeader, strike: killController, longest: briefly, sparesNodes: true},
		{name: "kill the source's agent", target: theSource, strike: killAgent, longest: pastGrace, silences: true},
		{name: "kill the destination's agent", target: theDestination, strike: killAgent, longest: pastGrace, silences: true},
		{name: "kill the source's Docker", target: theSource, strike: killDocker, longest: briefly, silences: true, stopsContainers: true},
		{name: "kill the destination's Docker", target: theDestination, strike: killDocker, longest: briefly, silences: true, stopsContainers: true},
		{name: "part the nodes", target: theSource, strike: partNodes, longest: pastGrace, silences: true, cutsPaths: true},
	}
	for _, s := range steps {
		for _, k := range ways {
			k.name, k.step, k.changes = fmt.Sprintf("%s while %s is %s", k.name, s.operation, s.name), s, []change{noChange}
			all = append(all, &k)
		}
	}
	return all
}

func theSource(_ *world, e *episode) *cluster.Node      { return e.data.source }
func theDestination(_ *world, e *episode) *cluster.Node { return e.data.destination }

func killDocker(w *world, e *episode) func() { return e.target.KillDocker(w.t) }

func partNodes(w *world, e *episode) func() {
	e.other = e.data.destination
	return e.target.PartitionFrom(w.t, e.other.Host)
}

// An operationRun is an operation in one episode. The bytes go from its source to its destination.
type operationRun struct {
	*step
	source, destination *cluster.Node
	// to is where the ledger is to run afterwards.
	to *cluster.Node
	// backup is what a restore brings back.
	backup  *ledgerBackup
	command *deploy
	// missed means that the command ended before the step was seen.
	missed bool
}

// planOperation chooses the nodes. One restore in three is in place.
func (w *world) planOperation(s *step, pick int) *operationRun {
	l := w.ledger
	run := &operationRun{step: s, source: l.node, destination: l.otherNode(), to: l.otherNode()}
	switch s.operation {
	case move:
	case backUp:
		run.destination, run.to = l.repository, l.node
	case restore:
		if run.backup = l.backup; pick%3 == 0 {
			run.source, run.destination, run.to = l.repository, l.node, l.node
		}
	}
	return run
}

func (run *operationRun) arguments() []string {
	switch run.operation {
	case move:
		return []string{"volume", "move", ledgerVolume, run.to.Name, "-p", ledgerProject}
	case restore:
		return []string{"restore", "-p", ledgerProject, "--from", run.backup.Id, "--node", run.to.Name, "--yes"}
	case backUp:
	}
	return []string{"backup", "run", "-p", ledgerProject}
}

// startOperation returns when the operation has come to its step.
func (w *world) startOperation(run *operationRun) {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	reached := make(chan struct{})
	if run.event == "" {
		go w.watchForCopy(ctx, reached)
	} else {
		w.watchForEvent(ctx, run, reached)
	}
	run.command = w.startDeploy(run.arguments())
	select {
	case <-reached:
	case <-run.command.done:
		run.missed = true
	}
}

func (w *world) watchForCopy(ctx context.Context, reached chan<- struct{}) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if status := (&tugv1.ProjectStatus{}); w.ask(status, "status", "-p", ledgerProject) == nil && len(status.Transfers) > 0 {
			close(reached)
			return
		}
	}
}

// watchForEvent returns once it is listening.
func (w *world) watchForEvent(ctx context.Context, run *operationRun, reached chan<- struct{}) {
	on := w.ledger.node
	if run.event == events.ActionCreate {
		on = run.to
	}
	wanted := filters.NewArgs(filters.Arg("label", "tug.service="+ledgerProject), filters.Arg("event", string(run.event)))
	messages, _ := on.Docker.Events(ctx, events.ListOptions{Filters: wanted}) // After an error, the step counts as missed.
	go func() {
		select {
		case <-messages:
			close(reached)
		case <-ctx.Done():
		}
	}()
}
