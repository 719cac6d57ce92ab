package reposerver

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/nodestore"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/restic"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a server on a disk of 10 GB, which grants nodes the project "shop".
type rig struct {
	t                *testing.T
	dir              string
	free             atomic.Uint64
	store            *tugv1.DataPeer
	node, controller datalink.Credentials
}

func newRig(t *testing.T) *rig {
	t.Helper()
	ca, err := pki.NewCA("c")
	must(t, err)
	issue := func(role pki.Role) datalink.Credentials {
		credential, err := ca.Issue(pki.Identity{Cluster: "c", Role: role, Name: "n"})
		must(t, err)
		return func() *pki.Credential { return credential }
	}
	r := &rig{t: t, dir: filepath.Join(t.TempDir(), "backups"), node: issue(pki.RoleNode), controller: issue(pki.RoleController)}
	r.free.Store(5e9)
	handler := New(r.dir, func(_ context.Context, _ datalink.Caller, project string) error {
		if project != "shop" {
			return errors.New("it has no backup of that project under way")
		}
		return nil
	})
	handler.folder.measure = func(string) *tugv1.Disk { return &tugv1.Disk{Size: 10e9, Free: r.free.Load()} }
	own := issue(pki.RoleNode)
	pair, err := tls.X509KeyPair([]byte(own().Certificate), []byte(own().Key))
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := datalink.NewServer(own, handler, slog.New(slog.DiscardHandler))
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { server.Close() })
	r.store = &tugv1.DataPeer{
		Node: "store", Address: listener.Addr().String(), KeyFingerprint: pki.Fingerprint(pair.Leaf.RawSubjectPublicKeyInfo),
	}
	return r
}

func (r *rig) expect(status int, who datalink.Credentials, method, path, body string) {
	r.t.Helper()
	transport := datalink.NewTransport(who, r.store)
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(r.t.Context(), method, datalink.URL(r.store, nodestore.Prefix+path), strings.NewReader(body))
	must(r.t, err)
	response, err := transport.RoundTrip(request)
	must(r.t, err)
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode != status {
		r.t.Errorf("%s %s gives %d %s, want %d", method, path, response.StatusCode, text, status)
	}
}

func (r *rig) open(who datalink.Credentials, name string) *restic.Repository {
	r.t.Helper()
	repository, release, err := nodestore.Open(who, r.store, name)
	must(r.t, err)
	r.t.Cleanup(release)
	repository.Password = "password"
	return repository
}

