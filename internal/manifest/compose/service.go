package compose

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func (c *converter) service(v value, name string, filler filler) *tugv1.Service {
	p, m := v.place, v.mapping()
	hasImage := m["build"] != nil || m["provider"] != nil || !isDefault(p, m["image"])
	c.traefik.dropDeployLabels(m)
	checkKeys(p, m, serviceKeys, composeKeys()["services"]["*"])
	c.src.secrets.removeFromService(p, m)
	removeHugeNumbers(p, m)
	removeUnreadable(p, m)
	config := decode[types.ServiceConfig](p, "services", m)
	if config.Platform = strings.ToLower(config.Platform); config.Platform == "linux" {
		// That holds for every node, and names no architecture to build for.
		config.Platform = ""
	}
	if hasImage && config.Image == "" {
		// If its key has been refused, validation need not add that it is missing.
		config.Image = builtImage(c.project.Name, name)
	}
	if config.Build != nil {
		c.addBuild(p.at("build"), name, config, m["build"])
		if !slices.Contains([]string{"", types.PullPolicyBuild, types.PullPolicyNever}, config.PullPolicy) {
			p.at("pull_policy").ignored("a service with build is always built")
		}
		config.PullPolicy = ""
	}

	env := c.src.environment(p, config)
	filler.fillService(p, config, env.vars)
	service := &tugv1.Service{
		Name:       name,
		Container:  c.container(p, config, env, filler),
		EnvFiles:   env.files,
		Ports:      singlePorts(p.at("ports"), config.Ports),
		PullPolicy: pullPolicy(p.at("pull_policy"), config.PullPolicy),
	}
	service.Container.Resources = resources(p, config, m["mem_swappiness"] != nil)
	c.networks.attach(p, config, service)
	c.relate(p, config, service)
	hasStrategy := serviceExtension(value{p.at("x-tug"), m["x-tug"]}, service)
	c.traefik.route(p, service)
	c.deploy(p, config, service, hasStrategy)
	service.Ports = coalesce(service.Ports, service.Routes)
	return service
}

var (
	separators    = regexp.MustCompile(`[^a-z0-9]+`)
	imageNamePart = regexp.MustCompile(`^[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*$`)
)

// builtImage names the image of a service that is built and names none.
func builtImage(project, service string) string {
	image := "tug-build"
	for _, part := range []string{project, strings.ToLower(service)} {
		if !imageNamePart.MatchString(part) {
			part = cmp.Or(strings.Trim(separators.ReplaceAllString(part, "-"), "-"), "0")
		}
		image += "/" + part
	}
	return image
}

// removeUnreadable reports the values that compose-go would fail on without
// naming their service, or would take for zero.
func removeUnreadable(p place, service mapping) {
	for _, key := range []string{"ports", "volumes"} {
		if entries, ok := service[key].([]any); ok {
			service[key] = slices.DeleteFunc(entries, func(entry any) bool {
				m, _ := entry.(mapping)
				problem, found := m[unreadable]
				if found {
					p.at(key).failf("%v", problem)
				}
				return found
			})
		}
	}
	for _, key := range []string{"mem_limit", "mem_reservation", "memswap_limit", "shm_size"} {
		if size, ok := service[key].(float64); ok {
			p.at(key).failf("%v is not a size; write one such as 512m or 1.5g", size)
			delete(service, key)
		}
	}
}

// unlessEmpty returns nil for a message that says nothing, so that an empty key
// and a missing one hash alike.
func unlessEmpty[M proto.Message](m M) (none M) {
	if proto.Size(m) == 0 {
		return none
	}
	return m
}

// sortedSet sorts items in place and drops repeats.
func sortedSet[T cmp.Ordered](items []T) []T {
	slices.Sort(items)
	return slices.Compact(items)
}

func pullPolicy(p place, text string) tugv1.PullPolicy {
	switch text {
	case types.PullPolicyAlways:
		return tugv1.PullPolicy_PULL_POLICY_ALWAYS
	case types.PullPolicyNever:
		return tugv1.PullPolicy_PULL_POLICY_NEVER
	case "", types.PullPolicyMissing, types.PullPolicyIfNotPresent, types.PullPolicyBuild:
	default:
		p.noticef("%s is taken as always, since images are pulled by a deploy, not by a timer", text)
		return tugv1.PullPolicy_PULL_POLICY_ALWAYS
	}
	return tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED
}
