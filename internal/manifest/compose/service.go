package compose

import (
	"cmp"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func (c *converter) service(v value, name string) *tugv1.Service {
	p, m := v.place, v.mapping()
	hasImage := m["build"] != nil || !isDefault(p, m["image"])
	checkKeys(p, m, serviceKeys, composeKeys()["services"]["*"])
	removeUnreadable(p, m)
	config := decode[types.ServiceConfig](p, "services", m)
	if hasImage && config.Image == "" {
		// Its key has been reported, and validation need not add that it is missing.
		config.Image = "refused"
	}

	service := &tugv1.Service{
		Name:       name,
		Container:  c.container(p, config),
		Ports:      singlePorts(p.at("ports"), config.Ports),
		PullPolicy: pullPolicy(p.at("pull_policy"), config.PullPolicy),
		DependsOn:  c.dependencies(p.at("depends_on"), config.DependsOn),
	}
	serviceExtension(value{p.at("x-tug"), m["x-tug"]}, service)
	service.Ports = coalesce(service.Ports, service.Routes)
	return service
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
	for _, key := range []string{"mem_limit", "mem_reservation", "shm_size"} {
		if size, ok := service[key].(float64); ok {
			p.at(key).failf("%v is not a size; write one such as 512m or 1.5g", size)
			delete(service, key)
		}
	}
}

func (c *converter) container(p place, s *types.ServiceConfig) *tugv1.ContainerSpec {
	spec := &tugv1.ContainerSpec{
		Image:       s.Image,
		Command:     arguments(s.Command),
		Entrypoint:  arguments(s.Entrypoint),
		Environment: c.src.environment(p, s),
		Expose:      exposed(s.Expose),
		Mounts:      c.mounts(p.at("volumes"), s.Volumes),
		Tmpfs:       tmpfs(p.at("tmpfs"), s.Tmpfs),
		Healthcheck: healthcheck(s.HealthCheck),
		Labels:      s.Labels,
		ExtraHosts:  extraHosts(s.ExtraHosts),
		User:        s.User,
		WorkingDir:  s.WorkingDir,
		Hostname:    s.Hostname,
		Init:        s.Init,
		ReadOnly:    s.ReadOnly,
		ShmSize:     int64(s.ShmSize),
		Resources: unlessEmpty(&tugv1.Resources{
			MemoryLimit:       int64(s.MemLimit),
			MemoryReservation: int64(s.MemReservation),
			NanoCpus:          nanoCPUs(s.CPUS),
			PidsLimit:         s.PidsLimit,
		}),
		CapAdd:          capabilities(s.CapAdd),
		CapDrop:         capabilities(s.CapDrop),
		Ulimits:         ulimits(s.Ulimits),
		StopGracePeriod: duration(s.StopGracePeriod),
		StopSignal:      s.StopSignal,
		Networks:        []*tugv1.Attachment{{Network: c.project.Networks[0].Name}},
	}
	spec.Restart, spec.MaxRestarts = restartPolicy(p.at("restart"), s.Restart)
	if s.Logging != nil {
		spec.Logging = unlessEmpty(&tugv1.Logging{Driver: s.Logging.Driver, Options: s.Logging.Options})
	}
	return spec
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

func arguments(command types.ShellCommand) *tugv1.Arguments {
	if command == nil {
		return nil
	}
	return &tugv1.Arguments{Values: command}
}

func duration(d *types.Duration) *durationpb.Duration {
	if d == nil {
		return nil
	}
	return durationpb.New(time.Duration(*d))
}

// nanoCPUs rounds to the digits that a float32 holds, so that 0.1 is exactly a tenth.
func nanoCPUs(cpus float32) int64 {
	return int64(math.Round(float64(cpus)*1e4)) * 1e5
}

func capabilities(names []string) []string {
	for i, name := range names {
		names[i] = strings.TrimPrefix(strings.ToUpper(name), "CAP_")
	}
	return sortedSet(names)
}

func tmpfs(p place, entries []string) map[string]string {
	options := map[string]string{}
	for _, entry := range entries {
		target, option, _ := strings.Cut(entry, ":")
		target = path.Clean(target)
		if other, ok := options[target]; ok && other != option {
			p.failf("%q is listed twice; remove one", target)
		}
		options[target] = option
	}
	return options
}

func healthcheck(h *types.HealthCheckConfig) *tugv1.Healthcheck {
	if h == nil {
		return nil
	}
	if h.Disable || len(h.Test) > 0 && h.Test[0] == "NONE" {
		return &tugv1.Healthcheck{Test: []string{"NONE"}}
	}
	check := &tugv1.Healthcheck{
		Test:          h.Test,
		Interval:      duration(h.Interval),
		Timeout:       duration(h.Timeout),
		StartPeriod:   duration(h.StartPeriod),
		StartInterval: duration(h.StartInterval),
	}
	if h.Retries != nil {
		check.Retries = uint32(min(*h.Retries, math.MaxUint32))
	}
	return unlessEmpty(check)
}

// extraHosts keeps the order of one name's addresses, since resolvers do.
func extraHosts(hosts types.HostsList) (entries []*tugv1.HostEntry) {
	for _, name := range slices.Sorted(maps.Keys(hosts)) {
		for _, address := range hosts[name] {
			entries = append(entries, &tugv1.HostEntry{Name: name, Address: address})
		}
	}
	return entries
}

func ulimits(config map[string]*types.UlimitsConfig) (limits []*tugv1.Ulimit) {
	for _, name := range slices.Sorted(maps.Keys(config)) {
		u := cmp.Or(config[name], &types.UlimitsConfig{})
		limits = append(limits, &tugv1.Ulimit{Name: name, Soft: int64(cmp.Or(u.Single, u.Soft)), Hard: int64(cmp.Or(u.Single, u.Hard))})
	}
	return limits
}

var restartPolicies = map[string]tugv1.RestartPolicy{
	"":                               tugv1.RestartPolicy_RESTART_POLICY_UNSPECIFIED,
	types.RestartPolicyNo:            tugv1.RestartPolicy_RESTART_POLICY_NO,
	types.RestartPolicyAlways:        tugv1.RestartPolicy_RESTART_POLICY_ALWAYS,
	types.RestartPolicyOnFailure:     tugv1.RestartPolicy_RESTART_POLICY_ON_FAILURE,
	types.RestartPolicyUnlessStopped: tugv1.RestartPolicy_RESTART_POLICY_UNLESS_STOPPED,
}

func restartPolicy(p place, text string) (tugv1.RestartPolicy, uint32) {
	name, count, _ := strings.Cut(text, ":")
	policy, ok := restartPolicies[name]
	limit, err := strconv.ParseUint(cmp.Or(count, "0"), 10, 31)
	if !ok || err != nil {
		p.failf(`%q is not a policy; use "no", always, unless-stopped, on-failure or on-failure:N`, text)
		return tugv1.RestartPolicy_RESTART_POLICY_UNSPECIFIED, 0
	}
	return policy, uint32(limit)
}

func pullPolicy(p place, text string) tugv1.PullPolicy {
	switch text {
	case types.PullPolicyAlways:
		return tugv1.PullPolicy_PULL_POLICY_ALWAYS
	case types.PullPolicyNever:
		return tugv1.PullPolicy_PULL_POLICY_NEVER
	case "", types.PullPolicyMissing, types.PullPolicyIfNotPresent:
	default:
		p.failf("%q is not supported yet; use always, missing or never", text)
	}
	return tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED
}
