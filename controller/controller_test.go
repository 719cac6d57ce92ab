package controller

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/tugctl/tug/controller/internal/etcd"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/test/hosts"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// running is a controller on loopback, with a real etcd.
type running struct {
	admin    *pki.Credential
	operator tugv1.OperatorServiceClient
	stop     func()
}

func start(t *testing.T, cfg Config) *running {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ready, ended := make(chan string, 1), make(chan error, 1)
	cfg.Listen, cfg.Logger = "127.0.0.1:0", slog.New(slog.DiscardHandler)
	cfg.Ready = func(admin string) { ready <- admin }
	go func() { ended <- Run(ctx, cfg) }()
	select {
	case err := <-ended:
		cancel()
		t.Fatalf("the controller ended: %v", err)
		return nil
	case path := <-ready:
		admin, err := pki.LoadCredential(path)
		must(t, err)
		stop := sync.OnceFunc(func() {
			cancel()
			must(t, <-ended)
		})
		t.Cleanup(stop)
		return &running{admin: admin, operator: tugv1.NewOperatorServiceClient(dial(t, admin)), stop: stop}
	}
}

func dial(t *testing.T, credential *pki.Credential) *grpc.ClientConn {
	t.Helper()
	conn, err := link.Dial(credential)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func refusesToStart(t *testing.T, cfg Config, saying string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cfg.Listen, cfg.Ready = "127.0.0.1:0", func(string) { cancel() }
	if err := Run(ctx, cfg); err == nil || !strings.Contains(err.Error(), saying) {
		t.Errorf("Run gives %v, want %q in it", err, saying)
	}
}

func TestAUsedFolderNeverStartsAnEmptyCluster(t *testing.T) {
	t.Parallel()
	cfg := Config{DataDir: t.TempDir()}
	c := start(t, cfg)
	refusesToStart(t, cfg, "another tugd")
	c.stop()
	must(t, os.RemoveAll(filepath.Join(cfg.DataDir, "etcd", "data")))
	refusesToStart(t, cfg, "etcd is empty")
}

func TestControllersShareAnExternalEtcd(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, stopEtcd, err := etcd.Embedded(t.Context(), dir, "127.0.0.1:0")
	must(t, err)
	t.Cleanup(stopEtcd)
	env, err := os.ReadFile(filepath.Join(dir, "etcdctl.env"))
	must(t, err)
	first := Config{
		DataDir: t.TempDir(), EtcdEndpoints: []string{regexp.MustCompile(`https://[^']+`).FindString(string(env))},
		EtcdCA: filepath.Join(dir, "ca.crt"), EtcdCert: filepath.Join(dir, "client.crt"), EtcdKey: filepath.Join(dir, "client.key"),
	}
	second := first
	second.DataDir = t.TempDir()

	leader := start(t, first)
	refusesToStart(t, second, "seal.key is missing")
	must(t, os.Link(filepath.Join(first.DataDir, keyFile), filepath.Join(second.DataDir, keyFile)))
	standby := start(t, second)

	standby.join(t, "app1")
	leader.stop()
	hosts.Eventually(t, time.Minute, "the standby to lead, and know the node", func() error {
		listing, err := standby.operator.ListNodes(t.Context(), &tugv1.ListNodesRequest{})
		if err == nil && len(listing.Nodes) != 1 {
			t.Fatalf("the nodes are %v", listing.Nodes)
		}
		return err
	})
}
