package leader

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/rollout"
	"github.com/tugctl/tug/controller/internal/store"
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

func (l *Leader) describeSecret(project string, secret store.Secret) *tugv1.SecretStatus {
	described := &tugv1.SecretStatus{Name: secret.Name, Version: secret.Version, UpdatedAt: secret.UpdatedAt}
	if p := l.projects[project]; p != nil {
		users := append(usersOf(p.current(), secret.Name), usersOf(p.Running(), secret.Name)...)
		described.Services = slices.Compact(slices.Sorted(slices.Values(users)))
	}
	return described
}

// SetSecrets stores values, and releases what runs anew if it uses an older
// version of one. If that release would be refused, nothing is stored.
func (l *Leader) SetSecrets(name string, values map[string][]byte, request rollout.Request) (*tugv1.SetSecretsResponse, error) {
	response := &tugv1.SetSecretsResponse{}
	return response, l.locked(func() (err error) {
		batch, stored := l.term.NewBatch(), map[string]store.Secret{}
		maps.Copy(stored, l.secrets[name])
		var changed []string
		for _, key := range slices.Sorted(maps.Keys(values)) {
			value := values[key]
			if old, ok := stored[key]; !ok || !bytes.Equal(old.Value, value) {
				changed = append(changed, key)
				stored[key] = store.Secret{Secret: &tugv1.Secret{Name: key, Value: value, Stored: true, Version: old.GetVersion() + 1}, UpdatedAt: timestamppb.Now()}
				batch.PutSecret(name, stored[key])
			}
		}
		if len(stored) > MaxSecrets {
			return status.Errorf(codes.FailedPrecondition, "a project can have at most %d secrets", MaxSecrets)
		}

		p := l.projects[name]
		current := p.current()
		needed := slices.ContainsFunc(current.GetSecrets(), func(used *tugv1.Secret) bool {
			_, set := values[used.Name]
			return set && used.Stored && (p.Deploying() || used.Version != stored[used.Name].Version)
		})
		if needed {
			request.KeepImages = true
			request.NewSecrets = slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(key string) bool { return !model.Secret(current, key).GetStored() })
			if request.Project, err = bind(current, stored); err == nil {
				_, err = l.release(p, request, true)
			}
			if err != nil {
				return err
			}
		}
		if len(changed) > 0 {
			l.record(batch, secretEvent(request.Author, name, "set", changed...))
		}
		if err := l.commit(batch); err != nil {
			return err
		}
		l.secrets[name] = stored
		for _, key := range slices.Sorted(maps.Keys(values)) {
			response.Secrets = append(response.Secrets, l.describeSecret(name, stored[key]))
		}
		if needed {
			response.Deploy, err = l.release(p, request, false)
		}
		return err
	})
}

// Secrets describes a project's stored secrets, in name order.
func (l *Leader) Secrets(name string) (all []*tugv1.SecretStatus, err error) {
	err = l.locked(func() error {
		for _, key := range slices.Sorted(maps.Keys(l.secrets[name])) {
			all = append(all, l.describeSecret(name, l.secrets[name][key]))
		}
		return nil
	})
	return all, err
}

// RemoveSecret deletes a stored secret, unless it is in use.
func (l *Leader) RemoveSecret(author, name, key string) error {
	return l.locked(func() error {
		secret, ok := l.secrets[name][key]
		if !ok {
			return status.Errorf(codes.NotFound, "%s has no secret %q; `tugctl secret ls` lists them", name, key)
		}
		if users := l.describeSecret(name, secret).Services; len(users) > 0 {
			return status.Errorf(codes.FailedPrecondition, "secret %s is in use by %s; deploy a file without it first", key, strings.Join(users, ", "))
		}
		delete(l.secrets[name], key)
		batch := l.term.NewBatch()
		batch.DeleteSecret(name, key)
		l.record(batch, secretEvent(author, name, "removed", key))
		return l.commit(batch)
	})
}

// checkVariables refuses a project in which a variable that has had a value has
// gone blank, as when CI lacks the laptop's .env.
func checkVariables(current, next *tugv1.Project) error {
	lost := slices.DeleteFunc(slices.Clone(next.BlankVariables), func(name string) bool {
		_, had := slices.BinarySearch(current.GetSetVariables(), name)
		return !had
	})
	if len(lost) == 0 {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "unset here, but with a value in the running release: %s; "+
		"set it, store it with `tugctl secret set`, or write ${%s:-} if blank is meant", strings.Join(lost, ", "), lost[0])
}
