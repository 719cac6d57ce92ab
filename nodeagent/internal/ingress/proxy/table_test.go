package proxy

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/ingress/paths"
)

func newTable(t *testing.T) *Table {
	recorder := access.NewRecorder(t.TempDir())
	t.Cleanup(recorder.Close)
	return NewTable(func(string) {}, recorder)
}

// acquire returns the upstream that a request would go to, or nil.
func acquire(table *Table, host string, target *url.URL, tried ...string) *upstream {
	s := table.site(host)
	r := s.routes.Match(paths.Of(target))
	if r == nil {
		return nil
	}
	u, _ := table.acquire(host, s, func() *upstream { return r.pick(nil, tried) })
	return u
}

func planned(host, path string, ids ...string) *tugv1.RoutePlan {
	plan := &tugv1.RoutePlan{Route: &tugv1.Route{Hosts: []string{host}, Path: path}}
	for _, id := range ids {
		plan.Upstreams = append(plan.Upstreams, &tugv1.Upstream{Id: id, Address: "127.0.0.1:1"})
	}
	return plan
}

// spell writes the segments as a request might: with escapes, dots and spare slashes.
func spell(t *rapid.T, segments []string) string {
	var target string
	for _, segment := range segments {
		target += rapid.SampledFrom([]string{"/", "//", "/./", "/api/../", "/x/%2e%2E/"}).Draw(t, "separator")
		if rapid.Bool().Draw(t, "escaped") {
			segment = fmt.Sprintf("%%%02x%s", segment[0], segment[1:])
		}
		target += segment
	}
	return "/" + target + rapid.SampledFrom([]string{"", "/", "?/api"}).Draw(t, "end")
}

func TestMatchingAgreesWithASearchOfEveryRoute(t *testing.T) {
	segments := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "api", "apiary"}), 0, 3)
	hosts := []string{"a.test", "b.a.test", "*.a.test", "*.b.a.test"}
	recorder := access.NewRecorder(t.TempDir())
	defer recorder.Close()
	rapid.Check(t, func(t *rapid.T) {
		// Each host has a project of its name, and each upstream is named after its route.
		table, prefixes := NewTable(func(string) {}, recorder), map[string][][]string{}
		for _, host := range rapid.SliceOf(rapid.SampledFrom(hosts)).Draw(t, "changes") {
			prefixes[host] = rapid.SliceOfNDistinct(segments, 0, 5, func(s []string) string { return fmt.Sprint(s) }).Draw(t, "prefixes")
			plan := &tugv1.NodePlan{}
			for _, prefix := range prefixes[host] {
				plan.Routes = append(plan.Routes, planned(host, "/"+strings.Join(prefix, "/"), fmt.Sprint(host, prefix)))
			}
			if len(plan.Routes) == 0 && rapid.Bool().Draw(t, "removed") {
				plan = nil
			}
			table.Set(host, plan)
		}

		host := rapid.SampledFrom([]string{"test", "a.test", "b.a.test", "c.a.test", "c.b.a.test", "d.c.a.test", "ba.test"}).Draw(t, "host")
		path := segments.Draw(t, "path")
		owner := host
		if _, parent, _ := strings.Cut(host, "."); len(prefixes[host]) == 0 {
			owner = "*." + parent
		}
		want, longest := "", -1
		for _, prefix := range prefixes[owner] {
			if len(prefix) > longest && len(prefix) <= len(path) && slices.Equal(prefix, path[:len(prefix)]) {
				want, longest = fmt.Sprint(owner, prefix), len(prefix)
			}
		}

		if rapid.Bool().Draw(t, "upper case") {
			host = strings.ToUpper(host)
		}
		host += rapid.SampledFrom([]string{"", ".", ":80", ".:443"}).Draw(t, "suffix")
		target, err := url.ParseRequestURI(spell(t, path))
		if err != nil {
			t.Fatal(err)
		}
		var got string
		if s := table.site(hostName(host)); s != nil {
			if u := acquire(table, hostName(host), target); u != nil {
				got = u.id
			}
		}
		if got != want {
			t.Fatalf("%s%s went to %q, want %q", host, target, got, want)
		}
	})
}

func TestAnUpstreamThatJustFailedIsALastResort(t *testing.T) {
	table := newTable(t)
	plan := &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{planned("a.test", "/", "a", "b", "c")}}
	table.Set("app", plan)
	share := func(tried ...string) string {
		picks := map[string]int{}
		for range 6 {
			picks[acquire(table, "a.test", &url.URL{}, tried...).id]++
		}
		return fmt.Sprint(picks)
	}
	a := acquire(table, "a.test", &url.URL{}, "b", "c")
	a.failedAt.Store(new(time.Now().Add(time.Hour)))
	table.Set("app", plan)
	got := []string{share(), share("b", "c")}
	a.failedAt.Store(new(time.Now().Add(-avoidFor)))
	got = append(got, share())
	if want := []string{"map[b:3 c:3]", "map[a:6]", "map[a:2 b:2 c:2]"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBusyFollowsAnUpstreamThatLeavesAndReturns(t *testing.T) {
	table := newTable(t)
	plan := &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{planned("a.test", "/", "a")}}
	table.Set("app", plan)
	request := acquire(table, "a.test", &url.URL{})
	var got [][]string
	for _, next := range []*tugv1.NodePlan{{}, plan, nil} {
		table.Set("app", next)
		got = append(got, table.Report("app").GetBusy())
	}
	request.release()
	got = append(got, table.Report("app").GetBusy(), table.Projects())
	if want := "[[a] [] [a] [] []]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
