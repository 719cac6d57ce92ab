package leader

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/rollout"
	"github.com/tugctl/tug/controller/internal/secrets"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/controller/internal/variables"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

// MaxSecrets is the most stored secrets that a project can have.
const MaxSecrets = 1000

// bind returns the project with the given versions of the stored secrets that
// it uses. A release thus holds its own values, and an old container can always come back.
func bind(project *tugv1.Project, stored map[string]store.Secret) (*tugv1.Project, error) {
	project = proto.CloneOf(project)
	var problems []error
	for i, secret := range project.Secrets {
		if current, ok := stored[secret.Name]; secret.Stored && ok {
			project.Secrets[i] = current.Secret
		} else if secret.Stored {
			problems = append(problems, fmt.Errorf("there is no secret %s; store it with `tugctl secret set %[1]s`", secret.Name))
		}
	}
	for _, service := range project.Services {
		for name := range service.Container.Secrets {
			service.Container.Secrets[name] = stored[name].GetVersion()
		}
		for _, name := range slices.Compact(slices.Sorted(model.References(service.Container))) {
			if value := stored[name].GetValue(); !utf8.Valid(value) || bytes.IndexByte(value, 0) >= 0 {
				problems = append(problems, fmt.Errorf("%s: secret %s is binary, and Docker takes only UTF-8 text in variables and commands; mount it as a file", service.Name, name))
			}
		}
	}
	if len(problems) == 0 {
		problems = append(problems, validate.Project(project))
	}
	if err := errors.Join(problems...); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return project, nil
}

// usersOf returns the services of a project that use a stored secret.
func usersOf(project *tugv1.Project, secret string) (users []string) {
	if !model.Secret(project, secret).GetStored() {
		return nil
	}
	for _, service := range project.Services {
		if slices.Contains(model.SecretsOf(service), secret) {
			users = append(users, service.Name)
		}
	}
	return users
}

func (l *Leader) secretsOf(name string) secrets.Set {
	set := secrets.Set{Stored: l.secrets[name], Restored: l.held(name)}
	if p := l.projects[name]; p != nil {
		set.Definitions, set.Releases = p.Definitions, p.Releases
	}
	return set
}

// describeSecrets describes the named secrets of a project, which may be nil.
func describeSecrets(p *project, set secrets.Set, names ...string) (all []*tugv1.SecretStatus) {
	var running *tugv1.Project
	if p != nil {
		running = p.Running()
	}
	current := p.current()
	pending, failed := set.Pending(current), set.Failed()
	for _, name := range names {
		secret, users := set.Stored[name], append(usersOf(current, name), usersOf(running, name)...)
		described := &tugv1.SecretStatus{
			Name: name, Version: secret.Version, UpdatedAt: secret.UpdatedAt,
			Services: slices.Compact(slices.Sorted(slices.Values(users))), Pending: slices.Contains(pending, name),
			Failed: slices.Contains(failed, name),
		}
		for _, old := range set.Earlier(name) {
			described.EarlierVersions = append(described.EarlierVersions, old.Version)
		}
		all = append(all, described)
	}
	return all
}

// secretsToRelease returns the secrets that a release of what runs would roll out after an update, or none if it needs no release.
func secretsToRelease(p *project, update secrets.Update, stored variables.Stored) []string {
	current := p.current()
	used, outdated := variables.UsedBy(current), variables.OtherVersions(current, stored)
	names := slices.DeleteFunc(update.Names(), func(name string) bool { return used[name] == nil })
	if len(names) == 0 {
		return nil
	}
	// A failed release may have left containers with the very value that is being taken back.
	mending := len(update.Versions) > 0 && p.State.LastGood != p.State.Release
	if !p.Deploying() && !mending && !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(outdated, name) }) {
		return nil
	}
	// Any release takes today's value of every secret, also of one whose own release failed.
	return slices.Compact(slices.Sorted(slices.Values(append(names, outdated...))))
}

// SetSecrets stores values, and releases what runs anew if it uses another version of one. If that release
// would be refused, nothing is stored. A project that is held after a restore waits for its deploy.
func (l *Leader) SetSecrets(name string, update secrets.Update, request rollout.Request) (*tugv1.SetSecretsResponse, error) {
	response := &tugv1.SetSecretsResponse{}
	return response, l.locked(func() error {
		set, changed, err := l.secretsOf(name).Apply(update, time.Now())
		if err != nil {
			return status.Error(codes.NotFound, err.Error())
		}
		if len(set.Stored) > MaxSecrets {
			return status.Errorf(codes.FailedPrecondition, "a project can have at most %d secrets", MaxSecrets)
		}

		p := l.projects[name]
		request.KeepImages, request.NewSecrets = true, secretsToRelease(p, update, set.Current())
		needed := len(request.NewSecrets) > 0 && !l.frozen(p)
		if needed {
			if request.Project, err = bind(p.current(), set.Stored); err == nil {
				_, err = l.release(p, request, true)
			}
			if err != nil {
				return err
			}
		}
		batch, did := l.term.NewBatch(), "set"
		for _, key := range changed {
			batch.PutSecret(name, set.Stored[key])
		}
		if len(update.Versions) > 0 {
			did = "rolled back"
		}
		if len(changed) > 0 {
			l.record(batch, secretEvent(request.Author, name, did, changed...))
		}
		if err := l.commit(batch); err != nil {
			return err
		}
		l.secrets[name] = set.Stored
		response.Secrets = describeSecrets(p, set, update.Names()...)
		if needed {
			response.Deploy, err = l.release(p, request, false)
		}
		return err
	})
}

// Secrets describes a project's stored secrets, in name order.
func (l *Leader) Secrets(name string) (all []*tugv1.SecretStatus, err error) {
	err = l.locked(func() error {
		all = describeSecrets(l.projects[name], l.secretsOf(name), slices.Sorted(maps.Keys(l.secrets[name]))...)
		return nil
	})
	return all, err
}

// RemoveSecret deletes a stored secret, unless it is in use.
func (l *Leader) RemoveSecret(author, name, key string) error {
	return l.locked(func() error {
		if _, ok := l.secrets[name][key]; !ok {
			return status.Errorf(codes.NotFound, "%s has no secret %q; `tugctl secret ls` lists them", name, key)
		}
		if users := describeSecrets(l.projects[name], l.secretsOf(name), key)[0].Services; len(users) > 0 {
			return status.Errorf(codes.FailedPrecondition, "secret %s is in use by %s; deploy a file without it first", key, strings.Join(users, ", "))
		}
		delete(l.secrets[name], key)
		batch := l.term.NewBatch()
		batch.DeleteSecret(name, key)
		l.record(batch, secretEvent(author, name, "removed", key))
		return l.commit(batch)
	})
}
