package leader

import (
	"maps"
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/alerts"
	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// healthMaxAge bounds how late a change is seen that only time brings, such as a backup that becomes overdue.
const healthMaxAge = time.Minute

// Health describes the cluster to the rules of alerts. They ask every few seconds, so it keeps what has not changed.
type Health struct {
	term     *term
	projects *projectTable
	nodes    *nodes.Registry
	holds    *restore.Holds
	status   *statusReader
	catalog  *backupCatalog

	described map[*project]projectHealth
}

type projectHealth struct {
	alerts.Project
	at      time.Time
	changed <-chan struct{}
}

func (d projectHealth) current() bool {
	select {
	case <-d.changed:
		return false
	default:
		return time.Since(d.at) < healthMaxAge
	}
}

// Cluster returns all but the controllers. Like Snapshot, it takes the lock for one project at a time.
func (h *Health) Cluster() (*alerts.Cluster, error) {
	c := &alerts.Cluster{}
	var projects []*project
	err := h.term.locked(func() error {
		projects = slices.SortedFunc(maps.Values(h.projects.byName), byName)
		if h.described == nil {
			h.described = map[*project]projectHealth{}
		}
		maps.DeleteFunc(h.described, func(p *project, _ projectHealth) bool { return h.projects.get(p.State.Name) != p })
		return nil
	})
	for i := 0; i < len(projects) && err == nil; i++ {
		err = h.term.locked(func() error {
			c.Projects = append(c.Projects, h.project(projects[i]))
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	// The nodes come last, so that no failure is seen without the node that has caused it.
	return c, h.term.locked(func() error {
		c.Now, c.Grace, c.Outage = time.Now(), h.nodes.Grace(), h.nodes.Outage()
		for _, n := range h.nodes.Sorted() {
			c.Nodes = append(c.Nodes, alerts.Node{Node: n, Seen: h.nodes.Seen(n.Name)})
		}
		c.BackupNode = h.catalog.settings.GetDestination().GetNode()
		if own := backups.StandingOf("", "", backups.Past(h.catalog.records[""], c.Now)); own.Last != own.Good {
			c.FailedStateBackup = own.Last.Id
		}
		return nil
	})
}

func (h *Health) project(p *project) *alerts.Project {
	d := h.described[p]
	if !d.current() {
		d = projectHealth{at: time.Now(), changed: p.changed.Next(), Project: alerts.Project{
			ProjectStatus: h.status.project(p), Definition: p.Current(), Failed: failedRelease(p),
			Backups: backups.Troubles(&p.Project, h.catalog.input(p.State.Name), time.Now()),
		}}
		h.described[p] = d
	}
	d.Held, d.Unheard = h.holds.Paused(&p.Project), map[string]bool{}
	for node := range p.plans {
		if !p.heard(node, h.nodes) {
			d.Unheard[node] = true
		}
	}
	return &d.Project
}

// failedRelease is as in alerts.Project.
func failedRelease(p *project) *tugv1.Release {
	newest := p.Newest()
	if newest.GetState() == tugv1.ReleaseState_RELEASE_STATE_FAILED {
		return newest
	}
	if before := p.Releases[newest.GetNumber()-1]; before != nil && before.RolledBackBy == newest.Number {
		return before
	}
	return nil
}
