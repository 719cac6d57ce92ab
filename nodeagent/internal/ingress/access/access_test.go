package access

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/metrics"
	"github.com/tugctl/tug/nodeagent/internal/journal"
)

var client = netip.MustParseAddr("203.0.113.9")

func planOf(id string, paths ...string) *tugv1.NodePlan {
	plan := &tugv1.NodePlan{ProjectId: id}
	for _, path := range paths {
		route := &tugv1.Route{Hosts: []string{"shop.test"}, Path: path, NoAccessLog: path == "/quiet"}
		plan.Routes = append(plan.Routes, &tugv1.RoutePlan{Service: "web", Route: route})
	}
	return plan
}

func routeOf(p *Project, path string) *Route {
	return p.Route("shop.test", planOf("", path).GetRoutes()[0])
}

func serve(route *Route, r *http.Request, handle func(v *Visit)) {
	defer func() { _ = recover() }()
	v := Begin(httptest.NewRecorder(), r, client)
	defer v.End()
	v.Route = route
	handle(v)
}

func get(route *Route, path string, status int) {
	serve(route, httptest.NewRequest(http.MethodGet, "http://shop.test"+path, nil), func(v *Visit) { v.WriteHeader(status) })
}

// ask returns an agent's whole answer as one part.
func ask(t *testing.T, dir string, order *tugv1.AccessLogOrder) *tugv1.SendAccessLogRequest {
	t.Helper()
	whole := &tugv1.SendAccessLogRequest{}
	order.Project = "shop"
	err := Reader{Dir: dir, IsTooOld: func() bool { return false }}.Send(t.Context(), order, func(part *tugv1.SendAccessLogRequest) error {
		proto.Merge(whole, part)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return whole
}

func wantPaths(t *testing.T, answer *tugv1.SendAccessLogRequest, want ...string) {
	t.Helper()
	var paths []string
	for _, e := range answer.GetEntries() {
		paths = append(paths, e.GetPath())
	}
	if !slices.Equal(paths, want) {
		t.Errorf("the log has %q, want %q", paths, want)
	}
}

func TestATargetLosesItsSecrets(t *testing.T) {
	for target, want := range map[string]string{
		"/cart?id=SECRET&tags[]=SECRET":         "/cart?id=&tags[]=",
		"/reset?SECRET":                         "/reset?",
		"/reset?SECRET=&SECRET==&a=SECRET;b=1":  "/reset?a=",
		"/?SECRET%3Dx=1&SECRET;a=1":             "/?",
		"/a;jsessionid=SECRET/b;SECRET?c=1":     "/a;/b;?c=",
		"/cb#access_token=SECRET":               "/cb",
		"http://me:SECRET@shop.test/a?b=SECRET": "/a?b=",
		"http://me:SECRET@shop.test":            "/",
		"me:SECRET@shop.test:443":               "/",
		"/caf\xc3\xa9 \x1b[2J\n%41":             "/caf%C3%A9%20%1B[2J%0A%41",
		"/" + strings.Repeat("a", 5000):         "/" + strings.Repeat("a", maxPath-1) + "...",
	} {
		if got := string(appendTarget(nil, target)); got != want {
			t.Errorf("%q is logged as %q, want %q", target, got, want)
		}
	}
}

func TestAnyRequestGivesOneShortLineThatReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"/", ";", "?", "&", "=", "#", " ", "\n", "\x00", "\xff", "a=b&", "é", ";/", "://"})
		text := rapid.Custom(func(t *rapid.T) string {
			return strings.Repeat(strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), ""), rapid.IntRange(1, 2000).Draw(t, "times"))
		})
		e := entry{
			service: "web", client: client, status: 200, bytes: 7,
			method: text.Draw(t, "method"), host: text.Draw(t, "host"), target: text.Draw(t, "target"),
		}
		line := string(e.appendTo(nil))
		if got := parseEntry(time.Now(), line); got.GetStatus() != 200 || got.GetBytes() != 7 || len(line) > 1700 {
			t.Fatalf("%d bytes read back as %v", len(line), got)
		}
	})
}

