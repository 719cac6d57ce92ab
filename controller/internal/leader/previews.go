package leader

import (
	"time"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/preview"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/secrets"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// expiryRetry is how often a preview whose removal is refused tries again.
const expiryRetry = time.Minute

// previews counts down the lives of previews, and removes them with all that is theirs. Package preview has the rules.
type previews struct {
	term     *term
	projects *projectTable
	secrets  *secrets.Store
	certs    *certs.Provisioner
	catalog  *backupCatalog
	checks   *admission.Checker
}

func (v *previews) generation() uint64 { return v.term.etcd.Generation }

func (v *previews) check(p *state.Project, terms preview.Terms) error {
	name := p.State.Name
	return preview.Check(p, terms, preview.Name{
		Secrets: v.secrets.Of(name, p).Names(), HasBackups: len(v.catalog.records[name]) > 0,
	})
}

// step counts a preview's time, and begins its removal when that is up. It returns when to step again, or zero.
func (v *previews) step(batch *store.Batch, p *project, draft *state.Draft) (again time.Time) {
	if !draft.IsPreview() {
		return again
	}
	now := time.Now()
	counted, wait := preview.Count(draft, now.Sub(p.countedAt), v.generation())
	if counted {
		p.countedAt = now
	}
	if wait > 0 {
		again = draft.World.Now.Add(wait)
	}
	if preview.Expired(&draft.Project, v.generation()) {
		if v.obstacle(p) != nil {
			return draft.World.Now.Add(expiryRetry)
		}
		v.remove(draft, true)
		v.term.record(batch, events.OfExpiry(p.State.Name))
	}
	if draft.State.RemoveVolumes {
		v.spareShared(draft) // Until a node that is down returns, another project may begin to use a volume.
	}
	return again
}

// obstacle returns what keeps a preview from being removed, or nil. It names no other project.
func (v *previews) obstacle(p *project) error {
	return v.checks.Guests(&p.Project, nil, admission.Caller{Limited: &tugv1.Credential{}})
}

// remove is release.Remove for a project that may be a preview.
func (v *previews) remove(draft *state.Draft, withVolumes bool) {
	if draft.IsPreview() {
		v.certs.Discard(draft.State.Hosts)
		draft.State.Preview.AwaitsDeploy = false
	}
	release.Remove(draft, withVolumes)
}

func (v *previews) spareShared(draft *state.Draft) {
	volumes.Spare(draft, func(pin *tugv1.Pin) bool {
		return preview.UsedElsewhere(draft.State.Name, pin, v.projects.records())
	})
}

// forget deletes the secrets of a preview of which nothing else is left. It must precede the deletion of the record,
// since a batch may be cut short.
func (v *previews) forget(batch *store.Batch, p *project) {
	if name := p.State.Name; p.IsPreview() {
		for _, key := range v.secrets.RemoveAll(name) {
			batch.DeleteSecret(name, key)
		}
	}
}

func (v *previews) describe(p *project, status *tugv1.ProjectStatus) {
	status.Preview = preview.Status(&p.Project, p.countedAt, v.generation())
	if !preview.Expired(&p.Project, v.generation()) {
		return
	}
	if err := v.obstacle(p); err != nil {
		status.Warnings = append(status.Warnings, "its time is up, but it cannot be removed yet: "+err.Error())
	}
}
