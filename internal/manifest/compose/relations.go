package compose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

var conditions = map[string]tugv1.Condition{
	types.ServiceConditionHealthy:               tugv1.Condition_CONDITION_HEALTHY,
	types.ServiceConditionCompletedSuccessfully: tugv1.Condition_CONDITION_COMPLETED,
}

// A link is a further name by which one service calls another.
type link struct {
	place
	from      *tugv1.Service
	to, alias string
}

// relate converts the keys that name other services, each of which is a dependency.
func (c *converter) relate(p place, s *types.ServiceConfig, service *tugv1.Service) {
	needs := types.DependsOnConfig{}
	maps.Copy(needs, s.DependsOn)
	for _, entry := range s.Links {
		name, alias, _ := strings.Cut(entry, ":")
		if _, ok := needs[name]; !ok {
			needs[name] = types.ServiceDependency{Required: true, Restart: true}
		}
		if alias != "" && alias != name {
			c.links = append(c.links, link{p.at("links"), service, name, alias})
		}
	}
	for _, entry := range s.VolumesFrom {
		if !strings.HasPrefix(entry, types.ContainerPrefix) {
			entry = types.ServicePrefix + entry
		}
		service.Container.VolumesFrom = append(service.Container.VolumesFrom, entry)
	}
	// What a container takes from another goes with that one, whatever depends_on says.
	for _, name := range model.SharesWith(service.Container) {
		needs[name] = types.ServiceDependency{Condition: needs[name].Condition, Required: true, Restart: true}
	}
	service.DependsOn = c.dependencies(p.at("depends_on"), needs)
}

func (c *converter) dependencies(p place, config types.DependsOnConfig) (dependencies []*tugv1.Dependency) {
	for _, name := range slices.Sorted(maps.Keys(config)) {
		d := config[name]
		if name == c.traefik.proxy && name != "" {
			continue
		}
		if profiles, disabled := c.disabled[name]; disabled {
			if d.Required && c.src.opts.OneOff != "" {
				p.noticef("%q is behind a profile, and a run does not start it", name)
			} else if d.Required {
				p.failf("%q is not enabled; enable its profile %s, or set required to false", name, strings.Join(profiles, " or "))
			}
			continue
		}
		dependencies = append(dependencies, &tugv1.Dependency{
			Service:   name,
			Condition: conditions[d.Condition],
			Restart:   d.Restart,
		})
	}
	return dependencies
}

// addLinkAliases gives each linked service its alias on the networks that it
// shares with the caller. The whole network sees an alias, so it must mean one service.
func (c *converter) addLinkAliases() {
	type name struct{ network, alias string }
	owners := map[name]string{}
	for _, service := range c.project.Services {
		for _, a := range service.Container.Networks {
			for _, alias := range append([]string{service.Name}, a.Aliases...) {
				owners[name{a.Network, alias}] = service.Name
			}
		}
	}
	for _, l := range c.links {
		for _, a := range model.Service(c.project, l.to).GetContainer().GetNetworks() {
			if !slices.ContainsFunc(l.from.Container.Networks, func(own *tugv1.Attachment) bool { return own.Network == a.Network }) {
				continue
			}
			key := name{a.Network, l.alias}
			if owner := cmp.Or(owners[key], l.to); owner != l.to {
				l.failf("%q would mean both %s and %s on one network; use another alias", l.alias, owner, l.to)
				break
			}
			owners[key], a.Aliases = l.to, sortedSet(append(a.Aliases, l.alias))
		}
	}
}
