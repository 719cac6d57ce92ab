package compose

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// A keyTree is a set of keys and the keys below each. "*" stands for a name that
// the user chooses, a list is looked through, and nil means any value.
type keyTree map[string]keyTree

func leaves(keys string) keyTree {
	t := keyTree{}
	for key := range strings.FieldsSeq(keys) {
		t[key] = nil
	}
	return t
}

func (t keyTree) with(more keyTree) keyTree {
	maps.Copy(t, more)
	return t
}

func (t keyTree) child(key string) (keyTree, bool) {
	if below, ok := t[key]; ok {
		return below, true
	}
	below, ok := t["*"]
	return below, ok
}

// The keys that are supported. Whatever else is set is refused, so a key that a
// newer compose-go adds is never dropped.
var (
	projectKeys = leaves("name include services jobs volumes networks configs secrets x-tug")
	volumeKeys  = leaves("name driver driver_opts labels external x-tug")
	secretKeys  = leaves("name file environment external")
	configKeys  = leaves("name file environment external content")
	networkKeys = leaves("name driver driver_opts labels external internal attachable enable_ipv4 enable_ipv6").with(keyTree{
		"ipam": leaves("driver options").with(keyTree{"config": leaves("subnet ip_range gateway aux_addresses")}),
	})
	serviceKeys = leaves(`image build platform pull_policy command entrypoint environment user group_add working_dir
		hostname domainname container_name init read_only stdin_open tty restart stop_grace_period stop_signal
		labels label_file annotations expose extra_hosts dns dns_opt dns_search mac_address network_mode links
		external_links tmpfs volumes_from storage_opt shm_size mem_limit mem_reservation memswap_limit mem_swappiness
		oom_kill_disable oom_score_adj cpus cpu_shares cpu_period cpu_quota cpu_rt_period cpu_rt_runtime cpuset
		pids_limit cap_add cap_drop privileged security_opt sysctls device_cgroup_rules runtime pid ipc uts
		userns_mode cgroup cgroup_parent scale profiles extends pre_start x-tug`).with(keyTree{
		"env_file":    leaves("path required format"),
		"healthcheck": leaves("test interval timeout retries start_period start_interval disable"),
		"depends_on":  {"*": leaves("condition required restart")},
		"ulimits":     {"*": leaves("soft hard")},
		"logging":     leaves("driver options"),
		"ports":       leaves("target published host_ip protocol mode"),
		"configs":     fileMountKeys,
		"secrets":     fileMountKeys,
		"devices":     leaves("source target permissions"),
		"gpus":        deviceRequestKeys,
		"post_start":  hookKeys,
		"pre_stop":    hookKeys,
		"networks": {"*": leaves(`aliases ipv4_address ipv6_address link_local_ips mac_address driver_opts
			priority gw_priority interface_name`)},
		"volumes": leaves("type source target read_only").with(keyTree{
			"bind":   leaves("propagation create_host_path selinux recursive"),
			"volume": leaves("nocopy subpath"),
			"tmpfs":  leaves("size mode"),
		}),
		"blkio_config": {
			"weight":            nil,
			"weight_device":     leaves("path weight"),
			"device_read_bps":   leaves("path rate"),
			"device_write_bps":  leaves("path rate"),
			"device_read_iops":  leaves("path rate"),
			"device_write_iops": leaves("path rate"),
		},
		"deploy": leaves("mode replicas endpoint_mode").with(keyTree{
			"placement":      leaves("constraints max_replicas_per_node"),
			"restart_policy": leaves("condition max_attempts"),
			"update_config":  leaves("order parallelism failure_action"),
			"resources": {
				"limits":       leaves("cpus memory pids"),
				"reservations": {"cpus": nil, "memory": nil, "devices": deviceRequestKeys},
			},
		}),
	})

	fileMountKeys     = leaves("source target uid gid mode")
	deviceRequestKeys = leaves("driver count device_ids capabilities options")
	hookKeys          = leaves("command user privileged working_dir environment")
)

