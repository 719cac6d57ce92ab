// Package endpoints says where each service of a project can be reached: by which [Names], at which addresses, and
// which of its replicas are ready.
//
// [Book] answers for containers, with hosts entries, DNS records and virtual addresses, and [Routing] and [Dialer] for an
// ingress. Any other way to find a service belongs here too, so that all agree. The package is pure, and only package placement and its
// subpackages can construct its inputs.
package endpoints

import (
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/placeholder"
)

// Names returns every name that a service has on a network. A host name with placeholders is not one of them,
// since each replica has its own.
func Names(project string, def *tugv1.Service, attachment *tugv1.Attachment) []string {
	var names []string
	for _, name := range serviceNames(def, attachment) {
		if !slices.Contains(names, name) {
			names = append(names, name, longName(name, project))
		}
	}
	for _, name := range containerNames(def) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// serviceNames returns the names that stand for a service as a whole.
func serviceNames(def *tugv1.Service, attachment *tugv1.Attachment) []string {
	return append([]string{def.GetName()}, attachment.GetAliases()...)
}

// longName returns the form of a service's name that no other project has.
func longName(name, project string) string { return name + "." + project + ".tug" }

func isLongName(name string) bool { return strings.HasSuffix(name, ".tug") }

// containerNames returns the names that each of a service's containers has. Docker's DNS answers for them, so files rely on them.
func containerNames(def *tugv1.Service) []string {
	// A hook inherits its host name from its service, whose callers must not reach it.
	if model.IsHook(def) {
		return nil
	}
	names := []string{def.GetContainer().GetContainerName(), def.GetContainer().GetHostname()}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" || placeholder.In(name) })
}

// ownHostname returns a container's host name if placeholders make it differ between replicas, else "".
func (src *source) ownHostname(container *tugv1.Container) string {
	def, r := src.releases.Service(container), container.GetReplica()
	if !placeholder.In(def.GetContainer().GetHostname()) || model.IsHook(def) {
		return ""
	}
	return placeholder.FillService(src.state.Name, def, r, src.nodes.Get(r.GetNode()).GetArchitecture()).GetContainer().GetHostname()
}
