package command

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc"

	"github.com/tugctl/tug/controller"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/nodeagent"
)

func execute(t *testing.T, d *daemon, args string) error {
	docker := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(docker.Close)
	t.Setenv("DOCKER_HOST", "tcp://"+docker.Listener.Addr().String())
	t.Setenv("DOCKER_CERT_PATH", "")
	cmd := d.command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(strings.Fields(args))
	return cmd.ExecuteContext(t.Context())
}

func TestFlagsAndVariablesBecomeConfigs(t *testing.T) {
	dir := t.TempDir()
	behind := func(config *nodeagent.IngressConfig, proxies ...string) *nodeagent.IngressConfig {
		config.ProxyProtocol = true
		for _, proxy := range proxies {
			config.TrustedProxies = append(config.TrustedProxies, netip.MustParsePrefix(proxy))
		}
		return config
	}
	ingress := func(http, https string, stops bool) *nodeagent.IngressConfig {
		return &nodeagent.IngressConfig{
			HTTP: netip.MustParseAddrPort(http), HTTPS: netip.MustParseAddrPort(https),
			Command: []string{must(os.Executable()), "ingress"}, StopWithAgent: stops,
		}
	}
	beside := filepath.Join(dir, "agent")
	for _, test := range []struct {
		args       string
		env        map[string]string
		controller controller.Config
		agent      nodeagent.Config
		warns      bool
	}{{
		args:       "dev --listen localhost:7445",
		controller: controller.Config{DataDir: dir, Listen: "127.0.0.1:7445", EtcdListen: "127.0.0.1:0", Alone: true, LocalCertificates: true},
		agent:      nodeagent.Config{DataDir: beside, Name: "dev", Controllers: []string{"127.0.0.1:7445"}, Ingress: ingress("127.0.0.1:7080", "127.0.0.1:7444", true)},
	}, {
		args: "controller --agent --ingress --listen [::]:7443 --acme-directory https://acme.invalid/dir --acme-email ops@example.com --acme-ca ca --acme-profile shortlived",
		controller: controller.Config{
			DataDir: dir, Listen: "[::]:7443", EtcdListen: "127.0.0.1:2379", NodeGrace: 6 * time.Second,
			ACMEDirectory: "https://acme.invalid/dir", ACMEEmail: "ops@example.com", ACMECA: "ca", ACMEProfile: "shortlived",
		},
		agent: nodeagent.Config{DataDir: beside, JoinOnce: true, Controllers: []string{"127.0.0.1:7443"}, Ingress: ingress("0.0.0.0:80", "0.0.0.0:443", false)},
	}, {
		args:  "agent --http-listen :8080",
		env:   map[string]string{"TUG_INGRESS": "true", "TUG_HTTPS_LISTEN": "[fd00::2]:8443"},
		agent: nodeagent.Config{DataDir: dir, Ingress: ingress("0.0.0.0:8080", "[fd00::2]:8443", false)},
	}, {
		args: "agent --ingress --proxy-protocol",
		env:  map[string]string{"TUG_TRUSTED_PROXY": "fd00::1, ::ffff:10.0.0.9,10.0.0.9/32 10.1.2.3/16,"},
		agent: nodeagent.Config{DataDir: dir, Ingress: behind(ingress("0.0.0.0:80", "0.0.0.0:443", false),
			"10.0.0.9/32", "10.1.0.0/16", "fd00::1/128")},
	}, {
		args: "controller --overlay-encryption always",
		env:  map[string]string{"TUG_OVERLAY_PUBLIC": "true"},
		controller: controller.Config{
			DataDir: dir, Listen: "127.0.0.1:7443", EtcdListen: "127.0.0.1:2379", NodeGrace: 6 * time.Second, EncryptAlways: true,
		},
	}, {
		args: "controller --peer-port 7000 --peer-advertise nat:7001",
		controller: controller.Config{
			DataDir: dir, Listen: "127.0.0.1:7443", EtcdListen: "127.0.0.1:2379", NodeGrace: 6 * time.Second, PeerPort: 7000, PeerAdvertise: "nat:7001",
		},
	}, {
		args:       "controller --agent --listen 192.0.2.1:7443 --name one",
		controller: controller.Config{DataDir: dir, Listen: "192.0.2.1:7443", EtcdListen: "127.0.0.1:2379", NodeGrace: 6 * time.Second},
		agent:      nodeagent.Config{DataDir: beside, Name: "one", JoinOnce: true, Controllers: []string{"192.0.2.1:7443"}},
		warns:      true,
	}, {
		args: "controller --listen 192.0.2.1:1 --advertise a:1 --advertise b:2 --etcd-ca ca --etcd-cert cert --etcd-key key",
		env: map[string]string{
			"TUG_LISTEN": "ignored", "TUG_ADVERTISE": "ignored", "TUG_AGENT": "true", "TUG_ADDRESS": "192.0.2.1",
			"TUG_ETCD_ENDPOINTS": "https://a,https://b", "TUG_SUBNET_POOL": "10.8.0.0/16",
		},
		controller: controller.Config{
			DataDir: dir, Listen: "192.0.2.1:1", Advertise: []string{"a:1", "b:2"}, EtcdListen: "127.0.0.1:2379", NodeGrace: 6 * time.Second,
			EtcdEndpoints: []string{"https://a", "https://b"}, EtcdCA: "ca", EtcdCert: "cert", EtcdKey: "key",
			SubnetPools: []netip.Prefix{netip.MustParsePrefix("10.8.0.0/16")},
		},
		agent: nodeagent.Config{DataDir: beside, Address: netip.MustParseAddr("192.0.2.1"), JoinOnce: true, Controllers: []string{"192.0.2.1:1"}},
	}, {
		args:       "controller --agent",
		env:        map[string]string{"TUG_AGENT_JOIN": must(pki.EncodeToken(&tugv1.JoinToken{Addresses: []string{"a:1"}, CaHash: make([]byte, 32), Secret: make([]byte, pki.SecretSize)}))},
		controller: controller.Config{DataDir: dir, Listen: "127.0.0.1:7443", EtcdListen: "127.0.0.1:2379", NodeGrace: 6 * time.Second},
		agent:      nodeagent.Config{DataDir: beside, Controllers: []string{"127.0.0.1:7443"}},
	}, {
		args:  "agent --address fd00::2",
		env:   map[string]string{"TUG_LABEL": "ssd,zone=a", "TUG_INGRESS": "false", "TUG_JOIN": ""},
		agent: nodeagent.Config{DataDir: dir, Address: netip.MustParseAddr("fd00::2"), Labels: []string{"ssd", "zone=a"}},
	}} {
		t.Run(test.args, func(t *testing.T) {
			t.Setenv("TUG_DATA_DIR", dir)
			for name, value := range test.env {
				t.Setenv(name, value)
			}
			var (
				log           strings.Builder
				gotController controller.Config
				gotAgent      nodeagent.Config
			)
			err := execute(t, &daemon{
				log:           slog.New(slog.NewTextHandler(&log, nil)),
				runController: func(_ context.Context, c controller.Config) error { gotController = c; return nil },
				runAgent:      func(_ context.Context, c nodeagent.Config) error { gotAgent = c; return nil },
			}, test.args)
			if err != nil {
				t.Fatal(err)
			}
			if test.controller.DataDir != "" && test.controller.IngressDomain == "" {
				test.controller.IngressDomain = "localhost"
			}
			if test.agent.DataDir != "" && test.agent.Name != "dev" {
				test.agent.WireGuardCommand = []string{must(os.Executable()), "wireguard"}
			}
			options := cmp.Options{
				cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}),
				cmpopts.IgnoreFields(controller.Config{}, "Logger", "Ready"),
				cmpopts.IgnoreFields(nodeagent.Config{}, "Logger", "Token"),
			}
			if diff := cmp.Diff(test.controller, gotController, options) + cmp.Diff(test.agent, gotAgent, options); diff != "" {
				t.Error(diff)
			}
			if strings.Contains(log.String(), "bind to loopback") != test.warns {
				t.Errorf("want a warning: %t; the log has %q", test.warns, log.String())
			}
		})
	}
}

