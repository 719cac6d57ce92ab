// Package secrets holds the stored secrets and registry logins, and the rules for changing and using them.
// It numbers each secret's values, and keeps the last few.
//
// A container's config hash holds a secret's version and not its value, so a version must never stand for two values.
package secrets

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/preview"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/controller/internal/variables"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	// MaxPerProject is the most stored secrets that a project can have.
	MaxPerProject = 1000
	// keptVersions is how many earlier values a secret keeps.
	keptVersions = 5
)

// Set is one project's secrets.
type Set struct {
	// Stored is by name.
	Stored map[string]store.Secret
	// Definitions are those of the project's releases, which hold the values that they ran.
	Definitions map[uint64]*tugv1.Project
	// Releases say how those releases ended.
	Releases map[uint64]*tugv1.Release
	// RestoredFrom is set while the project is held after a restore: nodes may run versions that were set after the backup.
	RestoredFrom *tugv1.RestoreRecord
}

// Update asks for new values, or for earlier versions. Both are by name.
type Update struct {
	Values   map[string][]byte
	Versions map[string]uint64
	// Life has a time to live if the secrets are a preview's.
	Life preview.Terms
}

// Names returns the secrets that the update is for, in order.
func (u Update) Names() []string {
	return slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(u.Values)), maps.Keys(u.Versions))))
}

// Names returns the names of the secrets, in order.
func (s Set) Names() []string { return slices.Sorted(maps.Keys(s.Stored)) }

// Current returns today's value of each secret.
func (s Set) Current() variables.Stored {
	current := variables.Stored{}
	for name, secret := range s.Stored {
		current[name] = secret.Secret
	}
	return current
}

// pending returns, in order, the secrets for which a project, which may be nil, has another value than today's.
func (s Set) pending(project *tugv1.Project) []string {
	return variables.Pending(project, slices.Collect(maps.Values(s.Definitions)), s.Current())
}

// Failed returns, in order, the secrets whose value may be a mistake: the last release with it failed,
// and the last good release has another.
func (s Set) Failed() []string {
	var lastGood *tugv1.Project
	failed := map[string]bool{}
	for _, number := range slices.Sorted(maps.Keys(s.Releases)) {
		state := s.Releases[number].State
		if state == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED {
			lastGood = s.Definitions[number]
		} else if state != tugv1.ReleaseState_RELEASE_STATE_FAILED {
			continue
		}
		for name, secret := range variables.UsedBy(s.Definitions[number]) {
			if secret.Version == s.Stored[name].GetVersion() {
				failed[name] = state == tugv1.ReleaseState_RELEASE_STATE_FAILED
			}
		}
	}
	return slices.DeleteFunc(variables.OtherVersions(lastGood, s.Current()), func(name string) bool { return !failed[name] })
}

// earlier returns the values that a secret can go back to, the most recent first.
// If it has recorded none, they are those that releases hold.
func (s Set) earlier(name string) []*tugv1.Secret {
	secret := s.Stored[name]
	if len(secret.Earlier) > 0 {
		return secret.Earlier
	}
	return slices.DeleteFunc(s.released(name), func(old *tugv1.Secret) bool { return old.Version >= secret.GetVersion() })
}

// released returns the versions of a secret that releases hold, the highest first.
func (s Set) released(name string) []*tugv1.Secret {
	byVersion := map[uint64]*tugv1.Secret{}
	for _, number := range slices.Sorted(maps.Keys(s.Definitions)) {
		if secret := model.Secret(s.Definitions[number], name); secret.GetStored() {
			byVersion[secret.Version] = secret
		}
	}
	return slices.SortedFunc(maps.Values(byVersion), func(a, b *tugv1.Secret) int { return cmp.Compare(b.Version, a.Version) })
}

// Apply returns the set after an update, and the names of the secrets that it changed. It does not change s.
func (s Set) Apply(update Update, now time.Time) (next Set, changed []string, err error) {
	next = s
	next.Stored = map[string]store.Secret{}
	maps.Copy(next.Stored, s.Stored)
	for _, name := range update.Names() {
		old, wanted := s.Stored[name].Secret, s.Stored[name].Secret
		if version, back := update.Versions[name]; back {
			if wanted = s.find(name, version); wanted == nil {
				return s, nil, errdefs.NotFound.Errorf(
					"version %d of secret %s is not kept; `tugctl secret ls` lists those that are", version, name)
			}
		} else if value := update.Values[name]; old == nil || !bytes.Equal(old.Value, value) {
			wanted = &tugv1.Secret{Name: name, Value: value, Stored: true, Version: s.nextVersion(name, now)}
		}
		if wanted == old {
			continue
		}
		earlier := slices.DeleteFunc(append([]*tugv1.Secret{old}, s.earlier(name)...), func(secret *tugv1.Secret) bool {
			return secret == nil || secret.Version == wanted.Version
		})
		earlier = earlier[:min(len(earlier), keptVersions)]
		next.Stored[name] = store.Secret{Secret: wanted, UpdatedAt: timestamppb.New(now), Earlier: earlier}
		changed = append(changed, name)
	}
	if len(next.Stored) > MaxPerProject {
		return s, nil, errdefs.Refused.Errorf("a project can have at most %d secrets", MaxPerProject)
	}
	return next, changed, nil
}

func (s Set) find(name string, version uint64) *tugv1.Secret {
	for _, secret := range append([]*tugv1.Secret{s.Stored[name].Secret}, s.earlier(name)...) {
		if secret.GetVersion() == version {
			return secret
		}
	}
	return nil
}

// nextVersion is above every version that a container may have, also from before the secret was removed.
// Those since a backup are unknown, but none has reached the time in seconds.
func (s Set) nextVersion(name string, now time.Time) uint64 {
	highest := s.Stored[name].GetVersion()
	for _, secret := range slices.Concat(s.Stored[name].Earlier, s.released(name)) {
		highest = max(highest, secret.Version)
	}
	if s.RestoredFrom != nil {
		highest = max(highest, uint64(now.Unix()))
	}
	return highest + 1
}
