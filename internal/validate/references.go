package validate

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	secretMount = tugv1.MountType_MOUNT_TYPE_SECRET
	hasNUL      = "contains a NUL character; remove it"
	// maxFilledIn bounds what a container's references grow to on its node.
	maxFilledIn = 1 << 20
)

// takesReferences has the fields whose NULs are left to checkReferences.
var takesReferences = map[protoreflect.FullName]bool{
	"tug.v1.ContainerSpec.EnvironmentEntry.value": true,
	"tug.v1.Arguments.values":                     true,
	"tug.v1.Healthcheck.test":                     true,
}

// checkReferences checks that a container lists exactly the stored secrets that it
// uses, since a node is sent those that are listed, and no other.
func checkReferences(s scope, c *tugv1.ContainerSpec, all index) {
	used, size := map[string]bool{}, 0
	use := func(s scope, name string) {
		if _, listed := c.GetSecrets()[name]; !listed && !used[name] {
			s.failf("it uses a stored secret that the container does not list; add that to its secrets")
		}
		used[name] = true
	}
	check := func(s scope, texts ...string) {
		for _, text := range texts {
			names, ok := referencesIn(text)
			if !ok {
				s.failf(hasNUL)
			}
			for _, name := range names {
				use(s, name)
				size += len(all.secrets[name].GetValue())
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(c.GetEnvironment())) {
		name, _, _ := strings.Cut(key, "=")
		check(s.at("environment").at(name), c.GetEnvironment()[key])
	}
	check(s.at("command"), c.GetCommand().GetValues()...)
	check(s.at("entrypoint"), c.GetEntrypoint().GetValues()...)
	check(s.at("healthcheck.test"), c.GetHealthcheck().GetTest()...)
	if size > maxFilledIn {
		s.failf("the secrets in its variables and commands take more than %d MiB; mount the large ones as files", maxFilledIn>>20)
	}
	for _, m := range c.GetMounts() {
		if m.GetType() == secretMount {
			use(s.at("secrets"), m.GetSource())
		}
	}

	for _, name := range slices.Sorted(maps.Keys(c.GetSecrets())) {
		switch s, secret := s.at("secrets"), all.secrets[name]; {
		case !storedSecretName.MatchString(name):
			s.check(errStoredSecretName)
		case !secret.GetStored():
			s.failf("%s is not among the project's stored secrets; list it there", name)
		case !used[name]:
			s.failf("nothing in the container uses %s; leave it out", name)
		case c.GetSecrets()[name] != secret.GetVersion():
			s.failf("%s has another version than in the project's secrets; leave both at zero", name)
		}
	}
}

// referencesIn is not ok if text has a NUL that is no part of a reference.
func referencesIn(text string) (names []string, ok bool) {
	again := model.Expand(text, func(name string) string {
		names = append(names, name)
		return model.Reference(name)
	})
	if again != text || slices.ContainsFunc(names, func(name string) bool { return !storedSecretName.MatchString(name) }) {
		return nil, false
	}
	return names, true
}

func checkSecretMount(s scope, m *tugv1.Mount) {
	if !m.GetReadOnly() {
		s.failf("the secret on %q cannot be written to; mount it read-only", m.GetTarget())
	}
	if m.GetSecretMode() > 0o777 {
		s.failf("the secret on %q has the mode %#o; write one such as 0440", m.GetTarget(), m.GetSecretMode())
	}
	if owner := m.GetOwner(); owner != "" && !fileOwner.MatchString(owner) {
		s.failf(badOwner, owner, m.GetTarget())
	}
}

// checkVariables checks a list of variables' names.
func checkVariables(s scope, names []string) {
	if slices.ContainsFunc(names, func(name string) bool { return !IsVariable(name) }) {
		s.failf(`one is not a variable's name; use letters, digits and "_"`)
		return
	}
	ordered(s, names, func(name string) string { return name })
}
