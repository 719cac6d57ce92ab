package confine

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Every field of a project is in just one of three tables: free, restricted or contextual.
// One that is in none is refused, and no allowance admits it.

// free lists the fields that may have any value, by message. Those of the messages in them are looked at in turn.
var free = map[protoreflect.Name]string{
	"Project": "name services volumes networks network_mode auto_rollback secrets paths logins " +
		"set_variables blank_variables standalone_jobs backup preview",
	"Service": "name container ports depends_on placement health routes rollout deliveries env_files kind " +
		"pre_start build_key dns_round_robin backup triggers",
	"ContainerSpec": "command entrypoint environment expose mounts healthcheck restart max_restarts extra_hosts user working_dir " +
		"hostname init read_only shm_size resources cap_drop ulimits logging stop_grace_period stop_signal networks group_add " +
		"dns dns_opt dns_search domainname platform stdin_open tty unset_environment post_start pre_stop secrets forwards placeholders",
	"PreStart":   "service per_replica",
	"Secret":     "name value stored version",
	"Path":       "name kind declared tracking keep_untracked",
	"Tracking":   "tree untracked likely_data data",
	"EnvFile":    "path variables empty",
	"Login":      "registry username password identity_token",
	"Delivery":   "platform config_digest layers",
	"Port":       "host_ip target target_end protocol lasting",
	"Dependency": "service condition restart",
	"Placement": "nodes labels global replicas excluded_nodes excluded_labels max_per_node " +
		"reservation preferred_labels architectures per_node",
	"Reservation": "millicores memory gpu_kinds",
	"GpuKind":     "vendor model memory interface",
	"Health":      "type port path host expect interval timeout retries start_period",
	"Route": "path port tls cert_secret key_secret nodes maintenance http pooled basic_auth allow request_headers " +
		"response_headers compress strip_path sticky protocol no_access_log text_prefix serve_plain",
	"BasicAuth":   "secret realm keep_header",
	"HeaderRule":  "name value",
	"Sticky":      "cookie",
	"HttpOptions": "max_body_size read_timeout send_timeout next_tries next_timeout next_cases",
	"Triggers":    "no_manual schedules timeout",
	"JobSchedule": "cron timezone queue skip_missed",
	"Rollout":     "rolling drain parallelism",
	"Volume":      "key nodes shared per_node backup",
	"Network":     "key internal enable_ipv6",
	"Forward":     "port target protocol optional",
	"Arguments":   "values",
	"Mount":       "target read_only no_copy subpath create_host_path selinux tmpfs_size tmpfs_mode tree owner recursive secret_mode",
	"Healthcheck": "test interval timeout retries start_period start_interval",
	"HostEntry":   "name address",
	"Resources": "memory_limit memory_reservation nano_cpus pids_limit cpu_shares cpu_period cpu_quota cpuset memory_swap " +
		"memory_swappiness blkio_weight",
	"Ulimit":     "soft hard",
	"Attachment": "network aliases ipv4_address ipv6_address gw_priority interface_name",
	"Hook":       "command user working_dir environment",
	"Duration":   "seconds nanos",

	"BackupPolicy":  "enabled schedule retention timeout verify exclude command restore preset max_pause timezone",
	"PreviewPolicy": "backups schedules",
	"Retention":     "last hourly daily weekly monthly yearly",
}

// A restriction admits only some values of a field: each of a list, and each key of a map.
type restriction struct {
	key string
	// admits is nil if no value is admitted.
	admits func(value string) bool
}

// oneOf admits some words. One that ends in "*" is a prefix.
func oneOf(words string) func(string) bool {
	return func(value string) bool {
		for word := range strings.FieldsSeq(words) {
			if prefix, open := strings.CutSuffix(word, "*"); word == value || open && strings.HasPrefix(value, prefix) {
				return true
			}
		}
		return false
	}
}

// ownLabel keeps a project from passing for one of Docker Compose or Swarm.
func ownLabel(name string) bool { return !strings.HasPrefix(name, "com.docker.") }

