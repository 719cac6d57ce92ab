package placement_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// routedFile reads a line for each route: "SERVICE HOST/PATH [auth] [allow] [text] [on=NODE] [from=HOST]".
// Hosts are under ".test". Every file has the services web and admin, and its password file names its release.
func routedFile(release uint64, lines ...string) *tugv1.Project {
	p := parseProject("shop", "admin", "web")
	p.Secrets = []*tugv1.Secret{{Name: "users", Value: fmt.Append(nil, "users", release)}}
	for _, line := range lines {
		words := strings.Fields(line)
		host, path, _ := strings.Cut(words[1], "/")
		r := &tugv1.Route{Hosts: []string{host + ".test"}, Path: "/" + path, Port: 80, Tls: tugv1.TlsMode_TLS_MODE_OFF}
		for _, word := range words[2:] {
			switch key, value, _ := strings.Cut(word, "="); key {
			case "auth":
				r.BasicAuth = &tugv1.BasicAuth{Secret: "users"}
			case "allow":
				r.Allow = []string{"10.0.0.0/8"}
			case "text":
				r.TextPrefix = true
			case "on":
				r.Nodes = []string{value}
			case "from":
				r.RedirectFrom = []string{value + ".test"}
			}
		}
		s := model.Service(p, words[0])
		s.Routes = append(s.Routes, r)
	}
	return p
}

// A moment is a project with the ingress nodes a and b.
type moment struct {
	releases map[uint64]*tugv1.Project
	// before and next give each service's release. next is empty unless a release is under way.
	before, next string
	// containers are "SERVICE RELEASE READY|STARTING". The slot of each is its release, then its index.
	containers []string
}

func (m moment) plans(t *testing.T) map[string]*tugv1.NodePlan {
	w := newWorld("10.208.0.0/12")
	w.setNode(parseNode("a address=10.0.0.1 ingress"))
	w.setNode(parseNode("b address=10.0.0.2 ingress"))
	layout := func(text string) (all string) {
		for word := range strings.FieldsSeq(text) {
			name, release, _ := strings.Cut(word, "=")
			all += fmt.Sprintf("releases { key: %q value: %s } ", name, release)
		}
		return all
	}
	state := stateText{rest: fmt.Sprint("release: ", len(m.releases)), current: layout(m.before), next: layout(m.next)}.parse(t)
	report := &tugv1.Report{}
	for i, line := range m.containers {
		f := strings.Fields(line)
		phase := strings.Replace(f[2], "READY", "RUNNING", 1)
		c := parse(t, &tugv1.Container{}, fmt.Sprintf(`release: %s phase: PHASE_%s replica { service: %q slot: %[1]s%[4]d node: "a"
			bindings { port { host_ip: "10.0.0.1" published: %d target: 80 protocol: "tcp" } } }`, f[1], phase, f[0], i, 20000+i))
		state.Containers = append(state.Containers, c)
		status := parse(t, &tugv1.ContainerStatus{}, "state: CONTAINER_STATE_"+f[2])
		status.Key = model.KeyOf(c.Replica).Proto()
		report.Containers = append(report.Containers, status)
	}
	return placement.Plans(w.cluster, state.record(), m.releases, map[string]*tugv1.Report{"a": report})
}

