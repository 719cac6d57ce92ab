package compose

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	traefikOn = "x-tug: {traefik: true}\n"
	// sesame is the hash of "opensesame".
	sesame = "$apr1$k3Yq8ZpL$.BkbpWOayP21xiU2x56pt0"
)

// translated loads a folder's compose.yaml with the switch on, and describes its routes or its refusals.
func translated(dir string) string {
	result, err := Load(context.Background(), Options{
		Dir: dir, Files: []string{"compose.yaml", "-"}, Stdin: strings.NewReader(traefikOn), Secrets: []string{}, ProjectName: "app",
	})
	if err != nil {
		return "refused:\n" + err.Error() + "\n"
	}
	var text strings.Builder
	for _, s := range result.Project.Services {
		fmt.Fprintf(&text, "service %s\n", s.Name)
		for _, r := range s.Routes {
			scheme := map[tugv1.TlsMode]string{tugv1.TlsMode_TLS_MODE_AUTO: "https", tugv1.TlsMode_TLS_MODE_OFF: "http"}[r.Tls]
			fmt.Fprintf(&text, "  %s://%s%s -> %d\n", scheme, strings.Join(r.Hosts, ","), r.Path, r.Port)
			options := proto.CloneOf(r)
			options.Tls, options.Hosts, options.Path, options.Port = 0, nil, "", 0
			// A line for each option. The encoder varies its blanks on purpose.
			for line := range strings.Lines(prototext.Format(options)) {
				words := strings.Join(strings.Fields(line), " ")
				if line[0] != ' ' && line[0] != '}' {
					text.WriteString("   ")
				}
				if text.WriteString(" " + words); line[0] != ' ' && !strings.HasSuffix(words, "{") {
					text.WriteString("\n")
				}
			}
		}
	}
	for _, n := range result.Project.Networks {
		fmt.Fprintf(&text, "network %s, external: %t\n", n.Name, n.External)
	}
	for _, s := range result.Project.Secrets {
		fmt.Fprintf(&text, "secret %s: %q\n", s.Name, strings.ReplaceAll(string(s.Value), sesame, "HASH"))
	}
	for _, notice := range result.Notices {
		fmt.Fprintf(&text, "note: %s\n", notice)
	}
	return text.String()
}

func TestTypicalTraefikFiles(t *testing.T) {
	paths, _ := filepath.Glob("testdata/traefik/*/compose.yaml")
	equal(t, len(paths), 10)
	for _, path := range paths {
		dir := filepath.Dir(path)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			got := translated(dir)
			if strings.HasPrefix(got, "refused") {
				t.Fatal(got)
			}
			if *update {
				if err := os.WriteFile(filepath.Join(dir, "routes.txt"), []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			equal(t, got, readTestdata(t, filepath.Join("traefik", filepath.Base(dir), "routes.txt")))
		})
	}
}

func TestTraefikInTheCorpus(t *testing.T) {
	const corpus = "../../../../shared/corpus/compose"
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("no corpus in ../shared beside the checkout")
	}
	for name, want := range map[string][]string{
		"appwrite": {
			"--providers.file.directory: /storage/config may hold guards",
			"appwrite_api_https.rule: it matches every host",
			`appwrite_console_https.rule: "localhost" is not a valid host`,
			"appwrite_realtime_wss.rule: it matches every host",
		},
		"awesome-traefik-golang": {"backend: traefik.http.routers.go.rule: a route cannot match one exact Path"},
		"rocketchat":             {"/traefik_config/http/dynamic.yml may hold guards", "no label makes a route"},
		"swarm-portainer":        {`portainer-http.middlewares: the middleware "https-redirect" is not defined`},
		"swarm-traefik":          {"traefik is the only service"},
	} {
		t.Run(name, func(t *testing.T) {
			got := translated(filepath.Join(corpus, name))
			t.Log(got)
			mentions(t, got, append(want, "refused:")...)
		})
	}
}

func mentions(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, text := range want {
		if !strings.Contains(got, text) {
			t.Errorf("%q is not in:\n%s", text, got)
		}
	}
}

