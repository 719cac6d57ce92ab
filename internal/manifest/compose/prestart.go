package compose

import (
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/override"
	"github.com/compose-spec/compose-go/v2/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// maxHooks bounds a service's pre_start, each entry of which gets a copy of the service's keys.
const maxHooks = 20

// serviceWithHooks converts a service, and makes a job of each entry of its pre_start. Each job waits for the service's
// dependencies and the hooks before it, and the service waits for them all.
func (c *converter) serviceWithHooks(v value, name string) []*tugv1.Service {
	m, _ := v.raw.(mapping)
	p, written, f := v.at("pre_start"), m["pre_start"], c.newFiller(name, m)
	delete(m, "pre_start")
	service := c.service(v, name, f)
	entries, isList := written.([]any)
	if written != nil && !isList {
		p.failf(`must be a list; start each hook with "- "`)
	} else if len(entries) > maxHooks {
		p.failf("there are %d hooks, and the limit is %d; join some in a script", len(entries), maxHooks)
		entries = nil
	}

	all, needs := []*tugv1.Service{service}, slices.Clone(service.DependsOn)
	for i, entry := range entries {
		own, isMapping := entry.(mapping)
		if !isMapping {
			p.failf(`each hook must be a mapping, such as "- command: ./migrate"`)
			continue
		}
		hook := c.preStartHook(model.HookName(name, i), own, m, service, f)
		for _, d := range needs {
			addDependency(hook, &tugv1.Dependency{Service: d.Service, Condition: d.Condition})
		}
		// The restart makes a change to a hook a change to its service, as it is in Compose.
		done := &tugv1.Dependency{Service: hook.Name, Condition: tugv1.Condition_CONDITION_COMPLETED, Restart: true}
		addDependency(service, done)
		all, needs = append(all, hook), append(needs, done)
	}
	return all
}

// addDependency keeps a service's dependencies in order. One that it has already only gets the condition.
func addDependency(s *tugv1.Service, d *tugv1.Dependency) {
	i, found := slices.BinarySearchFunc(s.DependsOn, d.Service, func(d *tugv1.Dependency, name string) int {
		return strings.Compare(d.Service, name)
	})
	if found {
		s.DependsOn[i].Condition = d.Condition
	} else {
		s.DependsOn = slices.Insert(s.DependsOn, i, d)
	}
}

// preStartHook converts a hook that has its own keys, and inherits those of a service that has been converted.
func (c *converter) preStartHook(name string, own, parent mapping, service *tugv1.Service, f filler) *tugv1.Service {
	p := place{report: c.report, owner: name}
	perReplica := value{p.at("per_replica"), own["per_replica"]}.boolean()
	delete(own, "per_replica")
	// Merging takes the types for granted, so the hook's own keys are checked first.
	checkKeys(p, own, preStartKeys(), composeKeys()["services"]["*"]["pre_start"])
	c.src.secrets.removeFromService(p, own)
	removeHugeNumbers(p, own)
	removeUnreadable(p, own)
	decode[types.ServiceConfig](p, "services", own)

	keys := inherited(parent)
	keys["image"] = service.Container.Image
	if image, _ := own["image"].(string); parent["build"] != nil && image == "" {
		delete(keys, "pull_policy")
	}
	merged, err := mergeKeys(keys, own)
	if err != nil {
		p.failf("%v", err)
		merged = keys
	}
	hook := c.service(value{p, merged}, name, f)
	hook.Kind, hook.Placement = tugv1.ServiceKind_SERVICE_KIND_JOB, nil
	hook.PreStart = &tugv1.PreStart{Service: service.Name, PerReplica: perReplica}
	// The image's health check is for its server.
	hook.Container.Healthcheck = &tugv1.Healthcheck{Test: []string{"NONE"}}
	hook.Container.Restart = tugv1.RestartPolicy_RESTART_POLICY_NO
	if perReplica {
		// After a node is lost, no one is there to deploy again.
		hook.Container.Restart = tugv1.RestartPolicy_RESTART_POLICY_ON_FAILURE
	}
	return hook
}

// preStartKeys returns those of a service's supported keys that describe a container.
func preStartKeys() keyTree {
	keys := maps.Clone(serviceKeys)
	maps.DeleteFunc(keys, func(key string, _ keyTree) bool { return !slices.Contains(types.ContainerSpecAttributes, key) })
	return keys
}

// inherited returns a copy of the keys that a service passes on to its hooks. It keeps its addresses and
// aliases to itself, since its old containers may still be serving.
func inherited(service mapping) mapping {
	keys := mapping{}
	for _, key := range types.ContainerSpecAttributes {
		if written, set := service[key]; set && key != "mac_address" {
			keys[key] = cloneValue(written)
		}
	}
	networks, _ := keys["networks"].(mapping)
	for _, attachment := range networks {
		settings, _ := attachment.(mapping)
		for _, key := range []string{"aliases", "ipv4_address", "ipv6_address", "link_local_ips", "mac_address"} {
			delete(settings, key)
		}
	}
	return keys
}

// mergeKeys merges a service's keys as an override file would.
func mergeKeys(base, over mapping) (mapping, error) {
	file := func(keys mapping) mapping { return mapping{"services": mapping{"_": keys}} }
	merged, err := override.Merge(file(base), file(over))
	if err == nil {
		merged, err = override.EnforceUnicity(merged)
	}
	services, _ := merged["services"].(mapping)
	keys, _ := services["_"].(mapping)
	return keys, err
}

func cloneValue(v any) any {
	switch v := v.(type) {
	case mapping:
		clone := make(mapping, len(v))
		for key, below := range v {
			clone[key] = cloneValue(below)
		}
		return clone
	case []any:
		clone := make([]any, len(v))
		for i, below := range v {
			clone[i] = cloneValue(below)
		}
		return clone
	}
	return v
}
