package controller

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tugctl/tug/controller/internal/etcd"
	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/seal"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/internal/dirlock"
	"github.com/tugctl/tug/internal/pki"
)

const (
	keyFile   = "seal.key"
	adminFile = "admin.yaml"
	// idFile names this controller in the election. It also marks the folder as used.
	idFile = "controller-id"
	// claimFile is there in place of idFile while the controller joins.
	claimFile = "join-claim"
	// These two mark a folder that must not start.
	removedFile    = "removed"
	recoveringFile = "recovering"
	// alertsFile is the copy of its alerts that a cluster's only controller keeps.
	alertsFile = "alerts"

	etcdFolder = "etcd"
)

// dataDir is a controller's data folder, locked.
type dataDir struct {
	dir   string
	close func()
	// admin is held while admin.yaml is brought up to date.
	admin sync.Mutex
}

func openDataDir(dir string) (*dataDir, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	unlock, err := dirlock.Acquire(dir)
	return &dataDir{dir: dir, close: unlock}, err
}

// HasCluster reports whether a data folder has founded or joined a cluster, or has been restored.
func HasCluster(dir string) bool { return (&dataDir{dir: dir}).has(idFile) }

// HasServed reports whether a controller has ever taken calls with this data folder.
func HasServed(dir string) bool { return (&dataDir{dir: dir}).has(adminFile) }

func (f *dataDir) path(name string) string { return filepath.Join(f.dir, name) }

func (f *dataDir) has(name string) bool {
	_, err := os.Stat(f.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// checkUsable refuses a folder with which a controller must not start.
func (f *dataDir) checkUsable(embedded bool) error {
	switch {
	case f.has(removedFile):
		return f.removedError()
	case f.has(recoveringFile):
		return fmt.Errorf("the recovery of %s was cut short; run `tugd recover` again", f.dir)
	case embedded && f.has(idFile) && !etcd.HasRun(f.path(etcdFolder)):
		// Started afresh, it would have the old member's ID without its Raft log and votes.
		return f.emptyError()
	}
	return nil
}

func (f *dataDir) removedError() error {
	return fmt.Errorf("%w; to add this machine again, empty %s, apart from any `agent` folder, "+
		"and pass --join a token from `tugctl controller token`", ErrRemoved, f.dir)
}

func (f *dataDir) emptyError() error {
	return fmt.Errorf("%s belongs to a cluster, but etcd is empty; bring back etcd's data or check --etcd-endpoints, "+
		"or use an empty --data-dir to join again or to start a new cluster", f.dir)
}

// markJoined ends a join.
func (f *dataDir) markJoined(id string) error {
	if err := f.writeValue(idFile, id); err != nil {
		return err
	}
	return os.Remove(f.path(claimFile))
}

// openStore opens or founds the cluster in etcd, and returns this controller's ID too.
func (f *dataDir) openStore(ctx context.Context, client *clientv3.Client) (*store.Store, string, error) {
	exists, err := store.Exists(ctx, client)
	if err != nil {
		return nil, "", err
	}
	id, err := f.readValue(idFile)
	if err != nil {
		return nil, "", err
	}
	claim, err := f.readValue(claimFile)
	if err != nil {
		return nil, "", err
	}
	if id == "" && claim != "" {
		id = membership.IDOf(claim)
	}
	if id != "" && !exists {
		return nil, "", f.emptyError()
	}
	key, err := f.sealingKey(exists)
	if err != nil {
		return nil, "", err
	}
	cluster, err := store.Open(ctx, client, key)
	if errors.Is(err, seal.ErrWrongKey) {
		return nil, "", fmt.Errorf("%s is not the key of the cluster in etcd; copy it from that cluster's controller",
			f.path(keyFile))
	} else if err != nil {
		return nil, "", err
	}
	if id == "" {
		id = strings.ToLower(rand.Text())
		err = f.writeValue(idFile, id)
	}
	return cluster, id, err
}

// sealingKey makes a key only for a cluster that is about to be founded.
func (f *dataDir) sealingKey(clusterExists bool) (*seal.Key, error) {
	text, err := f.readValue(keyFile)
	if err != nil {
		return nil, err
	}
	if text == "" {
		if clusterExists {
			return nil, fmt.Errorf("etcd holds a cluster, but its key %s is missing; "+
				"pass --join a token from `tugctl controller token`, "+
				"or copy the key from another controller", f.path(keyFile))
		}
		secret := make([]byte, seal.KeySize)
		rand.Read(secret)
		text = hex.EncodeToString(secret)
		if err := f.writeValue(keyFile, text); err != nil {
			return nil, err
		}
	}
	secret, err := hex.DecodeString(text)
	if err != nil || len(secret) != seal.KeySize {
		return nil, fmt.Errorf("%s is damaged: it should hold %d hex digits", f.path(keyFile), 2*seal.KeySize)
	}
	return seal.New(secret)
}

// writeAdmin keeps admin.yaml's addresses current, and issues a new credential
// if the file is missing, damaged, another cluster's or due for renewal.
func (f *dataDir) writeAdmin(cluster *store.Store, addresses []string, now time.Time) (string, error) {
	f.admin.Lock()
	defer f.admin.Unlock()
	path := f.path(adminFile)
	admin, err := pki.LoadCredential(path)
	if err != nil || admin.CA != cluster.CA.Certificate || admin.RenewalDue(now) {
		admin, err = cluster.CA.Issue(pki.Identity{Cluster: cluster.ClusterID, Role: pki.RoleAdmin, Name: "admin"})
		if err != nil {
			return "", err
		}
	}
	if slices.Equal(admin.Addresses, addresses) {
		return path, nil
	}
	admin.Addresses = addresses
	return path, admin.Save(path)
}

// writeLocalCA writes the certificate that makes a browser trust .localhost hosts.
func (f *dataDir) writeLocalCA(certificate string) error {
	return renameio.WriteFile(f.path("local-ca.crt"), []byte(certificate), 0o644)
}

// readValue returns the trimmed content of a small file, or "" if there is no such file.
func (f *dataDir) readValue(name string) (string, error) {
	data, err := os.ReadFile(f.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

func (f *dataDir) writeValue(name, value string) error {
	return renameio.WriteFile(f.path(name), []byte(value+"\n"), 0o600)
}
