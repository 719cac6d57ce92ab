package leader

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// addLogins gives a plan the logins for the images that its node may pull: the
// deploying user's, and then the stored one, which outlasts an expired token.
func (l *Leader) addLogins(plan *tugv1.NodePlan, users []*tugv1.Login) {
	registries := map[string]bool{}
	need := func(image string, policy tugv1.PullPolicy, delivery *tugv1.Delivery) {
		if delivery == nil && policy != tugv1.PullPolicy_PULL_POLICY_NEVER {
			registries[model.Registry(image)] = true
		}
	}
	for _, fetch := range plan.GetPreparation().GetFetches() {
		need(fetch.Image, fetch.PullPolicy, fetch.Delivery)
	}
	for _, c := range plan.Containers {
		need(c.Spec.Image, c.PullPolicy, c.Delivery)
	}
	for _, login := range slices.Concat(users, model.InKeyOrder(l.logins)) {
		if registries[login.Registry] {
			plan.Logins = append(plan.Logins, login)
		}
	}
}

// renewed replaces each old login with a newer one for its registry, where there is one.
func renewed(old, newer []*tugv1.Login) (logins []*tugv1.Login) {
	for _, login := range old {
		if i := slices.IndexFunc(newer, func(l *tugv1.Login) bool { return l.Registry == login.Registry }); i >= 0 {
			login = newer[i]
		}
		logins = append(logins, login)
	}
	return logins
}

// SetLogin stores a registry login.
func (l *Leader) SetLogin(author string, login *tugv1.Login) error {
	return l.locked(func() error {
		l.logins[login.Registry] = login
		l.outdateAll()
		batch := l.term.NewBatch()
		batch.PutLogin(login)
		l.record(batch, &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_REGISTRY, Author: author, Message: "set the login for " + login.Registry})
		return l.commit(batch)
	})
}

// Logins describes the stored logins, in order of registry.
func (l *Leader) Logins() (all []*tugv1.Login, err error) {
	err = l.locked(func() error {
		for _, registry := range slices.Sorted(maps.Keys(l.logins)) {
			all = append(all, &tugv1.Login{Registry: registry, Username: l.logins[registry].Username})
		}
		return nil
	})
	return all, err
}

// RemoveLogin deletes a stored login.
func (l *Leader) RemoveLogin(author, registry string) error {
	return l.locked(func() error {
		if l.logins[registry] == nil {
			return status.Errorf(codes.NotFound, "no login is stored for %q; `tugctl registry ls` lists them", registry)
		}
		delete(l.logins, registry)
		l.outdateAll()
		batch := l.term.NewBatch()
		batch.DeleteLogin(registry)
		l.record(batch, &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_REGISTRY, Author: author, Message: "removed the login for " + registry})
		return l.commit(batch)
	})
}
