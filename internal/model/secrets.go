package model

import (
	"iter"
	"maps"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// referenceMark encloses a secret's name. No text that reaches a container can
// hold a NUL, so nothing that a user writes can be taken for a reference.
const referenceMark = "\x00"

// Reference returns what stands for a stored secret's value inside a string.
func Reference(secret string) string { return referenceMark + secret + referenceMark }

// HasReference reports whether text refers to a stored secret.
func HasReference(text string) bool { return strings.Contains(text, referenceMark) }

// SplitReferences returns the plain parts of text at the even indexes, and the secrets' names between them.
func SplitReferences(text string) []string { return strings.Split(text, referenceMark) }

// Expand replaces each reference in text. What value returns is not searched again.
func Expand(text string, value func(secret string) string) string {
	parts := SplitReferences(text)
	for i := 1; i < len(parts); i += 2 {
		parts[i] = value(parts[i])
	}
	return strings.Join(parts, "")
}

// RewriteTexts passes each string of the spec that may hold references through rewrite, in place.
func RewriteTexts(spec *tugv1.ContainerSpec, rewrite func(string) string) {
	for name, value := range spec.GetEnvironment() {
		spec.Environment[name] = rewrite(value)
	}
	for _, words := range commandLines(spec) {
		for i, word := range words {
			words[i] = rewrite(word)
		}
	}
}

func commandLines(spec *tugv1.ContainerSpec) [][]string {
	return [][]string{spec.GetCommand().GetValues(), spec.GetEntrypoint().GetValues(), spec.GetHealthcheck().GetTest()}
}

// References yields the secrets that the spec's strings refer to, in no order and with repeats.
func References(spec *tugv1.ContainerSpec) iter.Seq[string] {
	var names []string
	note := func(text string) {
		Expand(text, func(name string) string {
			names = append(names, name)
			return ""
		})
	}
	for _, value := range spec.GetEnvironment() {
		note(value)
	}
	for _, words := range commandLines(spec) {
		for _, word := range words {
			note(word)
		}
	}
	return slices.Values(names)
}

// SecretsOf returns the names of the secrets that a service's containers and routes use.
func SecretsOf(s *tugv1.Service) []string {
	names := slices.Collect(maps.Keys(s.GetContainer().GetSecrets()))
	for _, route := range s.GetRoutes() {
		if route.GetTls() == tugv1.TlsMode_TLS_MODE_CUSTOM {
			names = append(names, route.GetCertSecret(), route.GetKeySecret())
		}
		if auth := route.GetBasicAuth(); auth != nil {
			names = append(names, auth.GetSecret())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