func describeRoutes(plan *tugv1.NodePlan) (lines []string) {
	for _, r := range plan.GetRoutes() {
		words := []string{strings.TrimSuffix(r.Route.Hosts[0], ".test") + r.Route.Path, string(plan.Htpasswds[r.HtpasswdId])}
		words = append(words, r.Route.Allow...)
		for _, u := range r.Upstreams {
			words = append(words, u.Replica)
		}
		if r.Closed {
			words = append(words, "closed")
		}
		if r.RedirectTo != "" {
			words = append(words, "to", strings.TrimSuffix(r.RedirectTo, ".test"))
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	return lines
}

func TestGuardsAndRedirectsDuringARelease(t *testing.T) {
	for _, test := range []struct {
		name                       string
		old, new, containers, want []string
	}{
		{
			"a new guarded path does not fall to a new container",
			[]string{"web x.s/"}, []string{"web x.s/", "admin x.s/admin auth"},
			[]string{"web 2 READY"}, []string{"x.s/ web-20", "x.s/admin users2"},
		},
		{
			"it takes nothing from an old one",
			[]string{"web x.s/"}, []string{"web x.s/", "admin x.s/admin auth"},
			[]string{"web 1 READY", "admin 2 STARTING"}, []string{"x.s/ web-10"},
		},
		{
			"a removed guard stays while an old container serves",
			[]string{"web x.s/ auth"}, []string{"web x.s/ allow"},
			[]string{"web 1 READY", "web 2 READY"}, []string{"x.s/ users1 10.0.0.0/8 web-10 web-21"},
		},
		{
			"and no longer",
			[]string{"web x.s/ auth"}, []string{"web x.s/"}, []string{"web 2 READY"}, []string{"x.s/ web-20"},
		},
		{
			"a new password comes with the first new container",
			[]string{"web x.s/ auth"}, []string{"web x.s/ auth"},
			[]string{"web 1 READY", "web 2 READY"}, []string{"x.s/ users2 web-10 web-21"},
		},
		{
			"a guarded container does not serve its old, open host",
			[]string{"web x.s/"}, []string{"web y.s/ auth"}, []string{"web 2 READY"}, []string{"x.s/", "y.s/ users2 web-20"},
		},
		{
			"one that is still open there serves a path until it is handed over",
			[]string{"web x.s/", "web x.s/api", "web x.s/own auth"}, []string{"web x.s/", "admin x.s/api", "web x.s/own auth"},
			[]string{"web 2 READY", "admin 2 STARTING"}, []string{"x.s/ web-20", "x.s/api web-20", "x.s/own users2 web-20"},
		},
		{
			"it does not serve an old host past the guards of its new wildcard",
			[]string{"web x.s/"}, []string{"web *.s/", "admin *.s/admin auth"},
			[]string{"web 2 READY"}, []string{"*.s/ web-20", "*.s/admin users2"},
		},
		{
			"an old prefix of text gets the guard of all that it matches",
			[]string{"web x.s/api text"}, []string{"web x.s/api", "admin x.s/ auth"},
			[]string{"web 2 READY"}, []string{"x.s/api web-20", "x.s/api users2 web-20"},
		},
		{
			"a guarded path of another node is closed",
			nil, []string{"web x.s/", "web x.s/admin auth on=a", "web y.s/ auth on=a"},
			[]string{"web 2 READY"}, []string{"x.s/ web-20", "x.s/admin closed"},
		},
		{
			"so is a guarded host under a wildcard",
			nil, []string{"web *.s/", "web x.s/ auth on=a"}, []string{"web 2 READY"}, []string{"*.s/ web-20", "x.s/ closed"},
		},
		{
			"a redirect needs no replica, and no password",
			[]string{"web x.s/ auth from=y.s"}, nil, nil, []string{"x.s/ users1", "y.s/ to x.s"},
		},
		{
			"a redirect turns around only with a new container",
			[]string{"web x.s/ from=y.s"}, []string{"web y.s/ from=x.s"},
			[]string{"web 1 READY", "web 2 STARTING"}, []string{"x.s/ web-10", "y.s/ to x.s"},
		},
		{
			"and then at once",
			[]string{"web x.s/ from=y.s"}, []string{"web y.s/ from=x.s"},
			[]string{"web 1 READY", "web 2 READY"}, []string{"x.s/ to y.s", "y.s/ web-21"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			releases := map[uint64]*tugv1.Project{1: routedFile(1, test.old...), 2: routedFile(2, test.new...)}
			plans := moment{releases, "web=1", "web=2 admin=2", test.containers}.plans(t)
			if diff := cmp.Diff(test.want, describeRoutes(plans["b"])); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

var (
	sampleHosts = []string{"x.s.test", "y.s.test", "z.s.test"}
	samplePaths = []string{"/", "/a", "/ab", "/a/", "/a/b", "/a/bc", "/a/b/c", "/a/c", "/c"}
)

// drawRoutedFile returns a valid file with few hosts and paths, so that its routes often lie around each other.
func drawRoutedFile(t *rapid.T, release uint64) *tugv1.Project {
	word := func(label string, words ...string) string { return rapid.SampledFrom(words).Draw(t, label) }
	byPlace, served := map[string]string{}, map[string]bool{}
	for range rapid.IntRange(1, 5).Draw(t, "routes") {
		host := word("host", "x.s", "x.s", "y.s", "*.s")
		path, text, _ := strings.Cut(word("path", "/", "/", "/a", "/a text", "/a/ text", "/a/b", "/a/b text"), " ")
		served[host], byPlace[host+path] = true, strings.Join([]string{
			word("service", "web", "admin"), host + path, text,
			word("guard", "", "", "auth", "allow", "auth allow"), word("nodes", "", "", "", "on=a", "on=b"),
		}, " ")
	}
	for _, pair := range [][2]string{{"x.s", "y.s"}, {"y.s", "x.s"}} {
		if at := pair[0] + "/"; byPlace[at] != "" && !served[pair[1]] && rapid.Bool().Draw(t, "redirects") {
			byPlace[at] += " from=" + pair[1]
		}
	}
	return routedFile(release, slices.Sorted(maps.Values(byPlace))...)
}

// taker returns the route that takes a request, as the reference for the ingress describes it, or nil.
func taker(routes []*tugv1.Route, host, path string) (best *tugv1.Route) {
	if !slices.ContainsFunc(routes, func(r *tugv1.Route) bool { return slices.Contains(model.HostsOf(r), host) }) {
		host = "*.s.test"
	}
	for _, r := range routes {
		prefix := r.Path
		if !r.TextPrefix {
			prefix = strings.TrimSuffix(prefix, "/") + "/"
		}
		matches := r.Hosts[0] == host && (path == r.Path || strings.HasPrefix(path, prefix))
		if matches && (len(r.Path) > len(best.GetPath()) || r.Path == best.Path && !r.TextPrefix) {
			best = r
		}
	}
	return best
}

func lostGuards(wanted, got *tugv1.Route) (keys []string) {
	if len(wanted.GetAllow()) > 0 && len(got.GetAllow()) == 0 {
		keys = append(keys, "allow")
	}
	if wanted.GetBasicAuth() != nil && got.GetBasicAuth() == nil {
		keys = append(keys, "basic_auth")
	}
	return keys
}

// The moments include those of a rolling release, of a failed one, of services that are left on different releases,
// and of services that are new, removed, or without a replica.
func TestNoRequestReachesAContainerWithoutItsGuard(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		m := moment{releases: map[uint64]*tugv1.Project{1: drawRoutedFile(rt, 1), 2: drawRoutedFile(rt, 2), 3: drawRoutedFile(rt, 3)}}
		m.before = rapid.SampledFrom([]string{"", "web=1", "web=1 admin=1", "web=2 admin=1", "web=1 admin=2"}).Draw(rt, "before")
		m.next = rapid.SampledFrom([]string{"", "web=3", "web=3 admin=3"}).Draw(rt, "next")
		for range rapid.IntRange(1, 5).Draw(rt, "containers") {
			m.containers = append(m.containers, fmt.Sprint(rapid.SampledFrom([]string{"web ", "admin "}).Draw(rt, "service"),
				rapid.IntRange(1, 3).Draw(rt, "release"), rapid.SampledFrom([]string{" READY", " READY", " STARTING"}).Draw(rt, "state")))
		}
		for node, plan := range m.plans(t) {
			planned := map[*tugv1.Route]*tugv1.RoutePlan{}
			for _, r := range plan.Routes {
				planned[r.Route] = r
				if r.Route.BasicAuth != nil && !r.Closed && plan.Htpasswds[r.HtpasswdId] == nil {
					rt.Fatalf("%s lacks a password file: %q", node, describeRoutes(plan))
				}
				if slices.ContainsFunc(plan.Routes, func(to *tugv1.RoutePlan) bool {
					return to.RedirectTo != "" && to.Route.Hosts[0] == r.RedirectTo
				}) {
					rt.Fatalf("on %s a redirect leads to another: %q", node, describeRoutes(plan))
				}
			}
			for _, host := range sampleHosts {
				for _, path := range samplePaths {
					route := taker(slices.Collect(maps.Keys(planned)), host, path)
					for _, u := range planned[route].GetUpstreams() {
						_, slot, _ := strings.Cut(u.Replica, "-")
						file := m.releases[uint64(number(slot[:1]))]
						if lost := lostGuards(taker(slices.Collect(model.Routes(file)), host, path), route); lost != nil {
							rt.Fatalf("on %s, %s%s reaches %s without %s: %q", node, host, path, u.Replica, lost, describeRoutes(plan))
						}
					}
				}
			}
		}
	})
}

func TestEveryRemovedGuardIsNamed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		was, now := drawRoutedFile(t, 1), drawRoutedFile(t, 2)
		var want, got []string
		for _, host := range sampleHosts {
			for _, path := range samplePaths {
				if is := taker(slices.Collect(model.Routes(now)), host, path); is != nil {
					want = append(want, lostGuards(taker(slices.Collect(model.Routes(was)), host, path), is)...)
				}
			}
		}
		removed := placement.RemovedGuards([]*tugv1.Project{was}, now)
		for _, guard := range removed {
			got = append(got, guard.Keys...)
		}
		slices.Sort(want)
		if slices.Sort(got); !slices.Equal(slices.Compact(want), slices.Compact(got)) {
			t.Fatalf("it names %v, and requests lose %q", removed, want)
		}
	})
}

func TestAPlanHoldsAPasswordFileOnce(t *testing.T) {
	const routes, fileSize = 1000, 64 << 10
	file := routedFile(1, "web x.s/ auth")
	file.Secrets[0].Value = bytes.Repeat([]byte("x"), fileSize)
	route := model.Service(file, "web").Routes[0]
	for i := 1; i < routes; i++ {
		route.Hosts = append(route.Hosts, fmt.Sprintf("x%d.s.test", i))
	}
	plan := moment{map[uint64]*tugv1.Project{1: file}, "web=1", "", []string{"web 1 READY"}}.plans(t)["b"]
	if size := proto.Size(plan); len(plan.Routes) != routes || size > fileSize+routes*200 {
		t.Errorf("%d routes take %d bytes", len(plan.Routes), size)
	}
}
