package engine

import (
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// The API versions that brought features which plans can ask for.
const (
	apiCreateMountpoint = "1.42"
	apiStartInterval    = "1.44"
	// apiEndpoints takes a MAC for each network, and several networks at creation.
	apiEndpoints = "1.44"
	apiSubpath   = "1.45"
)

// request translates a plan into what Docker needs to create its container,
// the way that Docker Compose does.
func (d *Daemon) request(plan *tugv1.ContainerPlan, image Image, labels map[string]string) (container.CreateRequest, error) {
	spec := plan.GetSpec()
	labels[labelService] = plan.GetKey().GetService()
	labels[labelSlot] = strconv.Itoa(int(plan.GetKey().GetSlot()))
	labels[labelHash] = plan.GetKey().GetConfigHash()
	labels[labelRevision] = strconv.FormatUint(plan.GetRevision(), 10)

	config := &container.Config{
		Image:        image.name,
		Cmd:          arguments(spec.GetCommand()),
		Entrypoint:   arguments(spec.GetEntrypoint()),
		Labels:       labels,
		User:         spec.GetUser(),
		WorkingDir:   spec.GetWorkingDir(),
		Hostname:     spec.GetHostname(),
		StopSignal:   spec.GetStopSignal(),
		AttachStdout: true,
		AttachStderr: true,
	}
	if config.Cmd != nil && len(config.Cmd) == 0 && config.Entrypoint == nil {
		// Docker leaves out the image's CMD only when it is given an entrypoint.
		config.Entrypoint = image.entrypoint
	}
	for _, name := range slices.Sorted(maps.Keys(spec.GetEnvironment())) {
		config.Env = append(config.Env, name+"="+spec.GetEnvironment()[name])
	}
	if grace := spec.GetStopGracePeriod(); grace != nil {
		config.StopTimeout = new(int(math.Ceil(grace.AsDuration().Seconds())))
	}
	host := &container.HostConfig{
		NetworkMode:    network.NetworkNone,
		RestartPolicy:  restartPolicy(plan),
		LogConfig:      d.logConfig(spec.GetLogging()),
		Resources:      resources(spec),
		Tmpfs:          spec.GetTmpfs(),
		ReadonlyRootfs: spec.GetReadOnly(),
		ShmSize:        spec.GetShmSize(),
		CapAdd:         spec.GetCapAdd(),
		CapDrop:        spec.GetCapDrop(),
	}
	if spec != nil {
		host.Init = spec.Init
	}
	for _, entry := range plan.GetExtraHosts() {
		host.ExtraHosts = append(host.ExtraHosts, entry.GetName()+":"+entry.GetAddress())
	}

	endpoints := map[string]*network.EndpointSettings{}
	for i, endpoint := range plan.GetEndpoints() {
		if i == 0 {
			host.NetworkMode = container.NetworkMode(endpoint.GetNetwork())
		}
		// For an older daemon, Start connects the others.
		if i == 0 || d.speaks(apiEndpoints) {
			endpoints[endpoint.GetNetwork()] = d.endpointSettings(endpoint)
		}
	}

	request := container.CreateRequest{Config: config, HostConfig: host, NetworkingConfig: &network.NetworkingConfig{EndpointsConfig: endpoints}}
	var err error
	if config.ExposedPorts, host.PortBindings, err = dockerPorts(spec.GetExpose(), plan.GetPorts()); err != nil {
		return request, err
	}
	if config.Healthcheck, err = d.healthcheck(spec.GetHealthcheck()); err != nil {
		return request, err
	}
	host.Binds, host.Mounts, err = d.mounts(spec.GetMounts())
	return request, err
}

// arguments keeps empty apart from unset.
func arguments(a *tugv1.Arguments) []string {
	if a == nil {
		return nil
	}
	return append([]string{}, a.GetValues()...)
}

// restartPolicy lets Docker restart what it safely can, so that apps outlive the agent.
func restartPolicy(plan *tugv1.ContainerPlan) container.RestartPolicy {
	policy := plan.GetSpec().GetRestart()
	switch {
	case plan.GetRunOnce() || policy == tugv1.RestartPolicy_RESTART_POLICY_NO:
		return container.RestartPolicy{Name: container.RestartPolicyDisabled}
	case policy == tugv1.RestartPolicy_RESTART_POLICY_ALWAYS:
		return container.RestartPolicy{Name: container.RestartPolicyAlways}
	case policy == tugv1.RestartPolicy_RESTART_POLICY_UNLESS_STOPPED:
		return container.RestartPolicy{Name: container.RestartPolicyUnlessStopped}
	case policy == tugv1.RestartPolicy_RESTART_POLICY_ON_FAILURE:
		return container.RestartPolicy{Name: container.RestartPolicyOnFailure, MaximumRetryCount: int(plan.GetSpec().GetMaxRestarts())}
	default:
		return container.RestartPolicy{Name: container.RestartPolicyOnFailure}
	}
}

func (d *Daemon) logConfig(logging *tugv1.Logging) container.LogConfig {
	if logging == nil && d.needsRotation {
		return container.LogConfig{Config: map[string]string{"max-size": "10m", "max-file": "3"}}
	}
	return container.LogConfig{Type: logging.GetDriver(), Config: logging.GetOptions()}
}

func resources(spec *tugv1.ContainerSpec) container.Resources {
	limits := spec.GetResources()
	r := container.Resources{Memory: limits.GetMemoryLimit(), MemoryReservation: limits.GetMemoryReservation(), NanoCPUs: limits.GetNanoCpus()}
	if pids := limits.GetPidsLimit(); pids != 0 {
		r.PidsLimit = &pids
	}
	for _, u := range spec.GetUlimits() {
		r.Ulimits = append(r.Ulimits, &container.Ulimit{Name: u.GetName(), Soft: u.GetSoft(), Hard: u.GetHard()})
	}
	return r
}

func (d *Daemon) healthcheck(h *tugv1.Healthcheck) (*container.HealthConfig, error) {
	if h == nil {
		return nil, nil
	}
	config := &container.HealthConfig{
		Test:          h.GetTest(),
		Interval:      h.GetInterval().AsDuration(),
		Timeout:       h.GetTimeout().AsDuration(),
		Retries:       int(h.GetRetries()),
		StartPeriod:   h.GetStartPeriod().AsDuration(),
		StartInterval: h.GetStartInterval().AsDuration(),
	}
	if config.StartInterval != 0 && !d.speaks(apiStartInterval) {
		return nil, d.tooOld("healthcheck.start_interval", 25)
	}
	return config, nil
}

// endpointSettings makes the MAC 02:42 and the IPv4 address, as older daemons
// do by themselves. A neighbour's ARP entry then outlasts a replacement.
func (d *Daemon) endpointSettings(endpoint *tugv1.Endpoint) *network.EndpointSettings {
	settings := &network.EndpointSettings{Aliases: endpoint.GetAliases()}
	if endpoint.GetAddress() != "" {
		settings.IPAMConfig = &network.EndpointIPAMConfig{IPv4Address: endpoint.GetAddress()}
	}
	if address, err := netip.ParseAddr(endpoint.GetAddress()); err == nil && d.speaks(apiEndpoints) {
		settings.MacAddress = append(net.HardwareAddr{0x02, 0x42}, address.AsSlice()...).String()
	}
	return settings
}

func (d *Daemon) tooOld(feature string, needs int) error {
	return fmt.Errorf("%s needs Docker %d or later, and this node has %s; upgrade Docker, or do without it", feature, needs, d.version)
}
