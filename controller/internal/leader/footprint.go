package leader

import (
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Footprint is where a project runs and has data.
type Footprint struct {
	Name, ID string
	// Nodes have a plan of it.
	Nodes   []string
	Volumes []*tugv1.VolumeStatus
}

// Footprints returns that of a project, or with "" of every project.
func (ps *Projects) Footprints(name string) (footprints []Footprint, err error) {
	of := func(p *project) Footprint {
		return Footprint{
			Name: p.State.Name, ID: p.State.Id, Nodes: slices.Collect(maps.Keys(p.plans)), Volumes: ps.status.volumes([]*project{p}),
		}
	}
	if name != "" {
		return withProject(ps.term, ps.projects, name, func(p *project) ([]Footprint, error) { return []Footprint{of(p)}, nil })
	}
	return locked(ps.term, func() ([]Footprint, error) {
		for _, p := range ps.projects.all() {
			footprints = append(footprints, of(p))
		}
		return footprints, nil
	})
}