// labels is the key of a service. R., M. and S. stand for the starts of a router's, a middleware's and a service's labels.
func labels(lines ...string) string {
	short := strings.NewReplacer("R.", "traefik.http.routers.", "M.", "traefik.http.middlewares.", "S.", "traefik.http.services.")
	text := "    labels:\n"
	for _, line := range lines {
		text += fmt.Sprintf("      - %q\n", short.Replace(line))
	}
	return text
}

const siteRule = "R.a.rule=Host(`a.example`)"

// routedWeb is a service with a router, and further labels.
func routedWeb(more ...string) string { return web + labels(append(more, siteRule)...) }

// ownTraefik is a Traefik service with the usual entrypoints. More keys may follow it.
func ownTraefik(flags ...string) string {
	return "  proxy:\n    image: traefik:3\n    ports: ['80:80', '443:443', '127.0.0.1:81:81']\n" +
		"    command: ['--entrypoints.web.address=:80', '--entrypoints.websecure.address=:443', '" +
		strings.Join(append(flags, "--providers.docker"), "', '") + "']\n"
}

func TestTraefikRefusals(t *testing.T) {
	using := func(lines ...string) string { return routedWeb(append(lines, "R.a.middlewares=m")...) }
	redirect := func(regex, replacement string) string {
		return using("M.m.redirectregex.regex="+regex, "M.m.redirectregex.replacement="+replacement)
	}
	const adminRule = "R.b.rule=Host(`a.example`) && PathPrefix(`/admin`)"
	dynamic := func(text string) string {
		return routedWeb("R.a.tls=true") + ownTraefik("--providers.file.filename=/d.yml") + "    configs: [{source: d, target: /d.yml}]\n" +
			fmt.Sprintf("configs: {d: {content: %q}}\n", text)
	}
	for want, file := range map[string]string{
		"m.forwardauth.address: the ingress has no such":    using("M.m.forwardauth.address=http://sso"),
		`m.basicaut.users: unknown middleware; did you`:     using("M.m.basicaut.users=a:b"),
		`a.middleware: unknown option; did you mean`:        routedWeb("R.a.middleware=m"),
		`ap.middlewares: the router "ap" has no rule`:       routedWeb("R.ap.middlewares=m"),
		"treafik.http.routers.a.middlewares: Traefik would": routedWeb("treafik.http.routers.a.middlewares=m"),
		"traefik.routers.a.middlewares: unknown label":      routedWeb("traefik.routers.a.middlewares=m"),
		"traefik.enabled: unknown label":                    routedWeb("traefik.enabled=false"),
		`traefik.enable: "" is not valid`:                   routedWeb("traefik.enable=$UNSET"),
		"traefik.enable: no router leads":                   web + labels("traefik.enable=true"),
		"a.middlewares: it is blank":                        routedWeb("R.a.middlewares=$UNSET"),
		"sourcerange: it is blank":                          using("M.m.ipallowlist.sourcerange=$UNSET"),
		"users: it is blank":                                using("M.m.basicauth.users=$UNSET"),
		"users: line 1 has no":                              using("M.m.basicauth.users=admin:$UNSET"),
		"usersfile: the file cannot be read":                using("M.m.basicauth.usersfile=/users"),
		"headerfield: a route has no such":                  using("M.m.basicauth.usersfile=/users", "M.m.basicauth.headerfield=X-User"),
		"depth: the ingress finds":                          using("M.m.ipallowlist.sourcerange=::1", "M.m.ipallowlist.ipstrategy.depth=1"),
		"no address is in all": using("M.m.chain.middlewares=x,y",
			"M.x.ipallowlist.sourcerange=10.0.0.0/8", "M.y.ipallowlist.sourcerange=11.0.0.1"),
		"form a loop":                              using("M.m.chain.middlewares=m,m"),
		"has two types":                            using("M.m.compress=true", "M.m.retry.attempts=2"),
		`"sso@file" is not defined`:                routedWeb("R.a.middlewares=sso@file"),
		"does not answer CORS":                     using("M.m.headers.accessControlAllowOriginList=*"),
		"it shuts out a.example":                   using("M.m.headers.allowedHosts=b.example"),
		`web defines "m" differently`:              using("M.m.compress=true") + "  x:\n    image: app\n" + labels("M.m.compress=false"),
		"which is the same label":                  routedWeb("R.a.priority=1", "R.a.Priority=2"),
		"same label under labels":                  routedWeb() + "    deploy: {labels: {traefik.http.routers.a.rule: x}}\n",
		"tls.options: the options":                 routedWeb("R.a.tls.options=mtls@file"),
		"traefik.tcp.routers.a.rule: the ingress":  routedWeb("traefik.tcp.routers.a.rule=HostSNI(`*`)"),
		"traefik.frontend.rule: it is a label of":  routedWeb("traefik.frontend.rule=Host:a"),
		`"internal" may be private`:                routedWeb("R.a.entrypoints=web,internal"),
		`"lan" may be private`:                     routedWeb("R.a.entrypoints=lan") + ownTraefik("--entrypoints.lan.address=:81"),
		`"web" may be private`:                     routedWeb("R.a.entrypoints=web") + strings.Replace(ownTraefik(), "'80:80'", "'10.0.0.1:80:80'", 1),
		"scheme: the ingress speaks only":          routedWeb("S.a.loadbalancer.server.scheme=https"),
		"could mean several services":              routedWeb("S.a.loadbalancer.server.port=1", "S.b.loadbalancer.server.port=2"),
		`defines the service "b"`:                  routedWeb("R.a.service=b"),
		"starts or ends with a dot":                web + labels("R.a.rule=Host(`app.$UNSET`)"),
		"with backticks":                           web + labels("R.a.rule=Host('a.example')"),
		"b.rule: Traefik gives a.example/admin to": using(adminRule, "R.a.priority=100", "M.m.compress=true"),
		"with the same priority":                   using("R.b.rule=Host(`a.example`)", "M.m.compress=true"),
		"b.rule: the router only blocks":           routedWeb(adminRule, "R.b.service=noop@internal"),
		"would reach the router":                   routedWeb(adminRule, "R.b.service=api@internal"),
		"more of a.example would reach":            routedWeb("R.b.rule=Host(`a.example`) && Path(`/x`)", "R.b.service=api@internal"),
		"a.rule: HTTP and HTTPS differ":            using("R.b.rule=Host(`a.example`)", "R.b.tls=true", "M.m.compress=true"),
		"where no router serves it":                using("M.m.redirectscheme.scheme=https"),
		"a.example/admin is redirected":            routedWeb(adminRule, "R.b.middlewares=m", "M.m.redirectscheme.scheme=https"),
		"b.rule: the router \"a\" matches":         routedWeb("R.b.rule=Host(`a.example`)", "R.b.middlewares=m", "M.m.redirectscheme.scheme=https"),
		"all of a host or none":                    web + labels(adminRule, "R.b.entrypoints=web,websecure", siteRule, "R.a.tls=true"),
		"c.middlewares: its service is not enabled": routedWeb() + "  extra:\n    image: app\n" +
			labels("traefik.enable=false", "R.c.rule=Host(`a.example`)", "R.c.service=web-app", "R.c.middlewares=m"),
		"a.rule: the router's route is not valid: headers.request.Upgrade": using("M.m.headers.customrequestheaders.Upgrade=websocket"),
		"has no directory or filename":                                     routedWeb() + ownTraefik("--providers.file.filename=$UNSET"),
		"it takes /ad off /admin":                                          web + labels(adminRule, "R.b.middlewares=m", "M.m.stripprefix.prefixes=/ad"),
		"regex: the ingress redirects only whole":                          redirect("^http://[^/]+/secret", "http://b.example/"),
		"of the replacement is written $$":                                 redirect("^http://a.example/(.*)", "http://b.example/"),
		"b.example, which no router serves":                                redirect("^http://a.example/(.*)", "http://b.example/$$1"),
		`--entrypoints.web.http.middlewares: the mi`:                       routedWeb() + ownTraefik("--entrypoints.web.http.middlewares=sso@file"),
		"volumes: /traefik.yml may hold guards":                            routedWeb() + ownTraefik() + "    volumes: [/srv/traefik.yml:/traefik.yml]\n",
		"--configFile: /t.yml may hold guards":                             routedWeb() + ownTraefik("--configFile=/t.yml"),
		"image: its configuration may hold":                                routedWeb() + "  traefik: {build: .}\n",
		"a script starts Traefik":                                          routedWeb() + ownTraefik() + "    entrypoint: /start.sh\n",
		"this provider may add guards":                                     routedWeb() + ownTraefik("--providers.redis.endpoints=redis:6379"),
		"cannot ask clients for a certificate":                             dynamic("tls: {options: {default: {clientAuth: {caFiles: [ca.pem]}}}}"),
		"it is a template":                                                 dynamic(`http: {routers: {a: {rule: '{{ env "RULE" }}'}}}`),
		"both proxy and second run Traefik":                                routedWeb() + ownTraefik() + "  second: {image: traefik}\n",
		"b.middlewares: its service is not enabled": routedWeb() + "  extra:\n    image: app\n    profiles: [x]\n" +
			labels(adminRule, "R.b.service=web-app", "R.b.middlewares=m"),
		"web: labels: no label names a port, and its own health check":    routedWeb("R.a.tls=true") + "    healthcheck: {test: [CMD, ok]}\n",
		"its own health check would not show":                             routedWeb("R.a.tls=true") + "    x-tug: {health: {port: 3000}}\n",
		"port 9090 may be private":                                        routedWeb() + "    ports: ['127.0.0.1:9090:9090']\n",
		"as traefik.http.middlewares.sso.TYPE.OPTION, and write sso here": routedWeb("R.a.middlewares=sso@file"),
		"no label makes a route":                                          web + ownTraefik(),
		"x: traefik.http.routers.b.rule: other services set traefik.enable": routedWeb("traefik.enable=true") +
			"  x:\n    image: app\n" + labels("R.b.rule=Host(`b.example`)"),
		"is on no public entrypoint":                          routedWeb() + ownTraefik("--entrypoints.lan.address=:81", "--entrypoints.lan.asDefault=True"),
		"a.rule: Traefik's own configuration may give it TLS": routedWeb(),
		"a.example/ is already routed":                        routedWeb("R.a.entrypoints=web") + "    x-tug: {ingress: {host: a.example, tls: off}}\n",
	} {
		t.Run(want, func(t *testing.T) {
			mentions(t, translated(folder(t, files{"compose.yaml": file})), "refused:", want)
		})
	}
}