func TestHowRequestsEnd(t *testing.T) {
	grpc := func(name, code string) func(*Visit, func()) {
		return func(v *Visit, _ func()) {
			v.Header().Set("Content-Type", "application/grpc+proto")
			v.WriteHeader(http.StatusOK)
			v.Header()[name] = []string{code}
		}
	}
	for want, handle := range map[string]func(v *Visit, leave func()){
		"200 5B api":         func(v *Visit, _ func()) { v.Replica = "api-2"; _, _ = io.WriteString(v, "hello") },
		"404 0B web":         func(v *Visit, _ func()) { v.WriteHeader(103); v.WriteHeader(404) },
		"101 0B web":         func(v *Visit, _ func()) { v.WriteHeader(101) },
		"502 0B web error":   func(v *Visit, _ func()) { v.WriteHeader(502) },
		"499 0B web":         func(_ *Visit, leave func()) { leave() },
		"200 0B web aborted": func(v *Visit, leave func()) { v.WriteHeader(200); leave(); panic(http.ErrAbortHandler) },

		"200 0B web aborted error": func(v *Visit, _ func()) { v.WriteHeader(200); panic(http.ErrAbortHandler) },
		"200 0B web grpc=5":        grpc("Grpc-Status", "5"),
		"200 0B web grpc=14 error": grpc(http.TrailerPrefix+"Grpc-Status", "14"),
	} {
		dir := t.TempDir()
		recorder := NewRecorder(dir)
		route := routeOf(recorder.Set("shop", planOf("1", "/")), "/")
		ctx, leave := context.WithCancel(t.Context())
		serve(route, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), func(v *Visit) { handle(v, leave) })
		recorder.Close()
		e := ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "1"}).GetEntries()[0]
		got := fmt.Sprintf("%d %dB %s", e.GetStatus(), e.GetBytes(), e.GetService())
		if e.GrpcStatus != nil {
			got += fmt.Sprint(" grpc=", e.GetGrpcStatus())
		}
		if e.GetAborted() {
			got += " aborted"
		}
		if got += strings.Repeat(" error", int(route.counts.errors.Load())); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

type slowBody struct{}

func (slowBody) Read([]byte) (int, error) {
	time.Sleep(time.Minute)
	return 0, io.EOF
}

func TestSlowUploadsAndLongStreamsAreNotLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		recorder := NewRecorder(dir)
		route := routeOf(recorder.Set("shop", planOf("1", "/")), "/")
		r := httptest.NewRequest(http.MethodPost, "/", slowBody{})
		serve(route, r, func(v *Visit) {
			_, _ = io.ReadAll(r.Body)
			time.Sleep(20 * time.Millisecond)
			v.WriteHeader(http.StatusOK)
			time.Sleep(time.Hour)
		})
		recorder.Close()
		if sum := route.counts.latencySum.Load(); sum != 20_000 || route.counts.latencies[2].Load() != 1 {
			t.Errorf("the latency is %d µs, in %v", sum, load(route.counts.latencies[:]))
		}
		took := ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "1"}).GetEntries()[0].GetDuration().AsDuration()
		if took != time.Hour+time.Minute+20*time.Millisecond {
			t.Errorf("the duration is %v", took)
		}
	})
}

// eventually waits for what the writer or the counts' socket does in the background.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func startRecorder(t *testing.T) (*Recorder, string) {
	dir := t.TempDir()
	recorder := NewRecorder(dir)
	t.Cleanup(recorder.Close)
	go recorder.ServeCounts(t.Context())
	eventually(t, "the counts", func() bool { _, err := Reader{Dir: dir}.Counts(); return err == nil })
	return recorder, dir
}