func nameOf(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func TestANodeOnlyReadsAndAddsWhereItIsGranted(t *testing.T) {
	t.Parallel()
	r, file := newRig(t), nameOf("rows")
	for _, name := range []string{"shop", "bank", "_cluster"} {
		r.expect(403, r.node, "POST", name+"/?create=true", "")
		r.expect(200, r.controller, "POST", name+"/?create=true", "")
		r.expect(200, r.controller, "POST", name+"/config", "config")
	}
	r.expect(403, r.controller, "POST", "shop/config", "another")
	r.expect(403, r.node, "POST", "shop/keys/"+file, "rows")
	r.expect(403, r.node, "DELETE", "shop/config", "")
	for _, name := range []string{"bank", "_cluster"} {
		r.expect(403, r.node, "GET", name+"/config", "")
		r.expect(403, r.node, "GET", name+"/snapshots/", "")
		r.expect(403, r.node, "POST", name+"/locks/"+file, "rows")
	}
	for _, kind := range []string{"data", "index", "snapshots"} {
		path := "shop/" + kind + "/" + file
		r.expect(400, r.node, "POST", path, "other rows")
		r.expect(404, r.node, "GET", path, "")
		r.expect(200, r.node, "POST", path, "rows")
		r.expect(200, r.node, "POST", path, "rows")
		r.expect(400, r.node, "POST", path, "other rows")
		r.expect(403, r.node, "DELETE", path, "")
		r.expect(200, r.node, "GET", path, "")
		r.expect(200, r.controller, "DELETE", path, "")
		r.expect(404, r.node, "HEAD", path, "")
	}
	r.expect(200, r.node, "POST", "shop/locks/"+file, "rows")
	r.expect(200, r.node, "DELETE", "shop/locks/"+file, "")
	r.expect(400, r.node, "GET", "shop/../bank/config", "")
	r.expect(404, r.controller, "POST", "blog/data/"+file, "rows")
	if left, _ := os.ReadDir(filepath.Join(r.dir, incoming)); len(left) > 0 {
		t.Errorf("refused writes left %v", left)
	}
}

func TestTheDiskIsNeverFilled(t *testing.T) {
	t.Parallel()
	r, file := newRig(t), nameOf("rows")
	r.expect(200, r.controller, "POST", "shop/?create=true", "")
	r.free.Store(1e9 + 3)
	r.expect(507, r.node, "POST", "shop/data/"+file, "rows")
	r.expect(200, r.controller, "POST", "shop/data/"+file, "rows")
	r.free.Store(4e8)
	r.expect(507, r.controller, "POST", "shop/index/"+file, "rows")
	r.expect(200, r.controller, "POST", "shop/locks/"+file, "rows")
}

func TestEveryPathStaysInsideItsRepository(t *testing.T) {
	parts := []string{"", ".", "..", "shop", "_cluster", incoming, "config", "data", "locks", nameOf(""), "a\x00"}
	rapid.Check(t, func(t *rapid.T) {
		path := strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 4).Draw(t, "parts"), "/")
		if at, err := parsePath(nodestore.Prefix + path); err == nil {
			got := (&folder{path: "/store"}).pathOf(at) + "/"
			if !strings.HasPrefix(got, "/store/"+at.repository+"/") || strings.HasPrefix(at.repository, ".") {
				t.Fatalf("%q is at %s", path, got)
			}
		}
	})
}

func TestResticThroughTheRelay(t *testing.T) {
	t.Parallel()
	if problem := restic.Problem(); problem != "" && os.Getenv("TUG_TEST_REQUIRE_DOCKER") != "1" {
		t.Skip("this machine", problem)
	}
	r, ctx := newRig(t), t.Context()
	must(t, nodestore.Ping(ctx, r.node, r.store))
	leader, node := r.open(r.controller, "shop"), r.open(r.node, "shop")
	must(t, leader.Init(ctx))
	summary, err := node.BackupStream(ctx, "dump", strings.NewReader("rows"), restic.BackupOptions{})
	must(t, err)
	for _, repository := range []*restic.Repository{node, {URL: filepath.Join(r.dir, "shop"), Password: node.Password}} {
		var dumped strings.Builder
		if must(t, repository.Dump(ctx, summary.Snapshot, "/dump", &dumped)); dumped.String() != "rows" {
			t.Errorf("dumped %q", &dumped)
		}
	}
	must(t, leader.Forget(ctx, summary.Snapshot))
	must(t, leader.Prune(ctx))
	if packs, _ := filepath.Glob(filepath.Join(r.dir, "shop", "data", "*", "*")); len(packs) > 0 {
		t.Errorf("pruning left %v", packs)
	}

	relay, err := url.Parse(strings.TrimPrefix(node.URL, "rest:"))
	must(t, err)
	response, err := http.Get("http://" + relay.Host + "/config")
	must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusUnauthorized {
		t.Errorf("without its secret the relay answers %s", response.Status)
	}

	r.free.Store(1e8)
	limited, cancel := context.WithCancel(ctx) // restic would keep trying for minutes.
	defer cancel()
	explain := node.Explain
	var cause string
	go func() {
		for tick := time.Tick(10 * time.Millisecond); cause == "" && limited.Err() == nil; <-tick {
			cause = explain()
		}
		cancel()
	}()
	node.Explain = func() string { <-limited.Done(); return cause }
	_, err = node.BackupStream(limited, "dump", strings.NewReader("rows"), restic.BackupOptions{})
	if !strings.Contains(fmt.Sprint(err), "node store, which stores the backups, says: "+r.dir+" has 100MB free") {
		t.Errorf("on a full disk: %v", err)
	}
}
