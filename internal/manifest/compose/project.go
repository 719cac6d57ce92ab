package compose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// A converter makes one project from a merged file. What it cannot convert it
// reports and leaves out, so that the rest can still be validated.
type converter struct {
	*merged
	src     *source
	project *tugv1.Project
	// declared are the file's volumes by key, and mounted those in use by name.
	declared, mounted map[string]*tugv1.Volume
	// disabled are the profiles of each service that none of them enables.
	disabled map[string][]string
}

func convert(m *merged, src *source, name string, r *report) (*tugv1.Project, error) {
	c := &converter{
		merged: m,
		src:    src,
		project: &tugv1.Project{
			Name:     name,
			Networks: []*tugv1.Network{{Name: "tug_" + name, Key: "default"}},
		},
		declared: map[string]*tugv1.Volume{},
		mounted:  map[string]*tugv1.Volume{},
		disabled: map[string][]string{},
	}
	top := place{report: r}
	checkKeys(top, m.top, projectKeys, composeKeys())
	// Nothing is left in networks to convert, but its form is still checked.
	value{top.at("networks"), m.top["networks"]}.mapping()
	projectExtension(value{top.at("x-tug"), m.top["x-tug"]}, c.project)

	volumes := value{top.at("volumes"), m.top["volumes"]}.mapping()
	for _, key := range slices.Sorted(maps.Keys(volumes)) {
		c.declared[key] = c.volume(value{place{report: r, owner: "volume " + key}, volumes[key]}, key)
	}

	services := value{top.at("services"), m.top["services"]}.mapping()
	c.removeDisabled(services)
	if len(services) > validate.MaxServices {
		return nil, fmt.Errorf("services: there are %d, and the limit is %d; split the project", len(services), validate.MaxServices)
	}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		service := c.service(value{place{report: r, owner: name}, services[name]}, name)
		c.project.Services = append(c.project.Services, service)
	}
	if len(services) == 0 {
		c.project.Networks = nil
	}
	for _, name := range slices.Sorted(maps.Keys(c.mounted)) {
		c.project.Volumes = append(c.project.Volumes, c.mounted[name])
	}
	c.secrets(value{top.at("secrets"), m.top["secrets"]})
	return c.project, nil
}

// removeDisabled runs before any key is checked, so that a service for
// development only can use keys that Tug refuses.
func (c *converter) removeDisabled(services mapping) {
	enabled := c.src.profiles()
	for name, service := range services {
		m, _ := service.(mapping)
		list, _ := m["profiles"].([]any)
		var config types.ServiceConfig
		for _, profile := range list {
			config.Profiles = append(config.Profiles, fmt.Sprint(profile))
		}
		if !config.HasProfile(enabled) {
			c.disabled[name] = config.Profiles
			delete(services, name)
		}
	}
}

var conditions = map[string]tugv1.Condition{
	types.ServiceConditionHealthy:               tugv1.Condition_CONDITION_HEALTHY,
	types.ServiceConditionCompletedSuccessfully: tugv1.Condition_CONDITION_COMPLETED,
}

func (c *converter) dependencies(p place, config types.DependsOnConfig) (dependencies []*tugv1.Dependency) {
	for _, name := range slices.Sorted(maps.Keys(config)) {
		d := config[name]
		if profiles, disabled := c.disabled[name]; disabled {
			if d.Required {
				p.failf("%q is not enabled; enable its profile %s, or set required to false", name, strings.Join(profiles, " or "))
			}
			continue
		}
		dependencies = append(dependencies, &tugv1.Dependency{
			Service:   name,
			Condition: conditions[d.Condition],
			Optional:  !d.Required,
			Restart:   d.Restart,
		})
	}
	return dependencies
}
