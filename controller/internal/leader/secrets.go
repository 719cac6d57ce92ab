package leader

import (
	"time"

	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/preview"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/secrets"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Secrets changes and describes the projects' stored secrets.
type Secrets struct {
	term     *term
	projects *projectTable
	secrets  *secrets.Store
	holds    *restore.Holds
	releaser *releaser
}

// Set stores values, and releases what runs anew if it uses another version of one. If that release
// would be refused, nothing is stored. A project that is paused after a restore waits for its deploy.
func (s *Secrets) Set(name string, update secrets.Update, request release.Request) (*tugv1.SetSecretsResponse, error) {
	return locked(s.term, func() (*tugv1.SetSecretsResponse, error) {
		if err := s.reserve(name, update.Life, request.Author); err != nil {
			return nil, err
		}
		p := s.projects.get(name)
		set, changed, err := s.secrets.Of(name, p.record()).Apply(update, time.Now())
		if err != nil {
			return nil, err
		}
		request.KeepImages, request.NewSecrets = true, set.ToRelease(p.record(), update)
		needsRelease := len(request.NewSecrets) > 0 && !s.holds.Paused(&p.Project)
		if needsRelease {
			if request.Project, err = set.Bind(p.Current()); err != nil {
				return nil, err
			}
			if _, err := s.releaser.release(p, request, true); err != nil {
				return nil, err
			}
		}

		batch, did := s.term.newBatch(), "set"
		for _, key := range changed {
			batch.PutSecret(name, set.Stored[key])
		}
		if len(update.Versions) > 0 {
			did = "rolled back"
		}
		if len(changed) > 0 {
			s.term.record(batch, events.OfSecrets(request.Author, name, did, changed...))
		}
		if err := s.term.commit(batch); err != nil {
			return nil, err
		}
		s.secrets.Put(name, set)

		response := &tugv1.SetSecretsResponse{Secrets: set.Describe(p.record(), update.Names()...)}
		if needsRelease {
			response.Deploy, err = s.releaser.release(p, request, false)
		}
		return response, err
	})
}

// reserve checks that secrets with a time to live are a preview's. For one that has yet to be deployed, it stores the
// record with which they expire.
func (s *Secrets) reserve(name string, life preview.Terms, author string) error {
	r, p := s.releaser, s.projects.getOrNew(name)
	if err := r.previews.check(&p.Project, life); err != nil || life.TTL == 0 || p.State.Release > 0 {
		return err
	}
	draft := r.drafts.of(p)
	if s.holds.Held(name) {
		// The nodes may know of a project that the restored state lacks.
		if err := r.nodes.CheckAllSeen(); err != nil {
			return err
		}
		r.drafts.mergeSaved(draft)
		if err := r.previews.check(&draft.Project, life); err != nil {
			return err
		}
	}
	preview.Reserve(draft, life, r.previews.generation())
	p.countedAt = time.Now()
	return r.stepper.apply(p, draft, events.OfPreview(author, p.State, draft.State)...)
}

// List describes a project's stored secrets, in name order.
func (s *Secrets) List(name string) ([]*tugv1.SecretStatus, error) {
	return locked(s.term, func() ([]*tugv1.SecretStatus, error) {
		p := s.projects.get(name).record()
		set := s.secrets.Of(name, p)
		return set.Describe(p, set.Names()...), nil
	})
}

// Remove deletes a project's stored secret, unless it is in use.
func (s *Secrets) Remove(author, name, key string) error {
	return s.term.locked(func() error {
		if err := s.secrets.Remove(name, s.projects.get(name).record(), key); err != nil {
			return err
		}
		batch := s.term.newBatch()
		batch.DeleteSecret(name, key)
		return s.term.commit(batch, events.OfSecrets(author, name, "removed", key))
	})
}

// Logins changes and describes the stored registry logins.
type Logins struct {
	term     *term
	projects *projectTable
	queue    *workQueue
	logins   secrets.Logins
}

// Set stores a login.
func (l *Logins) Set(author string, login *tugv1.Login) error {
	return l.term.locked(func() error {
		l.logins[login.Registry] = login
		l.queue.invalidate(l.projects.all()...)
		batch := l.term.newBatch()
		batch.PutLogin(login)
		return l.term.commit(batch, events.OfLogin(author, "set", login.Registry))
	})
}

// List describes the logins, in order of registry.
func (l *Logins) List() ([]*tugv1.Login, error) {
	return locked(l.term, func() ([]*tugv1.Login, error) { return l.logins.Describe(), nil })
}

// Remove deletes a login.
func (l *Logins) Remove(author, registry string) error {
	return l.term.locked(func() error {
		if err := l.logins.Remove(registry); err != nil {
			return err
		}
		l.queue.invalidate(l.projects.all()...)
		batch := l.term.newBatch()
		batch.DeleteLogin(registry)
		return l.term.commit(batch, events.OfLogin(author, "removed", registry))
	})
}
