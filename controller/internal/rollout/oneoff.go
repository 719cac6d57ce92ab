package rollout

import tugv1 "github.com/tugctl/tug/gen/tug/v1"

// RecordData makes the volumes and data folders with which a one-off container has started the project's data.
func (d *Draft) RecordData(pins []*tugv1.Pin) {
	d.LearnOf(pins)
	for _, pin := range pins {
		if _, recorded := d.State.Paths[pin.Path]; recorded || pin.Path == "" {
			continue
		}
		if d.State.Paths == nil {
			d.State.Paths = map[string]tugv1.PathKind{}
		}
		d.State.Paths[pin.Path] = tugv1.PathKind_PATH_KIND_DATA
	}
}