func TestMetricsOutlastPlansAndGoWithTheirRoute(t *testing.T) {
	recorder, dir := startRecorder(t)
	project := recorder.Set("shop", planOf("1", "/api", "/quiet", "/gone"))
	get(routeOf(project, "/api"), "/api/1", 200)
	get(routeOf(project, "/gone"), "/gone", 200)
	project = recorder.Set("shop", planOf("1", "/api", "/quiet"))
	get(routeOf(project, "/quiet"), "/quiet", 503)
	get(routeOf(project, "/api"), "/api/2", 200)
	get(project.Unrouted("shop.test"), "/other", 404)

	registry, page := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(metrics.Collector(Reader{Dir: dir}.Measure))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	for sample, want := range map[string]bool{
		`requests_total{host="shop.test",path="/api",project="shop",service="web",status="2xx"} 2`:    true,
		`requests_total{host="shop.test",path="/api",project="shop",service="web",status="5xx"} 0`:    true,
		`requests_total{host="shop.test",path="",project="shop",service="",status="4xx"} 1`:           true,
		`errors_total{host="shop.test",path="/quiet",project="shop",service="web"} 1`:                 true,
		`latency_seconds_bucket{host="shop.test",path="/api",project="shop",service="web",le="30"} 2`: true,
		`access_log_dropped_total{project="shop"} 0`:                                                  true,
		`/gone`: false, `/other`: false,
	} {
		if strings.Contains(page.Body.String(), sample) != want {
			t.Errorf("%s should be there: %v\n%s", sample, want, page.Body)
		}
	}
	order := &tugv1.AccessLogOrder{ProjectId: "1"}
	eventually(t, "the entries", func() bool { return len(ask(t, dir, order).GetEntries()) >= 4 })
	wantPaths(t, ask(t, dir, order), "/api/1", "/gone", "/api/2", "/other")
}

func TestANewProjectWithAnOldNameHasANewLog(t *testing.T) {
	dir := t.TempDir()
	recorder := NewRecorder(dir)
	for _, id := range []string{"old", "new", "new"} {
		get(routeOf(recorder.Set("shop", planOf(id, "/")), "/"), "/"+id, 200)
	}
	recorder.Close()
	wantPaths(t, ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "new"}), "/new", "/new")
	wantPaths(t, ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "new", Services: []string{"we", "api"}}))
}

func TestALogIsSearchedAndDeletedByItsProjectsID(t *testing.T) {
	dir := t.TempDir()
	recorder := NewRecorder(dir)
	for _, path := range []string{"/cart", "/about"} {
		for _, id := range []string{"old", "new"} {
			get(routeOf(recorder.Set("shop", planOf(id, "/")), "/"), path, 200)
		}
	}
	recorder.Close()
	if err := (Reader{Dir: dir}).DeleteLog(&tugv1.LogOwner{Project: "shop", ProjectId: "old"}); err != nil {
		t.Fatal(err)
	}
	wantPaths(t, ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "old"}))
	wantPaths(t, ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "new", Options: &tugv1.LogsOptions{Search: "CART"}}), "/cart")
	earlier := timestamppb.New(time.Now().Add(-time.Hour))
	wantPaths(t, ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "new", Options: &tugv1.LogsOptions{Until: earlier}}))
}

func TestALogOutlastsATimeWithNoRoute(t *testing.T) {
	for _, between := range []*tugv1.NodePlan{nil, {Hold: true}, planOf("1"), planOf("", "/")} {
		dir := t.TempDir()
		recorder := NewRecorder(dir)
		route := routeOf(recorder.Set("shop", planOf("1", "/")), "/")
		get(route, "/before", 200)
		recorder.Set("shop", between)
		get(route, "/open", 200)
		recorder.Close()

		recorder = NewRecorder(dir)
		recorder.Set("shop", between)
		get(routeOf(recorder.Set("shop", planOf("1", "/")), "/"), "/after", 200)
		recorder.Close()
		wantPaths(t, ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "1"}), "/before", "/open", "/after")
	}
}

