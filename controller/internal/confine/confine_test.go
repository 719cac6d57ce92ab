package confine

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protoreflect"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestEveryFieldIsDecided(t *testing.T) {
	seen := map[string]bool{}
	var visit func(protoreflect.MessageDescriptor)
	visit = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			name := nameOf(field)
			_, isRestricted := restricted[name]
			if tables := slices.DeleteFunc([]bool{isFree[name], isContextual[name], isRestricted}, func(in bool) bool { return !in }); len(tables) != 1 {
				t.Errorf("%s is in %d of the tables free, restricted and contextual; put it in one", name, len(tables))
			}
			seen[name] = true
			if isFree[name] && field.IsMap() && field.MapValue().Message() != nil {
				t.Errorf("%s is a map of messages, which walk does not enter", name)
			} else if isFree[name] && field.Message() != nil && !field.IsMap() {
				visit(field.Message())
			}
		}
	}
	visit((&tugv1.Project{}).ProtoReflect().Descriptor())
	if listed := len(isFree) + len(isContextual) + len(restricted); listed != len(seen) {
		t.Errorf("the tables list %d fields, and a project has %d", listed, len(seen))
	}
}

func project(t *testing.T, name, text string) *tugv1.Project {
	t.Helper()
	p := &tugv1.Project{}
	if err := prototext.Unmarshal([]byte(text), p); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	p.Name = name
	return p
}

func service(text string) string { return `services {name: "web" ` + text + `}` }
func spec(text string) string    { return service(`container {image: "nginx" ` + text + `}`) }
func image(ref string) string    { return service(`container {image: "` + ref + `"}`) }
func beside(text string) string  { return service(`container {image: "nginx"} ` + text) }

func cluster(t *testing.T) Cluster {
	return Cluster{
		Domain: "apps.test", Folders: []string{"~/kept"}, Ports: []uint32{8443}, LocalImages: []string{"loaded:1"},
		Others: []*tugv1.Project{
			project(t, "my_shop_eu", service(`container {image: "sent:2"} deliveries {}`)),
			project(t, "my", `networks {name: "tug_my_shop_back"} networks {name: "tug_my_shop" external: true}`),
		},
	}
}

func allowances(needs []Need) string {
	var all []string
	for _, n := range needs {
		all = append(all, n.allowance())
	}
	return strings.Join(all, " ")
}

