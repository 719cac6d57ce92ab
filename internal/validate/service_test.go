package validate

import (
	"strings"
	"testing"
)

func TestContainer(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	expectOfWeb(t, "container{%s}", map[string]string{
		`image:"localhost:5000/a/b:1@` + digest + `"`: "",
		`image:"` + digest + `"`:                      "",

		`image:"App:1"`:                                   "image: ",
		`environment{key:"A=hunter2"}`:                    "environment.A: the name contains",
		`environment{value:"hunter2"}`:                    "environment: an entry has no name",
		`environment{key:"A" value:"hunter2\0"}`:          "environment.A: contains a NUL",
		`entrypoint{values:"hunter2\0"}`:                  "entrypoint: contains a NUL",
		`expose:["1/tcp","7000-7005/udp"]`:                "",
		`expose:"5432"`:                                   "expose: ",
		`expose:"9-8/tcp"`:                                "expose: ",
		`tmpfs{key:"run"}`:                                `tmpfs: the target "run"`,
		`healthcheck{test:"hunter2"}`:                     "healthcheck.test: the list has no kind",
		`healthcheck{test:"CMD"}`:                         "healthcheck.test: the command is missing",
		`healthcheck{timeout{nanos:5}}`:                   "healthcheck.timeout: 5ns is too short",
		`max_restarts:1`:                                  "restart: only",
		`restart:9`:                                       "restart: has the unknown value 9",
		`labels{key:"tug.service"}`:                       "labels: ",
		`extra_hosts{name:"a_b." address:"host-gateway"}`: "",
		`extra_hosts{name:"a\n1.1.1.1 b" address:"::1"}`:  `extra_hosts: "a\n1.1.1.1 b" is not`,
		`extra_hosts{name:"a" address:"fe80::1%\nb"}`:     "extra_hosts: ",
		`hostname:"a b"`:                                  "hostname: ",
		`hostname:"` + strings.Repeat("a", 65) + `"`:      "hostname: ",
		`working_dir:"app"`:                               "working_dir: ",
		`shm_size:-1`:                                     "shm_size: ",
		`resources{memory_limit:512}`:                     "mem_limit: ",
		`resources{nano_cpus:-1}`:                         "cpus: ",
		`resources{pids_limit:-2}`:                        "pids_limit: ",
		`cap_add:["CHOWN","CHOWN"]`:                       "cap_add: ",
		`cap_drop:"a,b"`:                                  "cap_drop: ",
		`ulimits{name:"nproc" soft:5 hard:-1}`:            "",
		`ulimits{name:"nofile" soft:-1 hard:5}`:           "ulimits.nofile: the soft limit",
		`ulimits{name:"nproc"} ulimits{name:"core"}`:      `ulimits: "core" comes after`,
		`logging{driver:"a b"}`:                           "logging.driver: ",
		`stop_signal:"SIGRTMIN+3"`:                        "",
		`stop_signal:"kill it"`:                           "stop_signal: ",
		`stop_grace_period{seconds:-1}`:                   "stop_grace_period: ",
		`stop_grace_period{seconds:315000000000}`:         "stop_grace_period: ",
		`networks{network:"host"}`:                        `networks: "host" is not declared`,
		`networks{network:"tug_shop"}`:                    `networks: "tug_shop" is listed twice`,

		`container_name:"a b"`:                            "container_name: ",
		`domainname:"a\nb"`:                               "domainname: ",
		`dns:"one.one"`:                                   "dns: ",
		`dns_search:["." , "a\nb"]`:                       "dns_search: ",
		`dns_opt:"a\nb"`:                                  "dns_opt: ",
		`external_links:"aa:"`:                            "external_links: ",
		`platform:"wasi/wasm"`:                            "",
		`platform:"windows/amd64"`:                        "platform: nodes run Linux",
		`unset_environment:"A=hunter2"`:                   `environment: "A" cannot be unset`,
		`post_start{user:"a"}`:                            "post_start.command: not set",
		`pid:"mine"`:                                      `pid: "mine" is not valid`,
		`pid:"service:db"`:                                `depends_on: it shares with "db"`,
		`ipc:"container:a"`:                               "",
		`uts:"host" hostname:"a"`:                         "hostname: with uts host",
		`volumes_from:"db"`:                               "volumes_from: ",
		`network_mode:"host"`:                             "networks: network_mode takes their place",
		`mac_address:"01:00:00:00:00:01"`:                 "mac_address: ",
		`security_opt:"apparmor"`:                         "security_opt: ",
		`sysctls{key:"../a"}`:                             "sysctls: ",
		`devices{source:"a" target:"/a" permissions:"r"}`: "devices: ",
		`device_cgroup_rules:"c 1"`:                       "device_cgroup_rules: ",
		`device_requests{count:1 device_ids:"0"}`:         "gpus: a request has both",
		`oom_score_adj:1001`:                              "oom_score_adj: 1001 is out of range",
		`resources{memory_swap:9000000}`:                  "memswap_limit: ",
		`resources{cpu_quota:1000 nano_cpus:1000000000}`:  "cpus: it sets",
		`resources{cpuset:"all"}`:                         "cpuset: ",
		`resources{blkio_weight:5}`:                       "blkio_config.weight: ",

		`resources{memory_limit:7000000 memory_reservation:8000000}`: "mem_reservation: is above",
	})
}