// ignoredKeys gives the reason for each key that gets a notice instead.
var ignoredKeys = map[string]string{
	"version":               "Compose no longer uses it",
	"attach":                "a deploy does not attach to containers",
	"develop":               "it is for `docker compose watch`",
	"healthcheck":           "a job's run is judged by its exit code",
	"labels":                "it is a file here, which has no labels",
	"pull_refresh_after":    "images are pulled by a deploy, not by a timer",
	"umask":                 "Docker Compose does not apply it either",
	"ports.name":            "it only describes the port",
	"ports.app_protocol":    "it only describes the port",
	"volumes.consistency":   "it has no meaning on a Linux node",
	"volumes.volume.labels": "a volume takes its labels from the top-level volumes",

	"networks.*.use_service_name_alias": "a service always answers to its name",

	"deploy.labels":                                   "they label a Swarm service; use labels for its containers",
	"deploy.rollback_config":                          "a rollback replaces replicas as an update does",
	"deploy.placement.preferences":                    "replicas spread over the least loaded nodes",
	"deploy.restart_policy.delay":                     "restarts back off by themselves",
	"deploy.restart_policy.window":                    "restarts back off by themselves",
	"deploy.update_config.delay":                      "an update goes on as soon as a replica is ready",
	"deploy.update_config.monitor":                    "a replica is judged by its health check",
	"deploy.update_config.max_failure_ratio":          "one failed replica fails the release",
	"deploy.resources.reservations.generic_resources": "nodes advertise none; use devices or a node label",
}

const (
	windowsOnly = "it is for Windows containers, and nodes run Linux; remove it"
	swarmDriver = "only Swarm has these drivers; use file or environment"
)

// refusals give the reason for each refused key, and what to do about it.
var refusals = map[string]string{
	"cpu_count":       windowsOnly + ", and use cpus",
	"cpu_percent":     windowsOnly + ", and use cpus",
	"credential_spec": windowsOnly,
	"isolation":       windowsOnly,
	"provider":        "a provider is a plugin of the Compose command, which nodes do not run; use an image",
	"models":          "nodes have no Docker Model Runner; run a model server as a service",
	"use_api_socket":  "it would copy your registry logins to the node; mount /var/run/docker.sock instead",
	"ports":           "a job answers no requests; publish the port from a service",
	"volumes.image":   "Tug does not mount images; copy the files into the service's image",
	"driver":          swarmDriver,
	"driver_opts":     swarmDriver,
	"template_driver": "only Swarm fills in templates; use ${VARIABLE} in a config's content",
}

// reasonKey returns the key of the two tables of reasons for a path of keys.
func reasonKey(path string) string {
	if strings.HasPrefix(path, "networks.") {
		return "networks.*" + path[strings.LastIndex(path, "."):]
	}
	return path
}

// checkKeys reports and deletes each key of value that is set but not supported.
// known is the part of Compose's schema that describes value.
func checkKeys(p place, value any, supported, known keyTree) {
	if list, ok := value.([]any); ok {
		for _, item := range list {
			checkKeys(p, item, supported, known)
		}
	}
	m, _ := value.(mapping)
	for _, key := range slices.Sorted(maps.Keys(m)) {
		below, isSupported := supported.child(key)
		knownBelow, isKnown := known.child(key)
		here := p.at(key)
		switch {
		case isSupported:
			if below != nil {
				checkKeys(here, m[key], below, knownBelow)
			}
			continue
		case key == "x-tug":
			here.failf("has no meaning here; put it on a service, a job or a volume, or at the top level")
		case strings.HasPrefix(key, "x-") && !isKnown:
			continue
		case !isKnown:
			p.unknown(key, slices.Sorted(maps.Keys(known)))
		case ignoredKeys[reasonKey(here.path)] != "":
			here.ignored(ignoredKeys[reasonKey(here.path)])
		case !isDefault(p, m[key]):
			here.failf("not supported: %s", cmp.Or(refusals[reasonKey(here.path)], "it is newer than this program; remove it"))
		}
		delete(m, key)
	}
}

// isDefault reports whether a key of parent says only what leaving it out would.
// A service's own switches are all off by default; deeper ones are not.
func isDefault(parent place, value any) bool {
	switch v := value.(type) {
	case bool:
		return !v && parent.path == ""
	case string:
		return v == "" || v == "default"
	case []any:
		return len(v) == 0
	case mapping:
		return len(v) == 0
	}
	return value == nil
}
