package compose

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// converted stops short of validation.
func converted(t *testing.T, text string) (*tugv1.Project, error) {
	t.Helper()
	var r report
	result, err := convertFiles(t.Context(), piped(text, "N=3", "YES=true"), newSecretTokens(nil), &r)
	if err != nil {
		t.Fatal(err)
	}
	return result.Project, r.problems.Err()
}

func TestServiceExtension(t *testing.T) {
	const timing = `interval{seconds:2} timeout{seconds:2} retries:10`
	route := func(more string) string { return `routes{hosts:"a.com" path:"/" tls:TLS_MODE_AUTO ` + more + `}` }
	for _, test := range []struct{ keys, want string }{
		{`x-tug: {placement: {}, rollout: {strategy: recreate}, replicas: $UNSET}`, ``},
		{`x-tug: {replicas: 0}`, `placement{replicas:0}`},
		{`x-tug: {replicas: $N, placement: {nodes: [b, 1, b]}}`, `placement{replicas:3 nodes:["1","b"]}`},
		{`x-tug: {placement: {global: $YES, labels: ssd}}`, `placement{global:true labels:"ssd"}`},
		{`x-tug: {rollout: {strategy: rolling, drain: 1m30s}}`, `rollout{rolling:true drain{seconds:90}}`},
		{`x-tug: {rollout: {strategy: rolling, parallelism: $N}}`, `rollout{rolling:true parallelism:3}`},
		{`x-tug: {rollout: {drain: 0}}`, `rollout{drain{}}`},

		{
			`x-tug: {ingress: {host: a.com, allow: ["::ffff:10.0.0.7", "10.1.2.3/16, ::1"], basic_auth: users, sticky: $YES}}`,
			route(`port:80 allow:["10.0.0.7/32", "10.1.0.0/16", "::1/128"] basic_auth{secret:"users"} sticky{}`),
		},
		{
			`x-tug: {ingress: {host: a.com, compress: true, strip_path: true, protocol: h2c, access_log: false}}`,
			route(`port:80 compress:true strip_path:true protocol:ROUTE_PROTOCOL_H2C no_access_log:true`),
		},
		{`x-tug: {ingress: {host: a.com, sticky: false, protocol: http, access_log: $UNSET, headers: {}}}`, route(`port:80`)},
		{
			`x-tug: {ingress: {host: a.com, headers: {request: {x-n: 1, B: " b\n"}, response: {server: null, Via: ""}}}}`,
			route(`port:80 request_headers[{name:"B" value:"b"}, {name:"X-N" value:"1"}] response_headers[{name:"Server"}, {name:"Via"}]`),
		},
		{
			`x-tug: {ingress: {host: [Z.com, a.com], redirect_from: WWW.z.com}}`,
			route(`port:80`) + `routes{hosts:"z.com" path:"/" tls:TLS_MODE_AUTO port:80 redirect_from:"www.z.com"}`,
		},

		{`x-tug: {health: {type: docker}}`, `health{type:HEALTH_TYPE_DOCKER ` + timing + `}`},
		{`x-tug: {health: {type: http}}`, `health{type:HEALTH_TYPE_HTTP port:80 path:"/" ` + timing + `}`},
		{`x-tug: {health: {port: 5432}}`, `health{type:HEALTH_TYPE_TCP port:5432 ` + timing + `}`},
		{`expose: [6379], x-tug: {health: {type: tcp}}`, `health{type:HEALTH_TYPE_TCP port:6379 ` + timing + `}`},
		{
			`x-tug: {health: {path: '/up?x=1', port: $N, host: a, expect: [301, "200"], interval: 500, timeout: "1500", retries: $N, start_period: 1m}}`,
			`health{type:HEALTH_TYPE_HTTP port:3 path:"/up?x=1" host:"a" expect:[200,301] interval{nanos:500000000}
				timeout{seconds:1 nanos:500000000} retries:3 start_period{seconds:60}}`,
		},

		{`x-tug: {ingress: {host: A.com., http: {read_timeout: 0}}}`, route(`port:80`)},
		{`expose: [3000, 53/udp], x-tug: {ingress: {host: a.com}}`, route(`port:3000`)},
		{`expose: [81], ports: ['80:81'], x-tug: {ingress: {host: a.com}}`, route(`port:81`) + `ports{published:80 target:81 protocol:"tcp"}`},
		{`ports: ['80:81'], x-tug: {ingress: {host: a.com, port: 80}}`, route(`port:81`) + `ports{published:80 target:81 protocol:"tcp"}`},
		{`expose: [80], ports: ['80:81'], x-tug: {ingress: {host: a.com, port: 80}}`, route(`port:80`) + `ports{published:80 target:81 protocol:"tcp"}`},
		{`ports: ['11-15:1-5'], x-tug: {ingress: {host: a.com, port: 13}}`, route(`port:3`) + `
			ports{published:11 published_end:12 target:1 target_end:2 protocol:"tcp"}
			ports{published:13 target:3 protocol:"tcp"}
			ports{published:14 published_end:15 target:4 target_end:5 protocol:"tcp"}`},
		{
			`x-tug: {ingress: [{host: [Bücher.example, '*.B.com'], path: /api/, tls: off, nodes: edge, maintenance: $YES}, {host: a.com, tls: custom, cert: C, key: K}]}`,
			`routes{hosts:["*.b.com","xn--bcher-kva.example"] path:"/api" port:80 tls:TLS_MODE_OFF nodes:"edge" maintenance:true}
			routes{hosts:"a.com" path:"/" port:80 tls:TLS_MODE_CUSTOM cert_secret:"C" key_secret:"K"}`,
		},
		{
			`x-tug: {ingress: {host: a.com, http: {max_body_size: 10m, read_timeout: 60000, send_timeout: 5s, next_tries: $N, next_timeout: 1s, next_cases: [error, 502]}}}`,
			route(`port:80 http{max_body_size:10485760 read_timeout{seconds:60} send_timeout{seconds:5} next_tries:3 next_timeout{seconds:1} next_cases:["502","error"]}`),
		},
	} {
		t.Run(test.keys, func(t *testing.T) {
			project, err := converted(t, "services: {web: {image: a, "+test.keys+"}}")
			if err != nil {
				t.Fatal(err)
			}
			got, want := project.Services[0], new(tugv1.Service)
			if err := prototext.Unmarshal([]byte(test.want), want); err != nil {
				t.Fatal(err)
			}
			got.Name, got.Container = "", nil
			equal(t, got, want)
		})
	}
}