func TestEachWayOutIsRefusedUntilAllowed(t *testing.T) {
	c, tried := cluster(t), map[string]bool{}
	for text, want := range map[string]string{
		service(`container {image: "nginx" privileged: true} pre_start {service: "app"}`): "privileged",

		spec(`privileged: true`):                                      "privileged",
		spec(`post_start {privileged: true}`):                         "privileged",
		spec(`pre_stop {privileged: true}`):                           "privileged",
		spec(`cap_add: "SYS_ADMIN"`):                                  "cap_add=SYS_ADMIN",
		spec(`security_opt: ["no-new-privileges", "apparmor=x"]`):     "security_opt=apparmor=x",
		spec(`network_mode: "host"`):                                  "network_mode=host",
		spec(`network_mode: "bridge"`):                                "network_mode=bridge",
		spec(`network_mode: "container:db"`):                          "network_mode=container:db",
		spec(`pid: "host" ipc: "container:db" uts: "host"`):           "ipc=container:db pid=host uts=host",
		spec(`userns_mode: "host" cgroup: "host" cgroup_parent: "/"`): "cgroup=host cgroup_parent=/ userns_mode=host",
		spec(`volumes_from: "container:db" external_links: "db"`):     "external_links=db volumes_from=container:db",
		spec(`container_name: "db" runtime: "x"`):                     "container_name=db runtime=x",
		spec(`devices {source: "/dev/x/../sda"}`):                     "devices=/dev/sda",
		spec(`device_cgroup_rules: "c *:* r" device_requests {}`):     "device_cgroup_rules gpus",
		beside(`placement {reservation {gpus: 1}}`):                   "gpus",
		spec(`annotations {key: "a"} storage_opt {key: "size"}`):      "annotations=a storage_opt=size",
		spec(`labels {key: "com.docker.compose.project"}`):            "labels=com.docker.compose.project",
		spec(`sysctls {key: "kernel.shmmax"} oom_score_adj: -1`):      "oom_score_adj=-1 sysctls=kernel.shmmax",
		spec(`resources {oom_kill_disable: true blkio_limits {}}`):    "blkio_config oom_kill_disable",
		spec(`resources {cpu_rt_period: 1 cpu_rt_runtime: 2}`):        "cpu_rt_period=1 cpu_rt_runtime=2",
		spec(`ulimits {name: "rtprio"}`):                              "ulimits=rtprio",
		spec(`logging {driver: "syslog" options {key: "a"}}`):         "logging.driver=syslog logging.options=a",
		spec(`tmpfs {key: "/t" value: "size=1m,bind"}`):               "tmpfs=bind",
		spec(`networks {mac_address: "m" link_local_ips: "i"}`):       "link_local_ips=i mac_address=m",
		spec(`mounts {type: MOUNT_TYPE_BIND source: "/srv/../etc/"}`): "bind=/etc",
		spec(`mounts {type: 99 source: "/x"}`):                        "bind=/x",
		spec(`mounts {type: MOUNT_TYPE_DATA propagation: "rshared"}`): "propagation=rshared",
		spec(`mounts {type: MOUNT_TYPE_DATA source: "a/b/c"} mounts {type: MOUNT_TYPE_SHIPPED source: "." lasting: true}`): "nested_paths=. nested_paths=a/b/c",

		`volumes {name: "tug_my_shop_v" driver_opts {key: "device"}}`:          "driver_opts=device",
		`volumes {name: "tug_my_shop_v" external: true}`:                       "volume=tug_my_shop_v",
		spec(`mounts {type: MOUNT_TYPE_DATA source: "~/kept/in"}`):             "nested_paths=~/kept/in",
		spec(`mounts {type: MOUNT_TYPE_ANONYMOUS source: "pg{{.Task.Slot}}"}`): "volume=pg{{.Task.Slot}}",
		`volumes {name: "pgdata"}`:                                             "volume=pgdata",
		`volumes {name: "tug_my_shopping_v"}`:                                  "volume=tug_my_shopping_v",
		`volumes {name: "tug_my_shop_eu_data"}`:                                "volume=tug_my_shop_eu_data",
		`networks {name: "tug_my_shop_back"}`:                                  "network=tug_my_shop_back",
		`networks {name: "proxy"}`:                                             "network=proxy",
		`networks {name: "tug_my_shop" driver: "macvlan" pools {}}`:            "driver=macvlan ipam",

		beside(`ports {published: 443}`):                          "ports=443",
		beside(`ports {published: 8443}`):                         "ports=8443",
		beside(`ports {published: 7000 published_end: 7500}`):     "ports=7000-7500",
		beside(`routes {hosts: "a.com" redirect_from: "b.com"}`):  "host=a.com host=b.com",
		beside(`routes {hosts: ["web.bank.apps.test", "a.com"]}`): "host=a.com host=web.bank.apps.test",

		image("ghcr.io/bank/app:1"):              "image=ghcr.io/bank/app",
		image("docker.io/bank/app"):              "image=bank/app",
		image("tug-build/bank/web:3"):            "image=tug-build/bank/web",
		image("tug.invalid/delivered:ab"):        "image=tug.invalid/delivered",
		image("3fa9"):                            "image=3fa9",
		image("sha256:3fa9"):                     "image=sha256:3fa9",
		image("docker.io/library/sent"):          "image=sent",
		image("moby-dangling"):                   "image=moby-dangling",
		image("loaded:2"):                        "image=loaded",
		beside(`pull_policy: PULL_POLICY_NEVER`): "image=nginx",
	} {
		p, allow := project(t, "my_shop", text), strings.Fields(want)
		if got := allowances(Release(p, nil, c)); got != want {
			t.Errorf("%s needs %q, want %q", text, got, want)
		}
		if rest := Release(p, allow, c); len(rest) > 0 {
			t.Errorf("%s with %q still needs %v", text, want, rest)
		}
		for _, allowance := range allow {
			key, _, _ := strings.Cut(allowance, "=")
			tried[key] = true
			if err := CheckAllowance(allowance); err != nil {
				t.Error(err)
			}
		}
	}
	for _, key := range keys {
		if !tried[key] {
			t.Errorf("no case needs %s", key)
		}
	}
}