func TestTraefikRefusalsComeTogether(t *testing.T) {
	file := web + labels("R.a.rule=Method(`GET`)", "R.a.entrypoints=vpn", "R.a.middlewares=m,n", "M.m.ratelimit.average=1", "R.a.tls.options=x")
	mentions(t, translated(folder(t, files{"compose.yaml": file})), "a.rule:", "a.entrypoints:", "a.middlewares:", "m.ratelimit.average:")
}

func TestGuardsOutsideTheAppsLabelsAreKept(t *testing.T) {
	guard := labels("M.m.ipallowlist.sourcerange=10.0.0.0/8", "R.b.rule=Host(`a.example`) && PathPrefix(`/admin`)",
		"R.b.service=web-app", "R.b.middlewares=m")
	for name, proxy := range map[string]string{
		"a router on Traefik's service": ownTraefik() + guard,
		"an entrypoint of a Traefik behind a profile": ownTraefik("--entrypoints.web.http.middlewares=m@docker") +
			"    profiles: [edge]\n" + labels("M.m.ipallowlist.sourcerange=10.0.0.0/8"),
	} {
		t.Run(name, func(t *testing.T) {
			got := translated(folder(t, files{"compose.yaml": routedWeb() + proxy}))
			mentions(t, got, `allow: "10.0.0.0/8"`)
		})
	}
}

