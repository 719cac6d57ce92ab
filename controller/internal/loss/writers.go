package loss

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// CheckWriters refuses a layout in which replicas of a database would write to one data directory.
// As many as do so in the running layout may go on.
func (c Change) CheckWriters(running, wanted *tugv1.Layout) error {
	var problems []error
	before, after := countReplicas(running), countReplicas(wanted)
	for _, now := range c.Now.GetServices() {
		m, dir := exclusiveMount(c.Now, now)
		if m == nil {
			continue
		}
		was, wasDir := exclusiveMount(c.Was, model.Service(c.Was, now.GetName()))
		same := was != nil && locate(was, wasDir) == locate(m, dir)
		for _, node := range slices.Sorted(maps.Keys(after[now.GetName()])) {
			count := after[now.GetName()][node]
			if count == 1 || same && count <= before[now.GetName()][node] {
				continue
			}
			fix := "set x-tug.shared on its volume"
			if m.GetType() != tugv1.MountType_MOUNT_TYPE_VOLUME {
				fix = "use a named volume with x-tug.shared"
			}
			problems = append(problems, fmt.Errorf("%s: %d replicas on %s would write to one database directory, %s, and corrupt it; "+
				"run one replica or, if they can share it, %s", now.GetName(), count, node, dir, fix))
			break
		}
	}
	return errors.Join(problems...)
}

// exclusiveMount returns a database's data directory and the mount that holds it, if replicas on one node
// would all get that mount and the file does not say that they may.
func exclusiveMount(p *tugv1.Project, s *tugv1.Service) (m *tugv1.Mount, dir string) {
	db := databaseOf(s)
	if db == nil {
		return nil, ""
	}
	dir = db.dataDir(s)
	m = mountAround(s, dir)
	if m == nil || !model.HoldsData(m) || m.GetType() == tugv1.MountType_MOUNT_TYPE_ANONYMOUS {
		return nil, ""
	}
	if m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME && model.Volume(p, m.GetSource()).GetShared() {
		return nil, ""
	}
	return m, dir
}

// countReplicas counts by service, then by node.
func countReplicas(layout *tugv1.Layout) map[string]map[string]int {
	counts := map[string]map[string]int{}
	for _, r := range layout.GetReplicas() {
		if counts[r.GetService()] == nil {
			counts[r.GetService()] = map[string]int{}
		}
		counts[r.GetService()][r.GetNode()]++
	}
	return counts
}