func TestAnOrdinaryProjectNeedsNothing(t *testing.T) {
	p := project(t, "my_shop", `volumes {name: "tug_my_shop_data" driver: "local"} networks {name: "tug_my_shop" internal: true}`+
		spec(`cap_drop: "ALL" pid: "service:db" oom_score_adj: 5 ulimits {name: "nofile"} labels {key: "team"} tmpfs {key: "/t"}
			logging {driver: "local" options {key: "max-size"}} mounts {type: MOUNT_TYPE_DATA source: "../up"}
			mounts {type: MOUNT_TYPE_DATA source: "."} mounts {type: MOUNT_TYPE_SHIPPED source: "conf"}`)+
		service(`container {image: "ghcr.io/bank/app"} deliveries {}`)+image("tug-build/my_shop/web")+
		beside(`ports {published: 8080} ports {target: 80} routes {hosts: "web.my-shop.apps.test"}`))
	if needs := Release(p, nil, cluster(t)); len(needs) > 0 {
		t.Error(Explain(needs))
	}
}

func TestAnAllowanceGoesNoFurtherThanItSays(t *testing.T) {
	for _, c := range []struct {
		allowance, source string
		want              bool
	}{
		{"bind", "/", true}, {"bind=/srv/*", "/srv/a/b", true}, {"bind=*.sock", "/run/a.sock", true},
		{"bind=/srv/*", "/srv/../etc", false}, {"bind=/srv/*", "/srv2", false}, {"bind=/srv", "/srv/a", false},
		{"bind=/a*a", "/a", false}, {"devices", "/dev", false},
	} {
		p := project(t, "shop", spec(`mounts {type: MOUNT_TYPE_BIND source: "`+c.source+`"}`))
		if got := len(Release(p, []string{c.allowance}, Cluster{})) == 0; got != c.want {
			t.Errorf("%s admits %s: %v", c.allowance, c.source, got)
		}
	}
	for _, bad := range []string{"", "root", "privileged=true", "bind=", "host=*.*"} {
		if CheckAllowance(bad) == nil {
			t.Errorf("%q passes", bad)
		}
	}
}

func TestWhatRunsLendsOnlyItsClaims(t *testing.T) {
	live := project(t, "shop", service(`container {image: "a/b:1" privileged: true mounts {type: MOUNT_TYPE_DATA source: "d"}} routes {hosts: "a.com"}`))
	next := project(t, "shop", service(`container {image: "a/b:2" privileged: true mounts {type: MOUNT_TYPE_DATA source: "d/e"}} routes {hosts: "a.com"}`))
	c := Cluster{Live: []*tugv1.Project{live}}
	if got := allowances(Release(next, nil, c)); got != "nested_paths=d/e privileged" {
		t.Errorf("a release needs %q", got)
	}
	if got := allowances(Entry(nil, c)); got != "privileged" {
		t.Errorf("an entry needs %q", got)
	}
}

func TestAFieldFromANewerClientIsRefused(t *testing.T) {
	p := project(t, "shop", spec(""))
	p.Services[0].Container.ProtoReflect().SetUnknown([]byte{0xf8, 0x7f, 1})
	if text := Explain(Release(p, nil, Cluster{})); !strings.Contains(text, "web: a setting that this controller does not know cannot be allowed") {
		t.Errorf("the verdict is %q", text)
	}
}

func TestASubdomainIsFreeUnlessTwoProjectsHaveIt(t *testing.T) {
	for _, c := range []struct{ name, other, want string }{
		{"my_shop", "my-shop", "host=web.my-shop.apps.test"},
		{"my-shop", "my_shop_", "host=web.my-shop.apps.test"},
		{"my_shop_", "my", ""},
	} {
		p := project(t, c.name, beside(`routes {hosts: "web.my-shop.apps.test"}`))
		if got := allowances(Release(p, nil, Cluster{Domain: "apps.test", Others: []*tugv1.Project{{Name: c.other}}})); got != c.want {
			t.Errorf("%s beside %s needs %q", c.name, c.other, got)
		}
	}
}

func TestARefusalNamesEachAllowanceOnce(t *testing.T) {
	needs := []Need{{"a", "image", "x/y"}, {"a", "privileged", ""}, {"b", "image", "x/y"}}
	if got := Explain(needs); got != "\n  a, b: image needs --allow image=x/y\n  a: privileged needs --allow privileged" {
		t.Errorf("it says %q", got)
	}
}