func TestRollback(t *testing.T) {
	project, err := converted(t, web+"x-tug: {rollback: auto}")
	if err != nil || !project.AutoRollback {
		t.Errorf("got %v, %v", project, err)
	}
}

func TestBadServiceExtension(t *testing.T) {
	for keys, want := range map[string]string{
		`expose: [80, 81], x-tug: {ingress: {host: a.com}}`: "ingress.port: not set, and the service has several TCP ports",
		`expose: [80-81], x-tug: {health: {type: tcp}}`:     "health.port: not set, and the service has several TCP ports",
		`x-tug: {ingress: {hosts: a.com}}`:                  `ingress.hosts: unknown key; did you mean "host"?`,
		`x-tug: {ingress: {tls: true}}`:                     `ingress.tls: "true" is not valid; write auto or custom or off`,
		`x-tug: {ingress: {http: {max_body_size: big}}}`:    `ingress.http.max_body_size: "big" is not valid`,
		`x-tug: {health: {interval: soon}}`:                 `health.interval: "soon" is not valid`,
		`x-tug: {rollout: {drain: -1s}}`:                    `rollout.drain: "-1s" is not valid`,
		`x-tug: {rollout: {parallelism: 0}}`:                `rollout.parallelism: "0" is not valid`,
		`x-tug: {rollout: rolling}`:                         "rollout: must be a mapping",
	} {
		_, err := converted(t, "services: {web: {image: a, "+keys+"}}")
		if err == nil || !strings.HasPrefix(err.Error(), "web: x-tug."+want) {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}