var restricted = map[string]restriction{
	"ContainerSpec.privileged":          {key: "privileged"},
	"Hook.privileged":                   {key: "privileged"},
	"ContainerSpec.cap_add":             {key: "cap_add"},
	"ContainerSpec.security_opt":        {"security_opt", oneOf("no-new-privileges no-new-privileges:true no-new-privileges=true")},
	"ContainerSpec.network_mode":        {"network_mode", oneOf("none service:*")},
	"ContainerSpec.pid":                 {"pid", oneOf("service:*")},
	"ContainerSpec.ipc":                 {"ipc", oneOf("none private shareable service:*")},
	"ContainerSpec.uts":                 {key: "uts"},
	"ContainerSpec.userns_mode":         {key: "userns_mode"},
	"ContainerSpec.cgroup":              {"cgroup", oneOf("private")},
	"ContainerSpec.cgroup_parent":       {key: "cgroup_parent"},
	"ContainerSpec.volumes_from":        {"volumes_from", oneOf("service:*")},
	"ContainerSpec.external_links":      {key: "external_links"},
	"ContainerSpec.container_name":      {key: "container_name"},
	"ContainerSpec.device_cgroup_rules": {key: "device_cgroup_rules"},
	"ContainerSpec.device_requests":     {key: "gpus"},
	"Reservation.gpus":                  {key: "gpus"},
	"ContainerSpec.runtime":             {key: "runtime"},
	"ContainerSpec.annotations":         {key: "annotations"},
	"ContainerSpec.storage_opt":         {key: "storage_opt"},
	"ContainerSpec.mac_address":         {key: "mac_address"},
	"ContainerSpec.labels":              {"labels", ownLabel},
	"ContainerSpec.oom_score_adj":       {"oom_score_adj", func(value string) bool { return !strings.HasPrefix(value, "-") }},
	"ContainerSpec.sysctls": {"sysctls", oneOf("net.core.somaxconn net.ipv4.ip_local_port_range net.ipv4.ip_unprivileged_port_start " +
		"net.ipv4.ping_group_range net.ipv4.tcp_syncookies net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_time " +
		"net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes net.ipv6.conf.all.disable_ipv6")},
	"Resources.oom_kill_disable": {key: "oom_kill_disable"},
	"Resources.cpu_rt_period":    {key: "cpu_rt_period"},
	"Resources.cpu_rt_runtime":   {key: "cpu_rt_runtime"},
	"Resources.blkio_limits":     {key: "blkio_config"},
	"Ulimit.name":                {"ulimits", oneOf("nofile nproc core stack fsize cpu data rss locks")},
	"Logging.driver":             {"logging.driver", oneOf("json-file local none")},
	"Logging.options":            {"logging.options", oneOf("max-size max-file compress mode max-buffer-size tag labels env")},
	"Mount.propagation":          {"propagation", oneOf("private rprivate")},
	"Attachment.mac_address":     {key: "mac_address"},
	"Attachment.link_local_ips":  {key: "link_local_ips"},
	"Attachment.driver_opts":     {key: "driver_opts"},
	"Volume.driver":              {"driver", oneOf("local")},
	"Volume.driver_opts":         {key: "driver_opts"},
	"Volume.labels":              {"labels", ownLabel},
	"Network.driver":             {key: "driver"},
	"Network.driver_opts":        {key: "driver_opts"},
	"Network.labels":             {"labels", ownLabel},
	"Network.pools":              {key: "ipam"},
	"Network.ipam_driver":        {key: "ipam"},
	"Network.ipam_options":       {key: "ipam"},
}

// contextual lists the fields that finder.checkInContext checks together, or against the rest of the cluster.
var contextual = map[protoreflect.Name]string{
	"Service":       "pull_policy",
	"ContainerSpec": "image tmpfs devices",
	"Mount":         "type source lasting",
	"Port":          "published published_end",
	"Route":         "hosts redirect_from",
	"Volume":        "name external",
	"Network":       "name external",
}

// The keys of the contextual fields.
const (
	keyImage   = "image"
	keyTmpfs   = "tmpfs"
	keyDevices = "devices"
	keyBind    = "bind"
	keyNested  = "nested_paths"
	keyPorts   = "ports"
	keyHost    = "host"
	keyVolume  = "volume"
	keyNetwork = "network"
)

// switches are the keys whose needs have no value.
var switches = []string{"privileged", "oom_kill_disable", "gpus", "blkio_config", "ipam"}

// keys are all that can be allowed, in order.
var keys = func() []string {
	all := []string{keyImage, keyTmpfs, keyDevices, keyBind, keyNested, keyPorts, keyHost, keyVolume, keyNetwork}
	for _, g := range restricted {
		all = append(all, g.key)
	}
	slices.Sort(all)
	return slices.Compact(all)
}()

var isFree, isContextual = fieldSet(free), fieldSet(contextual)

func fieldSet(table map[protoreflect.Name]string) map[string]bool {
	set := map[string]bool{}
	for message, fields := range table {
		for field := range strings.FieldsSeq(fields) {
			set[string(message)+"."+field] = true
		}
	}
	return set
}

func nameOf(field protoreflect.FieldDescriptor) string {
	return string(field.ContainingMessage().Name()) + "." + string(field.Name())
}