func TestMounts(t *testing.T) {
	const volume, bind, tmpfs = `type:MOUNT_TYPE_VOLUME source:"vol" `, `type:MOUNT_TYPE_BIND `, `type:MOUNT_TYPE_TMPFS `
	expectOfWeb(t, "container{mounts{%s}}", map[string]string{
		volume + `target:"/a" subpath:"b/..c"`:                  "",
		volume + `target:"/a" subpath:"b/../../c"`:              "volumes: the subpath",
		volume + `target:"/a" selinux:"z"`:                      `volumes: "/a" has options for another type`,
		volume + `target:"/"`:                                   "volumes: nothing can be mounted",
		volume + `target:"/a/"`:                                 `volumes: the target "/a/"`,
		volume + `target:"/a"} mounts{` + tmpfs + `target:"/a"`: `volumes: "/a" is listed twice`,
		volume + `target:"/a"} tmpfs{key:"/a"`:                  `tmpfs: "/a" is also mounted`,
		`type:MOUNT_TYPE_VOLUME source:"x" target:"/a"`:         `volumes: the volume "x" is not declared`,
		`target:"/a"`:                                     `volumes: "/a" has no type`,
		bind + `source:"a" target:"/a"`:                   `volumes: the source "a"`,
		bind + `source:"/a:b" target:"/a"`:                "",
		bind + `source:"/a:b" target:"/a" selinux:"z"`:    "volumes: a path of the mount",
		bind + `source:"/a" target:"/a" propagation:"rw"`: `volumes: "rw" is not a propagation`,
		bind + `source:"/a" target:"/a" selinux:"z,rw"`:   `volumes: "z,rw" is not`,
		tmpfs + `source:"/a" target:"/a"`:                 `volumes: the tmpfs "/a" has a source`,
		tmpfs + `target:"/a" tmpfs_mode:9999`:             `volumes: the tmpfs "/a" has the mode`,
	})
}

func TestPorts(t *testing.T) {
	expectOfWeb(t, `ports{protocol:"tcp" %s}`, map[string]string{
		`target:80`:                  "",
		`target:80 target_end:82`:    "",
		``:                           "ports: 0 is not a port",
		`target:80 published:65536`:  "ports: 65536 is not a port",
		`target:80 target_end:80`:    "ports: 80-80 is not a range",
		`target:80 published_end:90`: "ports: 0-90 is not a range",
		`target:80 host_ip:"[::1]"`:  `ports: "[::1]" is not an IP address`,
		`target:80} ports{target:1`:  `ports: "" is not a protocol`,

		`target:80 published:1 published_end:9`:               "",
		`target:80 target_end:82 published:1 published_end:9`: "ports: the host range",
		`target:80 target_end:82 published:1`:                 "ports: the host range",
	})
	const clash = "ports: host port 12/tcp is published twice"
	expectOfWeb(t, `ports{protocol:"tcp" target:1 published:12 %s target:2 published:10 target_end:5 published_end:13}`, map[string]string{
		`} ports{protocol:"tcp"`:                                      clash,
		`} ports{protocol:"udp"`:                                      "",
		`published_end:20} ports{protocol:"tcp"`:                      "",
		`host_ip:"10.0.0.1"} ports{protocol:"tcp" host_ip:"10.0.0.2"`: "",
		`host_ip:"10.0.0.1"} ports{protocol:"tcp" host_ip:"0.0.0.0"`:  clash,
		`host_ip:"0.0.0.0"} ports{protocol:"tcp" host_ip:"10.0.0.1"`:  clash,
		`host_ip:"0.0.0.0"} ports{protocol:"tcp" host_ip:"::"`:        "",
		`host_ip:"::1"} ports{protocol:"tcp" host_ip:"0::1"`:          clash,
	})
}

func TestPlacementAndDependencies(t *testing.T) {
	expectOfWeb(t, "%s", map[string]string{
		`placement{replicas:0}`:                             "",
		`placement{nodes:["a","b"] replicas:2}`:             "",
		`placement{nodes:["a","b"] replicas:1}`:             "x-tug.replicas: 1 is fewer",
		`placement{global:true replicas:1}`:                 "x-tug.replicas: a global service",
		`placement{nodes:["a","a"]}`:                        "x-tug.placement.nodes: ",
		`placement{labels:"a b"}`:                           "x-tug.placement.labels: ",
		`depends_on{service:"x"}`:                           `depends_on: there is no service "x"`,
		`depends_on{service:"db"} depends_on{service:"db"}`: `depends_on: "db" is listed twice`,
	})
}

