package leader

import (
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/adopt"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Inputs returns what the cluster adds to a project's file.
func (l *Leader) Inputs(name string, adopting bool) (*tugv1.GetInputsResponse, error) {
	inputs := &tugv1.GetInputsResponse{Paths: map[string]tugv1.PathKind{}, IngressDomain: l.domain}
	return inputs, l.locked(func() error {
		inputs.Secrets = slices.Sorted(maps.Keys(l.secrets[name]))
		var state *tugv1.ProjectState
		p := l.projects[name]
		inputs.Source = new("")
		if p != nil {
			state, inputs.Source = p.State, new(p.Base().GetSource())
		}
		for _, s := range p.current().GetServices() {
			if len(s.Deliveries) > 0 {
				inputs.Delivered = append(inputs.Delivered, &tugv1.Service{Name: s.Name, Container: &tugv1.ContainerSpec{Image: s.Container.Image}, Deliveries: s.Deliveries})
			}
		}

		adoption := state.GetAdoption()
		if !adoption.GetBegun() {
			adoption = nil
		}
		if adopting && (adoption == nil || p.Dormant()) {
			node, found, err := l.toAdopt(name)
			if err != nil {
				return err
			}
			adoption = adopt.Of(node, found)
		}
		for path := range adoption.GetPaths() {
			inputs.Paths[path] = tugv1.PathKind_PATH_KIND_DATA
		}
		maps.Copy(inputs.Paths, state.GetPaths())
		for _, path := range slices.Sorted(maps.Keys(state.GetPaths())) {
			if model.Unwritten(state, p.Definitions, path) {
				inputs.UnwrittenPaths = append(inputs.UnwrittenPaths, path)
			}
		}
		return nil
	})
}

// Running returns the project as it runs, or nil. Nothing in it may be changed.
func (l *Leader) Running(name string) (running *tugv1.Project) {
	_ = l.locked(func() error {
		running = l.projects[name].current()
		return nil
	})
	return running
}
