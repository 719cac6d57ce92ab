package reconciler

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Planned returns a project's plan and a container in it, which must not be changed. The container is nil if the
// plan lacks it.
func (s *Set) Planned(project string, key model.Key) (*tugv1.NodePlan, *tugv1.ContainerPlan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.projects[project]; p != nil {
		for _, c := range p.needs.plan.GetContainers() {
			if model.KeyOf(c.GetKey()) == key {
				return p.needs.plan, c
			}
		}
	}
	return nil, nil
}
