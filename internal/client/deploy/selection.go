package deploy

import (
	"context"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// selectBuilds leaves a deploy that names services with only the builds that they need. The controller says what the
// names stand for, since that depends on what runs.
func (s *imageSender) selectBuilds(ctx context.Context) error {
	if len(s.request.Services) == 0 {
		return nil
	}
	if err := s.loadPlan(ctx); err != nil {
		return err
	}
	built := slices.Clone(s.loaded.Built)
	s.loaded.Built = slices.DeleteFunc(s.loaded.Built, func(name string) bool {
		builder := model.Service(s.request.Project, name)
		needsIt := func(other *tugv1.Service) bool {
			shares := other.Container.Image == builder.Container.Image && !slices.Contains(built, other.Name)
			return s.deploys(other) && (other == builder || shares)
		}
		return !slices.ContainsFunc(s.request.Project.Services, needsIt)
	})
	return nil
}

// deploys reports whether the controller takes a service from the file. selectBuilds must have been called.
func (s *imageSender) deploys(service *tugv1.Service) bool {
	return len(s.request.Services) == 0 || slices.Contains(s.plan.Selected, service.Name)
}