func TestHealth(t *testing.T) {
	const http = `type:HEALTH_TYPE_HTTP port:80 `
	expectOfWeb(t, "health{interval{seconds:1} timeout{seconds:1} retries:1 %s}", map[string]string{
		http + `path:"/up?a=%20" host:"a:80" expect:204`: "",

		``:                                    "x-tug.health.type: not set",
		`type:HEALTH_TYPE_TCP`:                "x-tug.health.port: 0 is not a port",
		`type:HEALTH_TYPE_DOCKER port:1`:      "x-tug.health.port: a docker check",
		`type:HEALTH_TYPE_DOCKER path:"/"`:    "x-tug.health: only an http check",
		http + `path:"/?hunter2 HTTP/1.1"`:    "x-tug.health.path: ",
		http + `path:"/" host:"a\r\nCookie:"`: "x-tug.health.host: ",
		http + `path:"/" expect:2`:            "x-tug.health.expect: ",

		`type:HEALTH_TYPE_DOCKER} container{healthcheck{test:"NONE"}`: "x-tug.health.type: the service's healthcheck is disabled",
	})
	expectOfWeb(t, "health{type:HEALTH_TYPE_DOCKER %s}", map[string]string{
		`timeout{seconds:1} retries:1`:           "x-tug.health.interval: ",
		`interval{seconds:1} retries:1`:          "x-tug.health.timeout: ",
		`interval{seconds:1} timeout{seconds:1}`: "x-tug.health.retries: ",
	})
}

func TestRoutes(t *testing.T) {
	const auto, off = `tls:TLS_MODE_AUTO `, `tls:TLS_MODE_OFF `
	expectOfWeb(t, `routes{port:80 path:"/" %s}`, map[string]string{
		off + `hosts:"*.a.com"`:                                  "",
		auto:                                                     "x-tug.ingress.host: not set",
		auto + `hosts:"*.a.com"`:                                 "",
		auto + `hosts:"localhost"`:                               "x-tug.ingress.host: ",
		auto + `hosts:"A.com"`:                                   "x-tug.ingress.host: ",
		auto + `hosts:"10.0.0.1"`:                                `x-tug.ingress.host: "10.0.0.1" is an IP`,
		auto + `hosts:"a.com" key_secret:"K"`:                    "x-tug.ingress.tls: only",
		auto + `hosts:"a.com" nodes:"/"`:                         "x-tug.ingress.nodes: ",
		auto + `hosts:"a.com" http{next_cases:"501"}`:            "x-tug.ingress.http.next_cases: ",
		auto + `hosts:"a.com" http{next_cases:["error", "off"]}`: "x-tug.ingress.http.next_cases: ",
		`hosts:"a.com"`:                                          "x-tug.ingress.tls: not set",
	})
	expectOfWeb(t, `routes{port:80 hosts:"a.com" path:"/a" `+auto+`} routes{port:80 hosts:"a.com" %s}`, map[string]string{
		auto + `path:"/a/b"`: "",
		auto + `path:"/a"`:   "x-tug.ingress: a.com/a is already routed to web",
		off + `path:"/b"`:    "x-tug.ingress.tls: another route",
		auto + `path:"/b/"`:  "x-tug.ingress.path: ",
		auto + `path:"/b*"`:  "x-tug.ingress.path: ",
		auto + `path:"b"`:    "x-tug.ingress.path: ",
	})
}

func TestRolling(t *testing.T) {
	const volume = `container{mounts{type:MOUNT_TYPE_VOLUME source:"vol" target:"/a" `
	expectOfWeb(t, `rollout{rolling:true} routes{port:80 hosts:"a.com" path:"/" tls:TLS_MODE_OFF} %s`, map[string]string{
		`ports{protocol:"tcp" target:80 published:8080}`: "",
		`ports{protocol:"tcp" target:81}`:                "",
		`ports{protocol:"udp" target:80 published:8080}`: "x-tug.rollout: two containers cannot both hold host port 8080",
		`container{container_name:"web"}`:                "x-tug.rollout: two containers cannot both have its container_name",
		volume + `read_only:true}}`:                      "",
		volume + `}}`:                                    `x-tug.rollout: two containers would write to "/a"`,

		`container{mounts{type:MOUNT_TYPE_BIND source:"/a" target:"/a"}}`: `x-tug.rollout: two containers would write to "/a"`,
	})
	expectOfWeb(t, `rollout{parallelism:2 %s}`, map[string]string{"rolling:true": "", "": "x-tug.rollout.parallelism: only a rolling"})
	p := shop()
	merge(t, p.Services[0], `rollout{rolling:true}`)
	p.Volumes[0].Shared = true
	expect(t, p, "")
}
