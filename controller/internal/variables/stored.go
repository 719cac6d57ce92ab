package variables

import (
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Stored is a project's stored secrets as they are today, by name.
type Stored map[string]*tugv1.Secret

// Pending returns, in order, the stored secrets for which a project has another value: another version,
// or a variable of that name from before it was stored, unless that plainly has the stored value.
// releases are projects that show where each secret stands. project may be nil.
func Pending(project *tugv1.Project, releases []*tugv1.Project, stored Stored) []string {
	names := unusedNamesakes(project, stored)
	if len(names) > 0 {
		superseded := Superseded(project, nil, releases, stored)
		names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(superseded, name) })
	}
	return sortedSet(append(OtherVersions(project, stored), names...))
}

// RollbackAdvice says how to take back the stored values of some secrets, with which a release has failed.
func RollbackAdvice(names []string) string {
	return "if it is wrong, `tugctl secret rollback " + strings.Join(names, " ") + "` brings back the one before"
}

// OtherVersions returns, in order, the secrets of which some part of a project uses another version than is given.
func OtherVersions(project *tugv1.Project, stored Stored) (names []string) {
	compare := func(name string, version uint64) {
		if secret := stored[name]; secret != nil && secret.Version != version {
			names = append(names, name)
		}
	}
	for name, secret := range UsedBy(project) {
		compare(name, secret.Version)
	}
	// After a failed release, services may differ.
	for _, service := range project.GetServices() {
		for name, version := range service.Container.Secrets {
			compare(name, version)
		}
	}
	return sortedSet(names)
}

// UsedBy returns the stored secrets that a project holds.
func UsedBy(project *tugv1.Project) Stored {
	used := Stored{}
	for _, secret := range project.GetSecrets() {
		if secret.Stored {
			used[secret.Name] = secret
		}
	}
	return used
}

// unusedNamesakes returns the stored secrets whose names a project took for plain variables.
func unusedNamesakes(project *tugv1.Project, stored Stored) []string {
	names, used := slices.Clone(project.GetSetVariables()), UsedBy(project)
	for _, service := range project.GetServices() {
		for _, file := range service.EnvFiles {
			names = append(names, file.Variables...)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return stored[name] == nil || used[name] != nil })
}

// Overridden returns, in order, the stored secrets for which a service sets a variable of the same name to another text.
func Overridden(project *tugv1.Project, stored Stored) (names []string) {
	for _, service := range project.Services {
		for name, value := range service.Container.Environment {
			if secret := stored[name]; secret != nil && !model.HasReference(value) && value != string(secret.Value) {
				names = append(names, name)
			}
		}
	}
	return sortedSet(names)
}
