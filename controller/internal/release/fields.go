package release

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// lostVariables returns the fields of the variables that are gone, and of those that have become empty.
func lostVariables(was, now *tugv1.ContainerSpec) (removed, blank []string) {
	for name, before := range was.Environment {
		if after, ok := now.Environment[name]; !ok {
			removed = append(removed, "environment."+name)
		} else if after == "" && before != "" {
			blank = append(blank, "environment."+name)
		}
	}
	return removed, blank
}

// changedSecretFiles names the Compose secrets with other content, which would else show only as a change of volumes.
func changedSecretFiles(was, now *tugv1.ContainerSpec) (fields []string) {
	for _, m := range now.Mounts {
		name, ok := strings.CutPrefix(m.Source, "secret:")
		if ok && slices.ContainsFunc(was.Mounts, func(old *tugv1.Mount) bool {
			return old.Source == m.Source && old.Target == m.Target && old.Tree != m.Tree
		}) {
			fields = append(fields, "secrets."+name)
		}
	}
	return fields
}

// fileKeys has the fields that a Compose file calls otherwise.
var fileKeys = map[protoreflect.Name]string{
	"mounts": "volumes", "max_restarts": "restart", "dns_round_robin": "deploy.endpoint_mode",
	"routes": "x-tug.ingress", "health": "x-tug.health", "rollout": "x-tug.rollout", "placement": "x-tug.placement",
	"backup": "x-tug.backup",
}

// routeKeys has the options of a route that a plan names, as a Compose file spells them.
var routeKeys = map[string]string{
	"redirect_from": "redirect_from", "basic_auth": "basic_auth", "allow": "allow", "request_headers": "headers.request",
	"response_headers": "headers.response", "compress": "compress", "strip_path": "strip_path", "sticky": "sticky",
	"protocol": "protocol", "no_access_log": "access_log",
}

// changedRoutes names what differs in a service's routes, and in the secrets that they use.
func changedRoutes(was, now *tugv1.Project, service string) (fields []string) {
	all := fileKeys["routes"]
	before, after := model.Service(was, service).GetRoutes(), model.Service(now, service).GetRoutes()
	if len(before) != len(after) {
		fields = append(fields, all)
	}
	where := func(r *tugv1.Route) string { return strings.Join(r.Hosts, " ") + r.Path }
	old := map[string]*tugv1.Route{}
	for _, route := range before {
		old[where(route)] = route
	}
	secrets := map[string]string{}
	for _, route := range after {
		secrets[route.CertSecret] = "cert"
		if old[where(route)] == nil {
			fields = append(fields, all)
			continue
		}
		secrets[route.BasicAuth.GetSecret()] = "basic_auth"
		for _, name := range differing(old[where(route)].ProtoReflect(), route.ProtoReflect()) {
			fields = append(fields, strings.TrimSuffix(all+"."+routeKeys[name], "."))
		}
	}
	for name, key := range secrets {
		if !proto.Equal(model.Secret(was, name), model.Secret(now, name)) {
			fields = append(fields, all+"."+key)
		}
	}
	return fields
}

// inheritedBackupDiffers reports whether the x-tug.backup of the project, or of a volume, changes for a service's data.
func inheritedBackupDiffers(was, now *tugv1.Project, service *tugv1.Service) bool {
	hasData := len(service.GetBackup().GetCommand()) > 0
	for _, m := range service.Container.Mounts {
		isVolume := m.Type == tugv1.MountType_MOUNT_TYPE_VOLUME
		if isVolume && !proto.Equal(model.Volume(was, m.Source).GetBackup(), model.Volume(now, m.Source).GetBackup()) {
			return true
		}
		hasData = hasData || model.HoldsData(m)
	}
	return hasData && !proto.Equal(was.Backup, now.Backup)
}

// differing names the fields in which two messages differ, and for a map the keys. It never gives a value.
func differing(a, b protoreflect.Message) (names []string) {
	fields := a.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		name := cmp.Or(fileKeys[field.Name()], string(field.Name()))
		x, y := a.Get(field), b.Get(field)
		switch {
		case a.Has(field) == b.Has(field) && (!a.Has(field) || x.Equal(y)):
		case field.IsMap():
			for _, key := range differingKeys(x.Map(), y.Map()) {
				names = append(names, name+"."+key)
			}
		default:
			names = append(names, name)
		}
	}
	return names
}

func differingKeys(a, b protoreflect.Map) []string {
	keys := map[string]bool{}
	for _, pair := range [][2]protoreflect.Map{{a, b}, {b, a}} {
		for key, value := range pair[0].Range {
			if !value.Equal(pair[1].Get(key)) {
				keys[key.String()] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(keys))
}
