package compose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/placeholder"
)

// A filler fills in those of Swarm's placeholders that are the same for all the replicas of one service.
type filler struct{ service placeholder.Service }

// newFiller reads the service's keys as they are written, since deploy.labels has no other use and is then dropped.
func (c *converter) newFiller(name string, service mapping) filler {
	deploy, _ := service["deploy"].(mapping)
	labels := map[string]string{}
	switch written := deploy["labels"].(type) {
	case mapping:
		for key, value := range written {
			labels[key] = ""
			if value != nil {
				labels[key] = fmt.Sprint(value)
			}
		}
	case []any:
		for _, entry := range written {
			key, value, _ := strings.Cut(fmt.Sprint(entry), "=")
			labels[key] = value
		}
	}
	maps.DeleteFunc(labels, func(key, value string) bool { return c.src.secrets.find(key, value) != "" })
	extension, _ := service["x-tug"].(mapping)
	global := deploy["mode"] == "global" || deploy["mode"] == "global-job" || booleans[strings.ToLower(fmt.Sprint(extension["global"]))]
	return filler{placeholder.Service{Project: c.project.Name, Name: name, Global: global, Labels: labels}}
}

func (f filler) fill(p place, text string) string {
	if placeholder.InExpression(text) {
		p.noticef("a {{...}} that computes with a placeholder stays text; only plain ones such as %s are filled in", placeholder.Slot)
	}
	filled, err := f.service.Fill(text)
	if err != nil {
		p.failf("%v", err)
	}
	return filled
}

// fillService fills in, in place, all but the names of volumes.
func (f filler) fillService(p place, s *types.ServiceConfig, env types.Mapping) {
	s.Hostname = f.fill(p.at("hostname"), s.Hostname)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		env[name] = f.fill(p.at("environment").at(name), env[name])
	}
	p = p.at("volumes")
	for i := range s.Volumes {
		v := &s.Volumes[i]
		if v.Target = f.fill(p, v.Target); placeholder.In(v.Target) {
			p.failf("the target %q differs between replicas; "+
				"use one path in the container, and put the placeholder in the source", v.Target)
		}
		if v.Type == types.VolumeTypeBind {
			v.Source = f.fill(p, v.Source)
		}
	}
}

// fillVolume returns a declared volume as the service mounts it. Only its name may still have placeholders.
func (f filler) fillVolume(p place, declared *tugv1.Volume) *tugv1.Volume {
	v := proto.CloneOf(declared)
	v.Name = f.fill(p, v.Name)
	for _, entries := range []map[string]string{v.DriverOpts, v.Labels} {
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if entries[key] = f.fill(p, entries[key]); placeholder.In(entries[key]) {
				p.failf("%s of the volume %q differs between replicas, which only its name may; write the same value for all", key, v.Key)
			}
		}
	}
	return v
}

// checkSlotVolume refuses what a volume that is named by slot or node cannot have.
func checkSlotVolume(p place, v *tugv1.Volume, m *tugv1.Mount) {
	refuse := func(set bool, keys, fix string) {
		if set {
			p.failf("the volume %q is named by placeholder, so each replica has a plain local one, with no %s; %s", v.Key, keys, fix)
		}
	}
	refuse(v.External, "external", "remove that, since a volume that already has the name is used")
	refuse(cmp.Or(v.Driver, "local") != "local" || len(v.DriverOpts) > 0, "driver or driver_opts",
		"remove them, or give each service a volume with a fixed name")
	refuse(len(v.Labels) > 0, "labels", "remove them")
	refuse(len(v.Nodes) > 0 || v.Shared, "x-tug.placement or x-tug.shared", "remove them, and place the service")
	refuse(v.Backup != nil, "x-tug.backup", "move it to the service")
	refuse(m.Subpath != "", "subpath", "mount all of it")
	m.Subpath = ""
}

// hasPlaceholders reports whether any are left for each replica.
func hasPlaceholders(spec *tugv1.ContainerSpec) bool {
	texts := append(slices.Collect(maps.Values(spec.Environment)), spec.Hostname)
	for _, m := range spec.Mounts {
		texts = append(texts, m.Source)
	}
	return slices.ContainsFunc(texts, placeholder.In)
}
