package chaos

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tugctl/tug/test/internal/cluster"
)

type slot struct{ service, number string }

// A run is one start of one container, as Docker tells it.
type run struct {
	slot
	node    *cluster.Node
	id      string
	created time.Time
	started string
	running bool
	version int
}

func (r run) String() string {
	return fmt.Sprintf("%s.%s (%.12s on %s, version %d, started %s, running=%t)", r.service, r.number, r.id, r.node.Name, r.version, r.started, r.running)
}

// A snapshot is every container of both projects, whose services have different names.
type snapshot []run

func (w *world) inspect() (now snapshot) {
	for _, n := range w.nodes {
		for _, c := range append(w.Containers(n, "shop"), w.Containers(n, "bystander")...) {
			r := run{slot: slot{c.Config.Labels["tug.service"], c.Config.Labels["tug.slot"]}, node: n, id: c.ID, started: c.State.StartedAt, running: c.State.Running}
			var err error
			r.created, err = time.Parse(time.RFC3339Nano, c.Created)
			w.must(err)
			for _, variable := range c.Config.Env {
				if value, ok := strings.CutPrefix(variable, "VERSION="); ok {
					r.version, err = strconv.Atoi(value)
					w.must(err)
				}
			}
			now = append(now, r)
		}
	}
	return now
}

// versions are by service. A release's version is the number of its fault, so they only rise.
type versions map[string]int

func (s snapshot) versions() versions {
	found := versions{}
	for _, r := range s {
		found[r.service] = r.version
	}
	return found
}
