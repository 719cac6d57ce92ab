package ingress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	serveArg = "serve-ingress"
	// limit ends a wait that has failed.
	limit = time.Minute
	// pollEvery paces the waits that no event ends.
	pollEvery = 10 * time.Millisecond
)

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != serveArg {
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := Serve(ctx, os.Args[2])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A rig is a supervisor, its real process, and a client that reaches it under any name.
type rig struct {
	*Supervisor
	t       *testing.T
	config  Config
	home    string
	roots   *x509.CertPool
	client  *http.Client
	changed chan struct{}
	serial  int
	// leave ends the supervisor, as when the agent stops.
	leave func()
}

// newRig gives the ingress a loopback address of its own, so its ports are free.
func newRig(t *testing.T) *rig {
	t.Parallel()
	ip := netip.AddrFrom4([4]byte{127, 1 + rand.N[byte](250), rand.N[byte](255), 1 + rand.N[byte](250)})
	r := &rig{t: t, home: t.TempDir(), roots: x509.NewCertPool(), changed: make(chan struct{}, 1)}
	r.config = Config{
		Dir:     filepath.Join(t.TempDir(), strings.Repeat("long", 30), "{env.HOME} ingress"),
		Command: []string{"env", "-i", "HOME=" + r.home, "GORACE=halt_on_error=1 atexit_sleep_ms=0", os.Args[0], serveArg},
		HTTP:    netip.AddrPortFrom(ip, 17080),
		HTTPS:   netip.AddrPortFrom(ip, 17443),
		Logger:  slog.New(slog.NewTextHandler(t.Output(), nil)),
		Changed: func(string) {
			select {
			case r.changed <- struct{}{}:
			default:
			}
		},
	}
	r.client = &http.Client{
		Timeout:       limit,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 32, TLSClientConfig: &tls.Config{RootCAs: r.roots},
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
				if strings.HasSuffix(address, ":443") {
					return net.Dial("tcp", r.config.HTTPS.String())
				}
				return net.Dial("tcp", r.config.HTTP.String())
			},
		},
	}
	r.Supervisor = New(r.config)
	t.Cleanup(func() {
		r.client.CloseIdleConnections()
		folders, err := subfolders(r.config.Dir)
		must(t, err)
		for _, f := range folders {
			must(t, f.Kill())
			for _, name := range []string{"stderr.old", "stderr", "log"} {
				text, _ := os.ReadFile(f.Path(name))
				if strings.Contains(string(text), "DATA RACE") || strings.Contains(string(text), "panic") || t.Failed() {
					t.Errorf("%s:\n%s", name, text)
				}
			}
		}
		if files, _ := os.ReadDir(r.home); len(files) > 0 {
			t.Errorf("the ingress wrote outside its folder: %v", files)
		}
	})
	return r
}

func start(t *testing.T) *rig {
	r := newRig(t)
	r.run()
	return r
}

func (r *rig) run() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	r.leave = func() { cancel(); running.Wait() }
	r.t.Cleanup(r.leave)
}

// await looks again only when Changed is called, so a missing call fails the test.
func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	for timeout := time.After(limit); !done(); {
		select {
		case <-r.changed:
		case <-timeout:
			r.t.Fatalf("gave up waiting for %s; problem: %q", what, r.Problem())
		}
	}
}

// apply sets a plan, and waits until it is in force.
func (r *rig) apply(project string, plan *tugv1.NodePlan) Status {
	r.t.Helper()
	r.serial++
	plan.Serial = strconv.Itoa(r.serial)
	r.Set(project, plan)
	r.await("serial "+plan.Serial, func() bool { return r.Status(project).Serial == plan.Serial })
	return r.Status(project)
}

// serve makes the routes those of the project "app".
func (r *rig) serve(routes ...*tugv1.RoutePlan) Status {
	r.t.Helper()
	return r.apply("app", &tugv1.NodePlan{Routes: routes})
}

func (r *rig) awaitDrained() {
	r.t.Helper()
	r.await("the drain", func() bool { return len(r.Status("app").Busy) == 0 })
}

func (r *rig) pid() int {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join(r.config.Dir, "pid"))
	must(r.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(r.t, err)
	return pid
}

// do returns "STATUS BODY", or the error.
func (r *rig) do(method, url string, body io.Reader, edits ...func(*http.Request)) string {
	req, err := http.NewRequest(method, url, body)
	if err != nil {
		return err.Error()
	}
	for _, edit := range edits {
		edit(req)
	}
	res, err := r.client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		return "cut: " + string(text)
	}
	return fmt.Sprintf("%d %s%s", res.StatusCode, strings.TrimSpace(string(text)), res.Header.Get("Location"))
}

func (r *rig) get(url string, edits ...func(*http.Request)) string {
	return r.do("GET", url, nil, edits...)
}

func (r *rig) post(url, body string) string { return r.do("POST", url, strings.NewReader(body)) }

func later(request func() string) <-chan string {
	result := make(chan string, 1)
	go func() { result <- request() }()
	return result
}

func withHost(host string) func(*http.Request) { return func(r *http.Request) { r.Host = host } }

// route serves HOST or HOST/PATH without TLS.
func route(where string, upstreams ...*tugv1.Upstream) *tugv1.RoutePlan {
	host, path, _ := strings.Cut(where, "/")
	return &tugv1.RoutePlan{
		Service: "web", Upstreams: upstreams,
		Route: &tugv1.Route{Hosts: []string{host}, Path: "/" + path, Tls: tugv1.TlsMode_TLS_MODE_OFF},
	}
}

func with(options *tugv1.HttpOptions, plan *tugv1.RoutePlan) *tugv1.RoutePlan {
	plan.Route.Http = options
	return plan
}

func (r *rig) replica(id string, handler http.HandlerFunc, edits ...func(*httptest.Server)) *tugv1.Upstream {
	server := httptest.NewUnstartedServer(handler)
	for _, edit := range edits {
		edit(server)
	}
	server.Start()
	r.t.Cleanup(func() { _ = server.Config.Close() })
	return &tugv1.Upstream{Id: id, Address: server.Listener.Addr().String()}
}

// echo is a replica that answers with its ID and the request's body.
func (r *rig) echo(id string, edits ...func(*httptest.Server)) *tugv1.Upstream {
	return r.replica(id, func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		fmt.Fprintf(w, "%s %s", id, body)
	}, edits...)
}

// refusing is a replica on a port of the rig's own address where nothing listens.
func (r *rig) refusing(id string) *tugv1.Upstream {
	return &tugv1.Upstream{Id: id, Address: netip.AddrPortFrom(r.config.HTTP.Addr(), 17001).String()}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func wantIn(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("got %q, want it to contain %q", got, part)
		}
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(limit):
		t.Fatal("gave up waiting")
	}
	return value
}
