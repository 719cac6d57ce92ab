package controller

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/archive"
	"github.com/tugctl/tug/internal/blob"
)

func (c *running) backup(t *testing.T) (data []byte, notices []string) {
	t.Helper()
	stream, err := c.operator.Backup(t.Context(), &tugv1.BackupRequest{})
	must(t, err)
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return data, notices
		}
		must(t, err)
		data, notices = append(data, message.Data...), append(notices, message.Notices...)
	}
}

// rewritten returns a sound archive with other records, and no blobs.
func rewritten(t *testing.T, backup []byte, edit func([]*tugv1.BackupRecord) []*tugv1.BackupRecord) []byte {
	t.Helper()
	r, err := archive.NewReader(bytes.NewReader(backup))
	must(t, err)
	var out bytes.Buffer
	w, err := archive.NewWriter(&out, r.Header, edit(r.Records))
	must(t, err)
	must(t, w.Finish())
	return out.Bytes()
}

func countKeys(t *testing.T, client *clientv3.Client, prefix string) int64 {
	t.Helper()
	response, err := client.Get(t.Context(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	must(t, err)
	return response.Count
}

func TestABackupMakesTheSameCluster(t *testing.T) {
	t.Parallel()
	source, client := externalEtcd(t)
	old := start(t, source)
	node := old.join(t, "app1")
	_, err := connect(t, node, &tugv1.Node{})
	must(t, err)
	shop := newShipment("shop")
	_, err = shop.deploy(t, old)
	must(t, err)
	unused := blob.Set{}
	unused.AddBytes([]byte("no release uses this"))
	must(t, blob.Upload(t.Context(), old.operator, unused, nil))
	// These fill more than a page of a read, and more than a transaction by either limit.
	var padding []clientv3.Op
	for i := range 300 {
		padding = append(padding, clientv3.OpPut(fmt.Sprint("/tug/v1/padding/", i), strings.Repeat("x", 1+i/200*20_000)))
	}
	for ops := range slices.Chunk(padding, 50) {
		_, err := client.Txn(t.Context()).Then(ops...).Commit()
		must(t, err)
	}
	backup, notices := old.backup(t)
	if len(notices) > 0 {
		t.Errorf("the notices are %q", notices)
	}
	eachBlobFile(t, source, os.Remove)
	if _, notices := old.backup(t); len(notices) != 1 || !strings.Contains(notices[0], "the backup lacks") {
		t.Errorf("without its blobs, the notices are %q", notices)
	}
	old.stop()

	external, restoredEtcd := externalEtcd(t)
	_, err = Restore(t.Context(), external, bytes.NewReader(backup))
	must(t, err)
	for prefix, want := range map[string]int64{"padding/": 300, "restore": 1, "tokens/": 0, "leader/": 0, "controllers/": 0} {
		if got := countKeys(t, restoredEtcd, "/tug/v1/"+prefix); got != want {
			t.Errorf("%d keys are under %s, want %d", got, prefix, want)
		}
	}
	stored, err := restoredEtcd.Get(t.Context(), "/tug/v1/cluster")
	must(t, err)
	record := &tugv1.ClusterRecord{}
	must(t, protojson.Unmarshal(stored.Kvs[0].Value, record))
	if record.Generation <= 2 {
		t.Errorf("the generation is %d, which a second restore would reach again", record.Generation)
	}

	embedded := Config{DataDir: filepath.Join(t.TempDir(), "new")}
	_, err = Restore(t.Context(), embedded, bytes.NewReader(backup))
	must(t, err)
	for _, cfg := range []Config{external, embedded} {
		if got := blobFiles(t, cfg); len(got) != 2 {
			t.Errorf("%d blobs were restored, want the 2 in use", len(got))
		}
		restored := start(t, cfg)
		admin := *old.admin
		admin.Addresses = restored.admin.Addresses
		operator := tugv1.NewOperatorServiceClient(dial(t, &admin))
		_, err = operator.GetProject(t.Context(), &tugv1.GetProjectRequest{Project: "shop"})
		must(t, err)
		_, err = operator.ConfirmRestore(t.Context(), &tugv1.ConfirmRestoreRequest{})
		wantCode(t, "a confirmation before the node is heard", err, codes.Unavailable)
		node.Addresses = restored.admin.Addresses
		_, err = connect(t, node, &tugv1.Node{})
		must(t, err)
		_, err = operator.ConfirmRestore(t.Context(), &tugv1.ConfirmRestoreRequest{})
		must(t, err)
		// Nothing is uploaded again, so the files come from the backup.
		_, err = operator.Deploy(t.Context(), &tugv1.DeployRequest{Project: shop.project})
		must(t, err)
		must(t, shop.fetch(t, *node, restored))
	}
}

func TestARefusedRestoreLeavesNothing(t *testing.T) {
	t.Parallel()
	used := Config{DataDir: t.TempDir()}
	old := start(t, used)
	_, err := connect(t, old.join(t, "app1"), &tugv1.Node{})
	must(t, err)
	_, err = newShipment("shop").deploy(t, old)
	must(t, err)
	backup, _ := old.backup(t)
	old.stop()

	refused := func(cfg Config, backup []byte, saying string) {
		t.Helper()
		if _, err := Restore(t.Context(), cfg, bytes.NewReader(backup)); err == nil || !strings.Contains(err.Error(), saying) {
			t.Errorf("a restore gives %v, want %q in it", err, saying)
		}
	}
	refusedAfresh := func(cfg Config, backup []byte, saying string) {
		t.Helper()
		parent := filepath.Join(t.TempDir(), "tug")
		cfg.DataDir = filepath.Join(parent, "controller")
		refused(cfg, backup, saying)
		if _, err := os.Stat(parent); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("after %q, the folder is still there: %v", saying, err)
		}
	}
	adding := func(key, value string) []byte {
		return rewritten(t, backup, func(records []*tugv1.BackupRecord) []*tugv1.BackupRecord {
			return append(records, &tugv1.BackupRecord{Key: key, Value: []byte(value)})
		})
	}
	external, client := externalEtcd(t)
	for saying, bad := range map[string][]byte{
		"not a Tug backup": []byte("services: {}\n"),
		"cut short":        backup[:len(backup)-1000],
		"damaged":          bytes.Replace(backup, []byte("shopshop"), []byte("shipshop"), 1),
		"format 2":         bytes.Replace(backup, []byte("backup 1"), []byte("backup 2"), 1),
		"schema version 99": rewritten(t, backup, func([]*tugv1.BackupRecord) []*tugv1.BackupRecord {
			return []*tugv1.BackupRecord{{Key: "/tug/v1/cluster", Value: []byte(`{"schemaVersion":99}`)}}
		}),
		"does not belong": adding("/elsewhere", "x"),
		"nodes/app2":      adding("/tug/v1/nodes/app2", `{"later":1}`),
		"write to etcd":   adding("/tug/v1/large", strings.Repeat("x", 1900<<10)),
	} {
		refusedAfresh(external, bad, saying)
		if n := countKeys(t, client, "/"); n > 0 {
			t.Fatalf("after %q, etcd holds %d keys", saying, n)
		}
	}
	refusedAfresh(Config{}, backup[:len(backup)-1], "cut short")

	_, err = client.Put(t.Context(), "/tug/v1/nodes/theirs", "{}")
	must(t, err)
	refusedAfresh(external, backup, "already holds keys")
	if n := countKeys(t, client, "/"); n != 1 {
		t.Errorf("etcd holds %d keys, want the 1 that it had", n)
	}
	refused(used, backup, "is not empty")
	_, err = start(t, used).operator.GetProject(t.Context(), &tugv1.GetProjectRequest{Project: "shop"})
	must(t, err)
}

func TestARestoredClusterGrowsAndMovesWithItsBlobs(t *testing.T) {
	t.Parallel()
	old := start(t, fixed(t))
	node := old.join(t, "app1")
	_, err := connect(t, node, &tugv1.Node{})
	must(t, err)
	shop := newShipment("shop")
	_, err = shop.deploy(t, old)
	must(t, err)
	backup, _ := old.backup(t)
	old.stop()

	a, b := fixed(t), fixed(t)
	_, err = Restore(t.Context(), a, bytes.NewReader(backup))
	must(t, err)
	first := start(t, a)
	b.Join = first.controllerToken(t)
	second := start(t, b)
	first.awaitStates(t, "leader standby")
	all := blobFiles(t, a)
	awaitBlobs(t, b, all)

	// The leader does not leave with the only copies.
	incoming := filepath.Join(b.DataDir, "blobs", "incoming")
	must(t, os.RemoveAll(incoming))
	eachBlobFile(t, b, os.Remove)
	wantCode(t, "removing the leader while the standby cannot store", second.remove(t, first), codes.FailedPrecondition)

	// This backup goes through the standby.
	relayed := *second.admin
	relayed.Addresses = []string{b.Listen}
	if again, notices := (&running{operator: tugv1.NewOperatorServiceClient(dial(t, &relayed))}).backup(t); len(again) < len(shop.content) || len(notices) > 0 {
		t.Errorf("a backup has %d bytes, and the notices %q", len(again), notices)
	}

	must(t, os.Mkdir(incoming, 0o700))
	must(t, second.remove(t, first))
	wantRemoved(t, first.ended())
	if got := blobFiles(t, b); len(all) != 2 || !slices.Equal(got, all) {
		t.Errorf("the last controller has %d of %d blobs", len(got), len(all))
	}
}
