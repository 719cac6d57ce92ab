package rollout

import (
	"errors"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// checkPaths refuses a project that would, unasked, treat a path otherwise than at its first use.
func (d *Draft) checkPaths(project *tugv1.Project) error {
	var problems []error
	for _, path := range project.Paths {
		if recorded, ok := d.State.Paths[path.Name]; ok && recorded != path.Kind && !path.Declared {
			problems = append(problems, fmt.Errorf("path %s: it was first used as %s, and only x-tug.paths can change that", path.Name, kindWords[recorded]))
		}
	}
	return errors.Join(problems...)
}

var kindWords = map[tugv1.PathKind]string{
	tugv1.PathKind_PATH_KIND_SHIP: "a shipped path",
	tugv1.PathKind_PATH_KIND_DATA: "data",
}

// recordPaths fixes the kinds of the paths with which a container has started.
// Waiting for that lets a user mend a file that was missing at the first try.
func (d *Draft) recordPaths(c *tugv1.Container) {
	mounts := d.definitionOf(c).Container.Mounts
	for _, path := range d.Definitions[c.Release].Paths {
		_, recorded := d.State.Paths[path.Name]
		redeclared := path.Declared && c.Release == d.State.Release
		if (recorded && !redeclared) || !slices.ContainsFunc(mounts, func(m *tugv1.Mount) bool { return m.Source == path.Name }) {
			continue
		}
		if d.State.Paths == nil {
			d.State.Paths = map[string]tugv1.PathKind{}
		}
		d.State.Paths[path.Name] = path.Kind
	}
}
