package sdl

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const base = `services:
  web:
    image: web
    #service
  db: {image: db}
profiles:
  compute:
    p: {resources: {cpu: {units: 1}, memory: {size: 1Gi}, storage: [{size: 1Gi}]}}
  placement:
    a: &a {pricing: {p: {denom: uact, amount: 1}}}
    b: {<<: *a, attributes: {region: x; y, exclude_region: z, bandwidth: 1}}
deployment:
  db: {a: {profile: p, count: 1}}
  web: {a: {profile: p, count: 1}}
`

// with returns base with more keys for web, and with pairs of old and new text replaced.
func with(keys string, edits ...string) string {
	return strings.NewReplacer(append(edits, "#service", strings.ReplaceAll(keys, "\n", "\n    "))...).Replace(base)
}

func load(text string, endpoints map[string]netip.Addr) (*tugv1.Project, []string, error) {
	f, err := Parse("f", []byte(text), Detect([]byte(text)))
	if err != nil {
		return nil, nil, err
	}
	return f.Project(Site{Project: "my_app", Endpoints: endpoints})
}

func TestMeaning(t *testing.T) {
	const (
		plain    = `http {max_body_size: 1048576 read_timeout {seconds: 60} send_timeout {seconds: 60} next_tries: 3 next_cases: ["error", "timeout"]} path: "/" tls: TLS_MODE_OFF`
		endpoint = "endpoints: {edge: {kind: ip}}\n"
		leased   = "expose: [{port: 81, as: 80, to: [{global: true, ip: edge}]}, {port: 54, as: 53, proto: UDP, to: [{global: true, ip: edge}]}]"
	)
	// want has those fields of the last service, and of its container, that are compared.
	for name, c := range map[string]struct{ text, address, want, notice string }{
		"expansion": {
			text: with(`env: [A=1, B, "C=$(A)$(D)$$(A)${A}=$(", D=2]` + "\n" + `command: [run, $(D)]` + "\nargs: [8080, 1.50]"),
			want: `container {environment [{key: "A" value: "1"}, {key: "B"}, {key: "C" value: "1$(D)$(A)${A}=$("}, {key: "D" value: "2"}]
				entrypoint {values: ["run", "2"]} command {values: ["8080", "1.50"]} security_opt: "no-new-privileges" restart: RESTART_POLICY_ALWAYS}`,
		},
		"storage": {
			text: with("params: {storage: {d: {mount: /d/}, shm: {mount: /dev/shm}, t: {mount: /t}}}", "[{size: 1Gi}]",
				"[{name: d, size: 1G, attributes: {persistent: true, class: beta3}}, {name: shm, size: 1k, attributes: {class: ram}}, {name: t, size: 1Ki, attributes: {class: ram}}]",
				"  db: {image: db}\n", "", "  db: {a: {profile: p, count: 1}}\n", ""),
			want: `container {shm_size: 1000 mounts [{type: MOUNT_TYPE_ANONYMOUS source: "d" target: "/d"}, {type: MOUNT_TYPE_TMPFS target: "/t" tmpfs_size: 1024}]
				resources {nano_cpus: 1000000000 memory_limit: 1073743848}}
				placement {replicas: 1 reservation {millicores: 1000 memory: 1073743848} preferred_labels: "storage=beta3"}`,
		},
		"GPUs": {
			text: with("", "cpu: {units: 1}", "cpu: {units: 1m, attributes: {arch: aarch64}}, gpu: {units: 2, attributes: {vendor: {amd: null, nvidia: [{model: RTX 4090, ram: 1Gi, interface: pcie}]}}}"),
			want: `placement {replicas: 1 architectures: "arm64" reservation {millicores: 10 memory: 1073741824 gpus: 2
				gpu_kinds [{vendor: "amd"}, {vendor: "nvidia" model: "rtx4090" memory: 1073741824 interface: "pcie"}]}}`,
		},
		"ports": {
			text: with(`expose: [{port: 81, as: 80, accept: [Bücher.Example., YOUR HOST], to: [{global: true}]}, {port: 5, as: 6}, {port: 7}, {port: 22, as: 2, to: [{global: true}, {global: true}]}]`),
			want: `routes {hosts: ["web.my-app.localhost", "xn--bcher-kva.example"] port: 81 ` + plain + `} health {type: HEALTH_TYPE_NONE}
				ports {host_ip: "0.0.0.0" target: 22 protocol: "tcp" lasting: true}
				container {forwards [{port: 6 target: 5 protocol: "tcp"}, {port: 80 target: 81 protocol: "tcp" optional: true}]}`,
			notice: `line 4: services.web.expose.accept: not served: "your host"`,
		},
		"http options": {
			text: with(`expose: [{port: 80, to: [{global: true}], http_options: {max_body_size: 1, read_timeout: 1001, send_timeout: 3000, next_tries: 4, next_timeout: 5000, next_cases: [503]}}]`),
			want: `routes {hosts: "web.my-app.localhost" port: 80 path: "/" tls: TLS_MODE_OFF
				http {max_body_size: 1 read_timeout {seconds: 2} send_timeout {seconds: 3} next_tries: 4 next_timeout {seconds: 5} next_cases: "503"}}`,
		},
		"unmapped endpoint": {text: endpoint + with(leased), want: `ports {host_ip: "0.0.0.0" published: 53 target: 54 protocol: "udp"}`, notice: "--endpoint edge=IP"},
		"mapped endpoint": {
			text: endpoint + with(leased), address: "192.0.2.1",
			want: `ports [{host_ip: "192.0.2.1" published: 53 target: 54 protocol: "udp"}, {host_ip: "192.0.2.1" published: 80 target: 81 protocol: "tcp"}]`,
		},
		"second placement": {
			text: with("expose: [{port: 80, to: [{global: true}]}]", "web: {a: {", "web: {a: {profile: p, count: 2}, b: {"),
			want: `name: "web-b" container {networks {network: "my_app_default" aliases: "web"}} routes {hosts: "web.my-app.localhost" port: 80 pooled: true ` + plain + `}
				placement {replicas: 1 reservation {millicores: 1000 memory: 1073741824} preferred_labels: ["region=x", "region=y"] excluded_labels: "region=z"}`,
			notice: "outside a marketplace: bandwidth, pricing",
		},
		"memory without a unit": {
			text: with("", "size: 1Gi},", "size: 512},"), want: `container {resources {nano_cpus: 1000000000 memory_limit: 6291456}}`,
			notice: "line 8: profiles.compute.p.resources.memory.size: it has no unit, so it is 512 bytes",
		},
		"a space in a variable's name": {text: with("env: [A = 1]"), want: `container {environment {key: "A " value: " 1"}}`, notice: "line 4: services.web.env: the name has"},
		"a mount that keeps nothing":   {text: with("params: {storage: {default: {mount: /d}}}"), notice: "line 4: services.web.params.storage.default: the volume is not persistent"},
		"one port for two":             {text: with("expose: [{port: 1, as: 7}, {port: 2, as: 7}]"), want: `container {forwards {port: 7 target: 1 protocol: "tcp"}}`, notice: "7/tcp already leads to port 1"},
		"a GPU vendor with an empty list": {
			text: with("", "cpu: {units: 1}", "cpu: {units: 1}, gpu: {units: 1, attributes: {vendor: {amd: []}}}"),
			want: `placement {replicas: 1 reservation {millicores: 1000 memory: 1073741824 gpus: 1 gpu_kinds {vendor: "amd"}}}`,
		},
		"dependencies": {text: with("dependencies: [{service: db}, {service: web}]"), want: `depends_on {service: "db"}`, notice: "would close a cycle"},
		"ICL": {
			text: with("pull_policy: Always\nexpose: [{port_range: 1-2, port_range_as: 3-4}, {port: 9, use_public_port: true, to: [{global: true}]}]\ndepends_on: [db]"),
			want: `pull_policy: PULL_POLICY_ALWAYS ports {host_ip: "0.0.0.0" published: 9 target: 9 protocol: "tcp"}
				container {forwards [{port: 3 target: 1 protocol: "tcp"}, {port: 4 target: 2 protocol: "tcp"}]}`,
			notice: `line 6: services.web.depends_on: unknown key, so it is ignored; did you mean "dependencies"?`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			endpoints := map[string]netip.Addr{}
			if c.address != "" {
				endpoints["edge"] = netip.MustParseAddr(c.address)
			}
			project, notices, err := load(c.text, endpoints)
			if err != nil {
				t.Fatal(err)
			}
			want, got := &tugv1.Service{}, project.Services[len(project.Services)-1]
			if err := prototext.Unmarshal([]byte(c.want), want); err != nil {
				t.Fatal(err)
			}
			keepOnly(got.Container, want.Container)
			keepOnly(got, want)
			if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
				t.Error(diff)
			}
			if all := strings.Join(notices, "\n"); !strings.Contains(all, c.notice) {
				t.Errorf("want %q in:\n%s", c.notice, all)
			}
		})
	}
}

