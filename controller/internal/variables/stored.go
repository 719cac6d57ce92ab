package variables

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Stored is a project's stored secrets as they are today, by name.
type Stored map[string]*tugv1.Secret

// Pending returns, in order, the stored secrets for which a project has another value: another version,
// or a variable of that name from before it was stored. project may be nil.
func Pending(project *tugv1.Project, stored Stored) []string {
	return sortedSet(append(OtherVersions(project, stored), unusedNamesakes(project, stored)...))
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

// Overridden returns, in order, the stored secrets for which a service sets a variable of the same name to a text of its own.
func Overridden(project *tugv1.Project, stored Stored) (names []string) {
	for _, service := range project.Services {
		for name, value := range service.Container.Environment {
			if stored[name] != nil && !model.HasReference(value) {
				names = append(names, name)
			}
		}
	}
	return sortedSet(names)
}
