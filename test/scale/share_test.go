package scale

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// share is what one node runs of one project.
type share struct {
	saved     *tugv1.SavedPlan
	startedAt map[model.Key]*timestamppb.Timestamp
}

// follow does what a plan says, or with nil drops the project, and queues the report. The caller holds a.mu.
func (a *agent) follow(project string, plan *tugv1.NodePlan) {
	var running map[model.Key]*timestamppb.Timestamp
	if old := a.shares[project]; old != nil {
		running = old.startedAt
	}
	s := &share{saved: &tugv1.SavedPlan{Project: project}, startedAt: map[model.Key]*timestamppb.Timestamp{}}
	report := &tugv1.Report{Project: project, Serial: plan.GetSerial(), Gone: plan == nil, Prepared: prepare(plan.GetPreparation())}
	for _, c := range plan.GetContainers() {
		key := model.KeyOf(c.Key)
		if s.startedAt[key] = running[key]; running[key] == nil {
			s.startedAt[key] = timestamppb.Now()
			a.tally.started++
		}
		delete(running, key)
		s.saved.Containers, s.saved.Release = append(s.saved.Containers, c.Key), max(s.saved.Release, c.Release)
		report.Containers = append(report.Containers, &tugv1.ContainerStatus{
			Key: c.Key, Attempt: c.Attempt, State: tugv1.ContainerState_CONTAINER_STATE_READY,
			Id: digest(c.Name), Ports: c.Ports, StartedAt: s.startedAt[key],
		})
	}
	if a.shares[project] = s; plan == nil {
		delete(a.shares, project)
	}
	a.tally.stopped += len(running)
	a.tally.plans++
	a.unsent[project] = report
}

// prepare finds every image in its registry. It returns nil for nil.
func prepare(preparation *tugv1.Preparation) *tugv1.Prepared {
	if preparation == nil {
		return nil
	}
	prepared := &tugv1.Prepared{Attempt: preparation.Attempt, ImageIds: map[string]string{}, ImageDigests: map[string]string{}}
	for _, fetch := range preparation.Fetches {
		prepared.ImageIds[fetch.Service] = "sha256:" + digest("config of "+fetch.Image)
		prepared.ImageDigests[fetch.Service] = "sha256:" + digest("manifest of "+fetch.Image)
	}
	return prepared
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
