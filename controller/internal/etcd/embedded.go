// Package etcd gives the controller a client for its store, whether that runs
// inside the controller or elsewhere, and looks after the one inside.
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/tugctl/tug/internal/pki"
)

const (
	defaultQuota = 2 << 30
	// A project's state can be a megabyte, so far fewer entries are kept than etcd would.
	snapshotEvery  = 1000
	catchUpEntries = 500
	keptFiles      = 3
	// A write is safe once it is in the log. The database follows this often, and etcd's 100 ms wake an idle process for nothing.
	commitEvery = time.Second
)

// ErrRemoved means that the member has stopped because the others have removed it.
var ErrRemoved = errors.New("the embedded etcd is no longer a member of its cluster")

// Config is the settings of an embedded member.
type Config struct {
	// Dir holds its certificates and data.
	Dir string
	// Listen is the loopback address on which operators reach it.
	Listen string
	// PeerListen is where it listens for other members, and PeerAddress is where they
	// reach it. Without them it neither hears from another member nor reaches one.
	PeerListen, PeerAddress string
	// Join holds the other members' peer addresses, for the first start of a learner.
	Join []string
	// Alone drops every other member.
	Alone bool
	// Quota bounds the database, in bytes. It defaults to 2 GiB.
	Quota int64
}

// Member is an etcd server inside this process.
type Member struct {
	// Client needs no network.
	Client *clientv3.Client
	// CA signs every member's certificates.
	CA *pki.CA

	cfg      Config
	etcd     *embed.Etcd
	database database
	peers    *http.Transport
	stopping atomic.Bool
}

// DataDir is the part of a member's folder that etcd itself writes.
func DataDir(dir string) string { return filepath.Join(dir, "data") }

// HasRun reports whether a member has ever started in dir.
func HasRun(dir string) bool { return wal.Exist(filepath.Join(DataDir(dir), "member", "wal")) }

// LastWritten returns when the member in dir last stored anything.
func LastWritten(dir string) (time.Time, error) {
	info, err := os.Stat(filepath.Join(DataDir(dir), "member", "snap", "db"))
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// Start runs a member, and does not wait for a quorum. The caller must Close it.
func Start(cfg Config) (*Member, error) {
	if host, _, err := net.SplitHostPort(cfg.Listen); err != nil || (host != "127.0.0.1" && host != "::1") {
		return nil, fmt.Errorf("--etcd-listen %q: the embedded etcd listens only on 127.0.0.1:PORT or [::1]:PORT",
			cfg.Listen)
	}
	cfg.Quota = cmp.Or(cfg.Quota, defaultQuota)
	ca, err := ensureCA(cfg.Dir)
	if err != nil {
		return nil, err
	}
	if err := renewCertificates(cfg.Dir, ca, time.Now()); err != nil {
		return nil, err
	}
	peerTLS, err := serverTLS(cfg.Dir).ClientConfig()
	if err != nil {
		return nil, err
	}
	m := &Member{cfg: cfg, CA: ca, peers: &http.Transport{TLSClientConfig: peerTLS, DisableKeepAlives: true}}
	logger, err := errorLogger(&m.stopping)
	if err != nil {
		return nil, err
	}
	if m.etcd, err = embed.StartEtcd(cfg.forEtcd(logger)); err != nil {
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "listen" {
			err = fmt.Errorf("%w; --etcd-listen and --peer-port set its ports", err)
		}
		return nil, fmt.Errorf("start the embedded etcd: %w", err)
	}
	client, kv := newClient(m.etcd.Server)
	m.Client, m.database = client, database{client: client, server: m.etcd.Server, kv: kv, quota: cfg.Quota}
	if err := writeEtcdctlEnv(cfg.Dir, m.etcd.Clients[0].Addr()); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (cfg Config) forEtcd(logger *zap.Logger) *embed.Config {
	config := embed.NewConfig()
	config.Dir = DataDir(cfg.Dir)
	config.ListenClientUrls = []url.URL{{Scheme: "https", Host: cfg.Listen}}
	config.AdvertiseClientUrls = config.ListenClientUrls
	config.ClientTLSInfo = serverTLS(cfg.Dir)
	config.EnableGRPCGateway = false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)

	config.ListenPeerUrls = nil
	if cfg.PeerListen != "" {
		config.ListenPeerUrls = []url.URL{{Scheme: "https", Host: cfg.PeerListen}}
		config.AdvertisePeerUrls = []url.URL{{Scheme: "https", Host: cfg.PeerAddress}}
		config.PeerTLSInfo = serverTLS(cfg.Dir)
		// etcd matches members by address. A name only groups the addresses of one.
		members := []string{config.Name + "=" + peerURL(cfg.PeerAddress)}
		for i, address := range cfg.Join {
			members = append(members, fmt.Sprintf("peer%d=%s", i, peerURL(address)))
			config.ClusterState = embed.ClusterStateFlagExisting
		}
		config.InitialCluster = strings.Join(members, ",")
	}
	config.ForceNewCluster = cfg.Alone
	// etcd's own check refuses every change for five seconds after the last. The leader asks the members instead.
	config.StrictReconfigCheck = false

	config.QuotaBackendBytes = cfg.Quota
	config.AutoCompactionMode, config.AutoCompactionRetention = embed.CompactorModePeriodic, "1h"
	config.SnapshotCount, config.SnapshotCatchUpEntries = snapshotEvery, catchUpEntries
	config.MaxWalFiles = keptFiles
	config.BackendBatchInterval = commitEvery
	return config
}

// AwaitReady waits until the member has been part of a quorum.
func (m *Member) AwaitReady(ctx context.Context) error {
	select {
	case <-m.etcd.Server.ReadyNotify():
		return nil
	case <-m.Removed():
		return ErrRemoved
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Removed is closed when the member stops. Unless it is closed, it does so only
// when it learns of its removal: a failure of its disk ends the whole process.
func (m *Member) Removed() <-chan struct{} { return m.etcd.Server.StoppingNotify() }

// Close stops the member.
func (m *Member) Close() {
	m.stopping.Store(true)
	_ = m.Client.Close()
	// Close alone would wait for ever on a member that has not yet had a quorum.
	m.etcd.Server.Stop()
	m.etcd.Close()
}

// errorLogger passes on etcd's errors, except those that it logs during its own shutdown.
func errorLogger(stopping *atomic.Bool) (*zap.Logger, error) {
	stderr, _, err := zap.Open("stderr")
	if err != nil {
		return nil, err
	}
	enabled := zap.LevelEnablerFunc(func(level zapcore.Level) bool { return level >= zap.ErrorLevel && !stopping.Load() })
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(withoutRoutine{zapcore.NewCore(encoder, stderr, enabled)}).Named("etcd"), nil
}

// routine are the errors that etcd logs in the course of a join or a removal that goes well.
var routine = []string{
	"failed to update storage version", "rejecting promote learner",
	"Validation on configuration change failed", "setting up serving from embedded etcd failed",
}

type withoutRoutine struct{ zapcore.Core }

func (c withoutRoutine) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if slices.ContainsFunc(routine, func(start string) bool { return strings.HasPrefix(entry.Message, start) }) {
		return checked
	}
	return c.Core.Check(entry, checked)
}