func TestConstraintsLeaveServicesOut(t *testing.T) {
	proxy := ownTraefik("--providers.docker.constraints=Label(`traefik.zone`, `public`)")
	mentions(t, translated(folder(t, files{"compose.yaml": routedWeb("traefik.zone=public") + proxy})), "http://a.example/")
	got := translated(folder(t, files{"compose.yaml": routedWeb("traefik.zone=lan") + proxy}))
	mentions(t, got, "service web\nnetwork", "no route is made")
}

func TestNoMessageShowsAHash(t *testing.T) {
	const bcrypt = "$2y$05$Zk3Yq8ZpLaaaaaaaaaaaaOtHeRpArT0fThEhAsHbbbbbbbbbbbbbb"
	for _, hash := range []string{sesame, bcrypt} {
		for _, label := range []string{
			"M.m.basicauth.users=admin:" + hash,
			"M.m.basicauth.users=admin:" + strings.ReplaceAll(hash, "$", "$$$$"),
			"M.m.basicauth.user=admin:" + strings.ReplaceAll(hash, "$", "$$"),
			"M.m.basicauth.users: admin:" + strings.ReplaceAll(hash, "$", "$$"),
		} {
			got := translated(folder(t, files{"compose.yaml": routedWeb("R.a.middlewares=m", label)}))
			mentions(t, got, "refused:", "m.basicauth.user")
			if strings.Count(got, "write each") > 1 {
				t.Errorf("more than one advice on $ in %s", got)
			}
			if strings.Contains(got, "k3Yq8ZpL") || strings.Contains(got, hash[len(hash)-6:]) {
				t.Errorf("%s shows in:\n%s", label, got)
			}
		}
	}
}