func TestAnOrderGoesOnWhereTheLastEnded(t *testing.T) {
	recorder, dir := startRecorder(t)
	route := routeOf(recorder.Set("shop", planOf("1", "/")), "/")
	get(route, "/before", 200)
	eventually(t, "the entry", func() bool { return len(ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "1"}).GetEntries()) == 1 })
	first := ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "1", Options: &tugv1.LogsOptions{Tail: new(uint32(0))}})
	wantPaths(t, first)

	get(route, "/between", 200)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	order := &tugv1.AccessLogOrder{Project: "shop", ProjectId: "1", Options: &tugv1.LogsOptions{Follow: true, Since: first.GetResume()}}
	followed := &tugv1.SendAccessLogRequest{}
	_ = Reader{Dir: dir}.Send(ctx, order, func(part *tugv1.SendAccessLogRequest) error {
		if proto.Merge(followed, part); len(followed.GetEntries()) > 1 {
			return io.EOF
		}
		get(route, "/after", 200)
		return nil
	})
	wantPaths(t, followed, "/between", "/after")
}

func TestDropsAreReportedWhileTheDiskFails(t *testing.T) {
	recorder, dir := startRecorder(t)
	// Readers find no folder behind this link, and the writer cannot make one.
	if err := os.Symlink("nowhere", filepath.Join(storeIn(dir).Dir, journal.ProjectLog("shop", "1"))); err != nil {
		t.Fatal(err)
	}
	get(routeOf(recorder.Set("shop", planOf("1", "/")), "/"), "/", 200)
	eventually(t, "the drop", func() bool {
		gap := ask(t, dir, &tugv1.AccessLogOrder{ProjectId: "1"}).GetGap()
		return gap.GetDropped() == 1 && gap.GetDiskProblem() != ""
	})
}

func TestAnOldIngressIsNamed(t *testing.T) {
	var problem string
	old := Reader{Dir: t.TempDir(), IsTooOld: func() bool { return true }}
	_ = old.Send(t.Context(), &tugv1.AccessLogOrder{}, func(part *tugv1.SendAccessLogRequest) error {
		problem = part.GetGap().GetProblem()
		return nil
	})
	if !strings.Contains(problem, "too old") {
		t.Errorf("the problem is %q", problem)
	}
}

func BenchmarkVisit(b *testing.B) {
	recorder := NewRecorder(b.TempDir())
	defer recorder.Close()
	route := routeOf(recorder.Set("shop", planOf("1", "/")), "/")
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/products/42?page=2", nil)
	b.ReportAllocs()
	for b.Loop() {
		v := Begin(w, r, client)
		v.Route, v.Replica = route, "web-1"
		v.WriteHeader(http.StatusOK)
		v.End()
	}
}

// BenchmarkTailOfAnAbsentService searches a full log.
func BenchmarkTailOfAnAbsentService(b *testing.B) {
	dir := b.TempDir()
	folder := filepath.Join(storeIn(dir).Dir, journal.ProjectLog("shop", "1"))
	e := entry{service: "web", replica: "web-1", client: client, method: "GET", host: "shop.test", target: "/products/42?page=2", status: 200}
	line := fmt.Sprintf("%d %s\n", time.Now().UnixNano(), e.appendTo(nil))
	segment := []byte(strings.Repeat(line, 256<<10/len(line)))
	err := os.MkdirAll(folder, 0o700)
	for n := 1; n <= 896 && err == nil; n++ {
		err = os.WriteFile(filepath.Join(folder, fmt.Sprintf("%012d-%d", n, time.Now().Unix())), segment, 0o600)
	}
	order := &tugv1.AccessLogOrder{Project: "shop", ProjectId: "1", Services: []string{"api"}, Options: &tugv1.LogsOptions{Tail: new(uint32(100))}}
	for err == nil && b.Loop() {
		err = Reader{Dir: dir, IsTooOld: func() bool { return false }}.Send(b.Context(), order, func(*tugv1.SendAccessLogRequest) error { return nil })
	}
	if err != nil {
		b.Fatal(err)
	}
}