type tokenServer struct {
	tugv1.UnimplementedOperatorServiceServer
}

func (tokenServer) CreateNodeToken(_ context.Context, request *tugv1.CreateNodeTokenRequest) (*tugv1.CreateNodeTokenResponse, error) {
	return &tugv1.CreateNodeTokenResponse{Token: "for " + request.GetTtl().AsDuration().String()}, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// serveTokens returns the path of a credential for a server of tokens.
func serveTokens(t *testing.T) string {
	ca := must(pki.NewCA("test"))
	config := must(must(ca.Issue(pki.Identity{Cluster: "test", Role: pki.RoleController, Name: "controller"})).ServerTLS())
	server := grpc.NewServer(link.ServerOptions(config)...)
	tugv1.RegisterOperatorServiceServer(server, tokenServer{})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	admin := must(ca.Issue(pki.Identity{Cluster: "test", Role: pki.RoleAdmin, Name: "admin"}))
	admin.Addresses = []string{listener.Addr().String()}
	path := filepath.Join(t.TempDir(), "admin.yaml")
	if err := admin.Save(path); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBuiltInAgentStartsAtOnceAndGetsATokenWhenReady(t *testing.T) {
	admin, agentStarted, errAgent := serveTokens(t), make(chan struct{}), errors.New("the agent failed")
	err := execute(t, &daemon{
		log: slog.New(slog.DiscardHandler),
		runController: func(ctx context.Context, config controller.Config) error {
			<-agentStarted
			config.Ready(admin)
			<-ctx.Done()
			return nil
		},
		runAgent: func(ctx context.Context, config nodeagent.Config) error {
			close(agentStarted)
			if token, err := config.Token(ctx); err != nil || token != "for 2m0s" {
				t.Errorf("got the token %q, %v", token, err)
			}
			return errAgent
		},
	}, "dev --data-dir "+t.TempDir())
	if !errors.Is(err, errAgent) {
		t.Errorf("got %v, want the agent's error", err)
	}
}

func TestControllerFailureEndsAnAgentThatAwaitsItsToken(t *testing.T) {
	errController := errors.New("the port is taken")
	err := execute(t, &daemon{
		log:           slog.New(slog.DiscardHandler),
		runController: func(context.Context, controller.Config) error { return errController },
		runAgent: func(ctx context.Context, config nodeagent.Config) error {
			_, err := config.Token(ctx)
			return err
		},
	}, "dev --data-dir "+t.TempDir())
	if !errors.Is(err, errController) {
		t.Errorf("got %v, want the controller's error", err)
	}
}

func TestControllerAndIngressCannotShareAnAddress(t *testing.T) {
	err := execute(t, &daemon{log: slog.New(slog.DiscardHandler)}, "dev --listen 127.0.0.1:7444 --data-dir "+t.TempDir())
	if err == nil || !strings.Contains(err.Error(), "both take 127.0.0.1:7444") {
		t.Errorf("got %v, want the clash", err)
	}
}

func TestOnePartOutlivesTheOtherWhereTheClusterNeedsIt(t *testing.T) {
	broken, used := errors.New("broken"), t.TempDir()
	if err := os.WriteFile(filepath.Join(used, "controller-id"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		name, join, dir       string
		controller, agent     error
		wantErr, wantSurvivor bool
	}{
		{name: "the controller is removed", controller: controller.ErrRemoved, wantSurvivor: true},
		{name: "the agent of a joined controller fails", join: "token", agent: broken, wantSurvivor: true},
		{name: "the agent of a restarted or restored controller fails", dir: used, agent: broken, wantSurvivor: true},
		{name: "the agent of a founding controller fails", agent: broken, wantErr: true},
		{name: "both end", join: "token", controller: controller.ErrRemoved, agent: broken, wantErr: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			part := func(ctx context.Context, failure error) error {
				if failure == nil {
					<-ctx.Done()
				}
				return failure
			}
			d := &daemon{
				log:           slog.New(slog.DiscardHandler),
				runController: func(ctx context.Context, _ controller.Config) error { return part(ctx, test.controller) },
				runAgent:      func(ctx context.Context, _ nodeagent.Config) error { return part(ctx, test.agent) },
			}
			ended := make(chan error, 1)
			go func() {
				ended <- d.runBoth(ctx, controller.Config{Join: test.join, DataDir: test.dir}, nodeagent.Config{})
			}()
			synctest.Wait()
			survives := len(ended) == 0
			stop()
			if err := <-ended; survives != test.wantSurvivor || (err != nil) != test.wantErr {
				t.Errorf("%s: tugd goes on: %t, and ends with %v", test.name, survives, err)
			}
		})
	}
}
