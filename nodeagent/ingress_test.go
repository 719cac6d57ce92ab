package nodeagent

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/nodeagent/internal/ingress"
	"github.com/tugctl/tug/test/hosts"
)

const ingressArgument = "serve-ingress"

// TestMain lets the test binary be the ingress process, or an agent.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 || os.Args[1] != ingressArgument && os.Args[1] != agentArgument {
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	var err error
	if os.Args[1] == agentArgument {
		err = runAgent(ctx, os.Args[2], os.Args[3], os.Args[4])
	} else {
		err = ServeIngress(ctx, os.Args[2])
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// holdPort takes a port on a loopback address that no other test uses, so that it stays free once closed.
func holdPort(t *testing.T) (net.Listener, netip.AddrPort) {
	listener, err := net.Listen("tcp", "127.0.77.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, netip.MustParseAddrPort(listener.Addr().String())
}

// The node has no Docker throughout, and its saved controller is gone.
func TestIngressFollowsPlans(t *testing.T) {
	useDocker(t, "unix://"+filepath.Join(t.TempDir(), "none"))
	c, log := startController(t, nil), &memoryLog{}
	dir := openDir(t, t.TempDir())
	credential, err := join(t.Context(), Config{Name: "one", Token: token(c.address, c.ca, secret)}, dir)
	must(t, err)
	credential.Addresses = nil
	must(t, credential.Save(dir.CredentialFile()))
	dir.Close()
	t.Cleanup(func() { must(t, ingress.Stop(dir.IngressFolder())) })

	holder, plain := holdPort(t)
	spare, secure := holdPort(t)
	spare.Close()
	program, err := os.Executable()
	must(t, err)
	settings := IngressConfig{HTTP: plain, HTTPS: secure, Command: []string{program, ingressArgument}}
	start := func(settings *IngressConfig, controllers ...string) (stop func()) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		cfg := Config{
			DataDir: filepath.Dir(dir.CredentialFile()), Ingress: settings, Controllers: controllers,
			Logger: slog.New(slog.NewTextHandler(io.MultiWriter(log, t.Output()), &slog.HandlerOptions{Level: slog.LevelDebug})),
		}
		result := make(chan error)
		go func() { result <- Run(ctx, cfg) }()
		stop = sync.OnceFunc(func() { cancel(); must(t, <-result) })
		t.Cleanup(stop)
		return stop
	}

	opened := make(chan struct{}, 1)
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			opened <- struct{}{}
			<-r.Context().Done()
		}
	}))
	t.Cleanup(app.Close)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(ctx context.Context, path string) error {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+plain.String()+path, nil)
		request.Host = "shop.example"
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("status %d", response.StatusCode)
		}
		return nil
	}
	key, err := pki.NewKey()
	must(t, err)
	plan := func(serial, upstream string) string {
		return fmt.Sprintf(`plan {project: "shop" serial: %q certificates {host: "shop.example" chain: "damaged" key: %q}
			routes {route {hosts: "shop.example" path: "/" tls: TLS_MODE_OFF} upstreams {id: %q address: %q}}}`, serial, key, upstream, app.Listener.Addr())
	}
	var stream tugv1.AgentService_SessionServer
	await := func(passes func(*tugv1.SessionRequest) bool) *tugv1.SessionRequest {
		t.Helper()
		for {
			message, err := stream.Recv()
			must(t, err)
			if passes(message) {
				return message
			}
		}
	}
	inForce := func(serial string, busy ...string) func(*tugv1.SessionRequest) bool {
		return func(m *tugv1.SessionRequest) bool {
			return m.GetReport().GetSerial() == serial && slices.Equal(m.GetReport().Busy, busy)
		}
	}

	t.Log("a taken port is in the hello and the report until it is free")
	stop := start(&settings, c.address)
	stream = receive(t, c.sessions).stream
	hello := await(func(m *tugv1.SessionRequest) bool { return m.GetHello().GetIngressProblem() != "" }).GetHello()
	if !hello.Ingress || hello.HttpListen != plain.String() || hello.HttpsListen != secure.String() {
		t.Errorf("hello: %v", hello)
	}
	say(t, stream, `welcome {}`, plan("1", "old"), `end_marker {}`)
	if report := await(inForce("1")).GetReport(); report.IngressProblem != hello.IngressProblem {
		t.Errorf("got %v", report)
	}
	holder.Close()
	await(func(m *tugv1.SessionRequest) bool { return m.GetHello() != nil && m.GetHello().IngressProblem == "" })
	hosts.Eventually(t, patience, "the route", func() error { return get(t.Context(), "/") })

	t.Log("an open request is reported, also by the next agent")
	request, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	go func() { _ = get(request, "/slow") }()
	receive(t, opened)
	say(t, stream, plan("2", "new"))
	await(inForce("2", "old"))
	stop()
	must(t, get(t.Context(), "/"))
	brief := settings
	brief.StopWithAgent = true
	stop = start(&brief, c.address)
	stream = receive(t, c.sessions).stream
	say(t, stream, `welcome {}`, plan("2", "new"), `end_marker {}`)
	if report := nextReport(t, stream); report.Serial != "2" || !slices.Equal(report.Busy, []string{"old"}) {
		t.Errorf("got %v", report)
	}
	hangUp()
	await(inForce("2"))
	stop()
	wantError(t, get(t.Context(), "/"), "connection refused")

	t.Log("saved routes need no controller, and go when the end marker leaves them out")
	stop = start(&settings, c.address)
	hosts.Eventually(t, patience, "the saved route", func() error { return get(t.Context(), "/") })
	say(t, receive(t, c.sessions).stream, `welcome {}`, `end_marker {}`)
	fails := func(want string) func() error {
		return func() error {
			if err := get(t.Context(), "/"); !strings.Contains(fmt.Sprint(err), want) {
				return fmt.Errorf("the result is %w", err)
			}
			return nil
		}
	}
	hosts.Eventually(t, patience, "the route to go", fails("status 404"))
	stop()
	start(nil)
	hosts.Eventually(t, patience, "an agent without an ingress to end it", fails("connection refused"))

	for _, part := range []string{strings.Split(key, "\n")[1], base64.StdEncoding.EncodeToString([]byte(key))[:80]} {
		if log.has(part) == nil {
			t.Error("the private key is in the log")
		}
	}
}