func keepOnly(m, like proto.Message) {
	for field := range m.ProtoReflect().Range {
		if !like.ProtoReflect().Has(field) {
			m.ProtoReflect().Clear(field)
		}
	}
}

func TestRefusals(t *testing.T) {
	doubling := "env:\n- V0=xxxxxxxx"
	for i := range 60 {
		doubling += fmt.Sprintf("\n- V%d=$(V%d)$(V%[2]d)", i+1, i)
	}
	const login = "credentials: {host: docker.io, username: u, password: %s}"
	for want, text := range map[string]string{
		"f: line 4: services.web.env: holds a NUL":                         with(`env: ["A=\0KEY\0"]`),
		"line 4: services.web.env: is not a list":                          with("env: {A: b}"),
		"line 4: services.web.args: is not text":                           with("args: [a: b]"),
		"from 1 to 65535\nf: line 8: profiles.compute.p.resources.memory.": with("expose: [{port: 70000}]", "size: 1Gi},", "size: lots},"),
		"port_range_as: its length":                                        with("expose: [{port_range: 1-3, port_range_as: 1-2}]"),
		`"off" is not a case here`:                                         with("expose: [{port: 80, to: [{global: true}], http_options: {next_cases: [off, error]}}]"),
		"line 3: services.web.image: \"<image>\" is not":                   with("", "image: web", "image: <image>"),
		"deployment.web.c: there is no such placement":                     with("", "web: {a:", "web: {c:"),
		`would run as "web-b"`:                                             with("", "web: {a: {", "web: {a: {profile: p, count: 1}, b: {", "db:", "web-b:"),
		"other credentials for docker.io":                                  with(fmt.Sprintf(login, "a"), "image: db", "image: db, "+fmt.Sprintf(login, "b")),
		`profiles.duration: "soon" is not valid`:                           with("", "profiles:", "profiles:\n  duration: soon"),
		"line 1 has a no-break space":                                      "version:\u00a0'2.0'\n\n" + base,
		"line 1: invalid YAML: a Markdown fence":                           "```yaml\n" + base + "```",
		"f: line 2: services.web: reservation: 500000 CPUs":                with("", "units: 1}", "units: 500000}"),
		"line 4: services.web.env: is a mapping; write":                    with("env: [A: b]"),
		"attributes.region: once expanded":                                 with("", "x; y", strings.Repeat("a b;", 60_000), "web: {a:", "web: {b:"),
		"line 16: a second document":                                       base + "---\na: b",
		"env: once expanded":                                               with(doubling),
		"expose: once expanded":                                            with("expose: [{port_range: 1-65534, port_range_as: 2-65535}]"),
		"aliases expand to more than":                                      with("args: [&x " + strings.Repeat("x", 1<<16) + strings.Repeat(", *x", 300) + "]"),
	} {
		if _, _, err := load(text, nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
}

func TestDetect(t *testing.T) {
	for text, want := range map[string]Language{
		"version: '2.0'\nservices: {a: {profiles: [x], pull_policy: always}}": "",
		"kind: Deployment\n---\nkind: Service":                                "",
		base:                                                                  SDL,
		" " + strings.ReplaceAll(base, "\n", "\n ") + "broken":                SDL,
		base + "\tbroken":                                                     SDL,
		"version: 1\n" + base:                                                 ICL,
		with("", "denom", "token"):                                            ICL,
	} {
		if got := Detect([]byte(text)); got != want {
			t.Errorf("got %q, want %q for:\n%s", got, want, text)
		}
	}
}

func TestICLManifestTakesNoShortcuts(t *testing.T) {
	text := with("expose: [{port: 80, to: [{global: true}], http_options: {next_tries: 7}}]", "web: {a:", "web: {b:", "[{size: 1Gi}]", "[{size: 1Gi}, {name: more, size: 512M}]")
	got := string(must(must(Parse("f", []byte(text), ICL)).Manifest(Beta3)))
	for _, want := range []string{`"name":"a"`, `"name":"b"`, `"nextTries":7`, `"name":"more","size":{"val":"512000000"}`} {
		if !strings.Contains(got, want) {
			t.Errorf("want %s in %s", want, got)
		}
	}
}

func TestBeta2GroupsPutALeasedAddressFirst(t *testing.T) {
	text := "endpoints: {edge: {kind: ip}}\n" + with("expose: [{port: 80, to: [{global: true, ip: edge}]}]")
	got := must(must(Parse("f", []byte(text), SDL)).Groups(Beta2))
	if want := `"endpoints":[{"kind":2,"sequence_number":1},{"kind":0,"sequence_number":0}]`; !json.Valid(got) || !strings.Contains(string(got), want) {
		t.Errorf("want %s in %s", want, got)
	}
}

func TestExamples(t *testing.T) {
	for path, language := range map[string]Language{"akash/deploy.yaml": SDL, "spheron/icl.yaml": ICL} {
		f := parseVector(t, "../../../examples/"+path, language)
		project, notices, err := f.Project(Site{Project: strings.Split(path, "/")[0]})
		if err != nil || len(notices) != 1 {
			t.Fatalf("%s: %v, with the notices %q", path, err, notices)
		}
		checkPlaces(t, f)
		host := project.Services[len(project.Services)-1].Routes[0].Hosts[0]
		if !strings.Contains(string(must(os.ReadFile("../../../examples/"+path))), "http://"+host) {
			t.Errorf("%s does not name its URL, http://%s", path, host)
		}
	}
}

func TestAnEmptyPortIsNull(t *testing.T) {
	got := must(must(Parse("f", []byte(with("expose: [{port: , to: [{global: true}]}]")), SDL)).Manifest(Beta3))
	if want := `"port":null`; !strings.Contains(string(got), want) {
		t.Errorf("want %s in %s", want, got)
	}
}
