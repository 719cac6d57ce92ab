package leader

import (
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/preview"
	"github.com/tugctl/tug/controller/internal/restore"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Projects describes and removes projects. Nothing that it returns may be changed.
type Projects struct {
	term      *term
	projects  *projectTable
	holds     *restore.Holds
	checks    *admission.Checker
	drafts    *drafter
	status    *statusReader
	publisher *publisher
	stepper   *stepper
	holdEnder *holdEnder
	previews  *previews
}

// View is a project at one moment.
type View struct {
	Status   *tugv1.ProjectStatus
	Releases map[uint64]*tugv1.Release
	// Vacated means that the project has been removed from every node.
	Vacated bool
	// Changed is closed when the view may be out of date.
	Changed <-chan struct{}
}

// View returns a project as it is now.
func (ps *Projects) View(name string) (View, error) {
	return withProject(ps.term, ps.projects, name, func(p *project) (View, error) {
		return View{Status: ps.status.project(p), Releases: p.Releases, Vacated: p.Vacated(), Changed: p.changed.Next()}, nil
	})
}

// List describes every project, in name order, and what is held at that moment.
func (ps *Projects) List() (all []*tugv1.ProjectStatus, held []*tugv1.Held, err error) {
	err = ps.term.locked(func() error {
		for _, p := range slices.SortedFunc(maps.Values(ps.projects.byName), byName) {
			all = append(all, ps.status.project(p))
		}
		held = describeHolds(ps.holds, ps.projects)
		return nil
	})
	return all, held, err
}

// NextChange returns a channel that is closed when a project may have changed or, if there is no such project, any.
func (ps *Projects) NextChange(name string) (<-chan struct{}, error) {
	return locked(ps.term, func() (<-chan struct{}, error) {
		if p := ps.projects.get(name); p != nil {
			return p.changed.Next(), nil
		}
		return ps.publisher.changed.Next(), nil
	})
}

// Running returns the project as it runs, or nil.
func (ps *Projects) Running(name string) *tugv1.Project {
	running, _ := withProject(ps.term, ps.projects, name, func(p *project) (*tugv1.Project, error) {
		return p.Current(), nil
	})
	return running
}

// LastGood returns the project of the last release that succeeded, or nil.
func (ps *Projects) LastGood(name string) *tugv1.Project {
	definition, _ := withProject(ps.term, ps.projects, name, func(p *project) (*tugv1.Project, error) {
		return p.Definitions[p.State.LastGood], nil
	})
	return definition
}

// Definition returns the project of a release, or nil.
func (ps *Projects) Definition(name string, release uint64) *tugv1.Project {
	definition, _ := withProject(ps.term, ps.projects, name, func(p *project) (*tugv1.Project, error) {
		return p.Definitions[release], nil
	})
	return definition
}

// Plan returns a node's current plan for a project, or nil.
func (ps *Projects) Plan(name, node string) (*tugv1.NodePlan, error) {
	return withProject(ps.term, ps.projects, name, func(p *project) (*tugv1.NodePlan, error) { return p.plans[node], nil })
}

// Routing is where a project's routes are served at one moment.
type Routing struct {
	// Plans has those with routes, by ingress node.
	Plans   map[string]*tugv1.NodePlan
	Removed bool
	// Changed is closed when this may be out of date.
	Changed <-chan struct{}
}

// Routing returns where a project's routes are served now.
func (ps *Projects) Routing(name string) (Routing, error) {
	return withProject(ps.term, ps.projects, name, func(p *project) (Routing, error) {
		plans := maps.Clone(p.plans)
		maps.DeleteFunc(plans, func(_ string, plan *tugv1.NodePlan) bool { return len(plan.GetRoutes()) == 0 })
		return Routing{Plans: plans, Removed: p.State.Removed, Changed: p.changed.Next()}, nil
	})
}

// BlobRefs returns the files and images that the remembered releases of all projects need.
func (ps *Projects) BlobRefs() (model.BlobRefs, error) {
	return ps.blobRefs(func(string) bool { return true })
}

// BlobRefsOf is BlobRefs for the projects of a credential.
func (ps *Projects) BlobRefsOf(names []string) (model.BlobRefs, error) {
	return ps.blobRefs(func(name string) bool { return model.MatchesProject(names, name) })
}

func (ps *Projects) blobRefs(include func(name string) bool) (model.BlobRefs, error) {
	return locked(ps.term, func() (model.BlobRefs, error) {
		var definitions []*tugv1.Project
		for p := range ps.projects.records() {
			if include(p.State.Name) {
				definitions = slices.AppendSeq(definitions, maps.Values(p.Definitions))
			}
		}
		return model.BlobRefsOf(definitions...), nil
	})
}

// CheckEntry is admission.Checker.Entry for a project that may not exist.
func (ps *Projects) CheckEntry(name string, limited *tugv1.Credential) error {
	return ps.term.locked(func() error {
		if p := ps.projects.get(name); p != nil {
			return ps.checks.Entry(&p.Project, limited)
		}
		return nil
	})
}

// Remove starts a project's removal. When it returns, that is in etcd. limited is as in admission.Caller.
func (ps *Projects) Remove(author string, limited *tugv1.Credential, name string, volumes bool) error {
	return ps.remove(author, limited, name, volumes, nil)
}

// RemovePreview is Remove with the volumes, for a caller who may delete no other data. It returns refusal for any
// project that is not known to be a preview.
func (ps *Projects) RemovePreview(author string, limited *tugv1.Credential, name string, refusal error) error {
	return ps.remove(author, limited, name, true, refusal)
}

func (ps *Projects) remove(author string, limited *tugv1.Credential, name string, volumes bool, unlessPreview error) error {
	return ps.term.locked(func() error {
		p := ps.projects.get(name)
		if p == nil && volumes && unlessPreview == nil {
			return ps.deleteLogsOf(name)
		} else if p == nil {
			return errNoProject(name)
		}
		if unlessPreview != nil && !preview.Disposable(&p.Project, ps.previews.generation()) {
			return unlessPreview
		}
		if err := ps.checks.Guests(&p.Project, nil, admission.Caller{Limited: limited}); err != nil {
			return err
		}
		if err := checkMaySupersede(p, true); err != nil {
			return err
		}
		draft, held := ps.drafts.of(p), ps.holds.Held(name)
		if held {
			ps.drafts.mergeSaved(draft)
		}
		ps.previews.remove(draft, volumes)
		var list []*tugv1.Event
		if !p.State.Removed || volumes && !p.State.RemoveVolumes {
			list = append(list, events.OfRemoval(author, name, volumes))
		}
		if err := ps.stepper.apply(p, draft, list...); err != nil || !held {
			return err
		}
		return ps.holdEnder.end(name)
	})
}