func TestLabelsMeanNothingWithoutTheSwitch(t *testing.T) {
	file := routedWeb("R.a.middlewares=sso@file") + "  other:\n    image: app\n" + labels("R.b.rule=Host(`b.example`)")
	result := mustLoad(t, piped(file))
	service := result.Project.Services[1]
	equal(t, len(service.Routes), 0)
	equal(t, service.Container.Labels, map[string]string{
		"traefik.http.routers.a.rule": "Host(`a.example`)", "traefik.http.routers.a.middlewares": "sso@file",
	})
	equal(t, len(result.Notices), 1)
	mentions(t, result.Notices[0], "x-tug.traefik")

	declined := mustLoad(t, piped(file+"x-tug: {traefik: false}\n"))
	equal(t, declined.Project, result.Project)
	equal(t, len(declined.Notices), 0)
}

func TestChangingALabelLeavesTheContainerAlone(t *testing.T) {
	load := func(more ...string) *tugv1.Service {
		return mustLoad(t, piped(traefikOn+routedWeb(append(more, "team=shop", "R.a.tls=true")...))).Project.Services[0]
	}
	before, after := load(), load("R.a.middlewares=m", "M.m.basicauth.users=admin:"+strings.ReplaceAll(sesame, "$", "$$"))
	equal(t, after.Container, before.Container)
	equal(t, after.Container.Labels, map[string]string{"team": "shop", "traefik.enable": "false"})
	equal(t, after.Routes[0].BasicAuth.GetSecret(), "traefik.docker.m")
}

// The image's own health check would pass whatever the port.
func TestAGuessedPortMustAnswerBeforeAReplicaIsReady(t *testing.T) {
	health := func(file string) *tugv1.Health {
		return mustLoad(t, piped(traefikOn+file+ownTraefik())).Project.Services[0].Health
	}
	equal(t, health(routedWeb()).GetType(), tugv1.HealthType_HEALTH_TYPE_TCP)
	equal(t, health(routedWeb()).GetPort(), 80)
	equal(t, health(routedWeb()+"    x-tug: {health: {path: /up}}\n").GetPath(), "/up")
	equal(t, health(routedWeb("S.a.loadbalancer.server.port=80")) == nil, true)
}
