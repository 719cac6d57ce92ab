// Package proxy is the ingress's data path: Caddy with a static config, over a
// route table that changes without a reload, since a reload cuts connections.
package proxy

import (
	"crypto/tls"
	"slices"
	"strings"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
)

// A Table holds every project's routes. A change is atomic: a request picks an
// upstream and is counted against it either wholly before, or wholly after.
type Table struct {
	changed  func(project string)
	recorder *access.Recorder

	mu       sync.RWMutex
	projects map[string]*project
	// claims has two sites for a host only while it passes from one project to
	// another, whose plans may arrive in either order. The later claim wins.
	claims map[string][]*site
}

// NewTable returns an empty table. It calls changed, which must not block,
// whenever a project's Report may differ.
func NewTable(changed func(project string), recorder *access.Recorder) *Table {
	return &Table{changed: changed, recorder: recorder, projects: map[string]*project{}, claims: map[string][]*site{}}
}

// Set replaces a project's routes, or with a nil plan removes them. Open
// requests go on. Calls must not overlap.
func (t *Table) Set(name string, plan *tugv1.NodePlan) {
	t.mu.RLock()
	old := t.projects[name]
	t.mu.RUnlock()
	if old == nil {
		old = &project{}
	}
	changed := func() { t.changed(name) }
	next := newProject(name, plan, old, t.recorder.Set(name, plan), changed)

	t.mu.Lock()
	t.reclaim(old.sites, next.sites)
	next.draining = old.draining
	var dropped []*upstream
	for key, u := range old.upstreams {
		if next.upstreams[key] == nil {
			u.markDropped()
			dropped = append(dropped, u)
		}
	}
	next.draining = append(next.draining, dropped...)
	t.projects[name] = next
	t.mu.Unlock()

	for _, u := range dropped {
		u.closeIdle()
	}
	changed()
}

func (t *Table) reclaim(old, next map[string]*site) {
	for host, s := range old {
		claims := t.claims[host]
		switch i := slices.Index(claims, s); {
		case next[host] != nil:
			claims[i] = next[host]
		case len(claims) == 1:
			delete(t.claims, host)
		default:
			t.claims[host] = slices.Delete(claims, i, i+1)
		}
	}
	for host, s := range next {
		if old[host] == nil {
			t.claims[host] = append(t.claims[host], s)
		}
	}
}

// Projects returns the names of the projects in the table.
func (t *Table) Projects() (names []string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for name := range t.projects {
		names = append(names, name)
	}
	return names
}

// Report returns a project's serial, busy upstreams and problem at one instant.
// It also forgets what has drained.
func (t *Table) Report(name string) *tugv1.Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	report := &tugv1.Report{Project: name}
	p := t.projects[name]
	if p == nil {
		return report
	}
	report.Serial, report.IngressProblem = p.serial, strings.Join(p.problems, "; ")
	p.draining = slices.DeleteFunc(p.draining, func(u *upstream) bool { return u.open.Load() == 0 })
	for _, u := range p.draining {
		if !p.routed[u.id] {
			report.Busy = append(report.Busy, u.id)
		}
	}
	slices.Sort(report.Busy)
	report.Busy = slices.Compact(report.Busy)
	if p.removed && len(p.draining) == 0 {
		delete(t.projects, name)
	}
	return report
}

// site returns what serves a host, which hostName has normalised, or nil.
func (t *Table) site(host string) *site {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.siteLocked(host)
}

func (t *Table) siteLocked(host string) *site {
	claims := t.claims[host]
	if dot := strings.IndexByte(host, '.'); claims == nil && dot > 0 {
		claims = t.claims["*"+host[dot:]]
	}
	if claims == nil {
		return nil
	}
	return claims[len(claims)-1]
}

// certificate returns the one to present for a server name, or nil.
func (t *Table) certificate(name string) *tls.Certificate {
	if s := t.site(hostName(name)); s != nil && s.secure {
		return s.certificate
	}
	return nil
}

// acquire calls pick if the site still serves the host, and counts a request against the upstream that it
// returns, if any, until release. It also returns the site that serves the host now, or nil.
func (t *Table) acquire(host string, s *site, pick func() *upstream) (u *upstream, current *site) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if current = t.siteLocked(host); current != s {
		return nil, current
	}
	if u = pick(); u != nil {
		u.open.Add(1)
	}
	return u, current
}
