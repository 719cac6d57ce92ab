package step

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/reschedule"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestARestoreFindsDataThatWasFirstWrittenAfterTheBackup(t *testing.T) {
	for _, node := range simNodes {
		t.Run(node, func(t *testing.T) {
			s := newSim(t)
			s.deploy(svc("db", "v1", withData))
			// The backup has the replica placed, and not yet launched.
			backup := s.project.State
			found := proto.CloneOf(backup.Pins[0])
			found.Node = node
			backup.Containers, backup.Pins[0].Used = nil, false
			clear(s.project.Reports)

			d := s.draft()
			AfterRestore(d, transfer.History{Mounted: []*tugv1.Pin{found}}, func(*tugv1.Container) bool { return false })
			reschedule.Run(d, s.cluster)
			s.keep(d)
			var first *tugv1.NodePlan
			s.afterRound = func() {
				if plan := s.applied[node]; first == nil && len(plan.GetContainers()) > 0 {
					first = plan
				}
			}
			s.settle()
			if len(first.GetVolumes()) != 1 || !first.Volumes[0].MustExist || len(s.project.State.Containers) != 1 {
				t.Errorf("%s gets the plan %v, and the containers are %v", node, first, s.project.State.Containers)
			}
		})
	}
}

// First found by seeds 865, 1280 and 2306 of the simulation.
func TestAServiceWhoseLostDataIsForgottenGoesToTheCopyOnAnotherNode(t *testing.T) {
	s := newSim(t)
	s.deploy(svc("db", "v1", withData))
	s.setLost("a", true)
	d := s.draft()
	lost := d.State.Pins[0]
	volumes.Learn(d, []*tugv1.Pin{{Volume: lost.Volume, Node: "c", Used: true}})
	s.keep(d)
	s.setLost("a", false)
	status := s.project.Reports["a"].Containers[0]
	status.State, status.StartedAt = tugv1.ContainerState_CONTAINER_STATE_FAILED, nil // Its volume is missing.

	d = s.draft()
	if err := ForgetData(d, s.cluster, lost); err != nil {
		t.Fatal(err)
	}
	s.keep(d)
	s.wait(0)
	s.saw("stop db.1 v1 on a", "start db.1 v1 on c")
}
