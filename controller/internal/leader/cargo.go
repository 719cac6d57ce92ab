package leader

import (
	"iter"
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Cargo returns all that the remembered releases ship or deliver.
func (l *Leader) Cargo() (model.Cargo, error) {
	return l.cargo(maps.Keys(l.projects))
}

// CargoOf is Cargo for some projects.
func (l *Leader) CargoOf(names []string) (model.Cargo, error) {
	return l.cargo(slices.Values(names))
}

// cargo runs through the names with the lock held.
func (l *Leader) cargo(names iter.Seq[string]) (cargo model.Cargo, err error) {
	err = l.locked(func() error {
		var definitions []*tugv1.Project
		for name := range names {
			if p := l.projects[name]; p != nil {
				definitions = slices.AppendSeq(definitions, maps.Values(p.Definitions))
			}
		}
		cargo = model.CargoOf(definitions...)
		return nil
	})
	return cargo, err
}
