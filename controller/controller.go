// Package controller runs a Tug controller: it keeps the cluster's desired state
// in etcd, decides what runs where, and streams plans to the agents.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tugctl/tug/controller/internal/api"
	"github.com/tugctl/tug/controller/internal/blobs"
	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/door"
	"github.com/tugctl/tug/controller/internal/etcd"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// Config is a controller's settings.
type Config struct {
	// DataDir holds the sealing key, admin.yaml and the embedded etcd.
	DataDir string
	// Listen is the API's address, as HOST:PORT.
	Listen string
	// Advertise is where agents and clients reach the API. It defaults to Listen or, if
	// that is every interface, to the machine's own addresses.
	Advertise []string

	// EtcdEndpoints names an external etcd. With none, etcd is embedded.
	EtcdEndpoints []string
	// EtcdCA, EtcdCert and EtcdKey are PEM files for an external etcd.
	EtcdCA, EtcdCert, EtcdKey string
	// EtcdListen is the embedded etcd's loopback address. It defaults to a free port.
	EtcdListen string

	// SubnetPools are the IPv4 ranges from which networks get their subnets, in order of
	// preference. They default to 10.208.0.0/12 and 172.16.0.0/12.
	SubnetPools []netip.Prefix

	// PublicOverlay lets the overlay, which is not encrypted, run between public addresses.
	PublicOverlay bool

	// NodeGrace is how long a node may be silent before its replicas without data start elsewhere. It defaults to 6 seconds.
	NodeGrace time.Duration

	// ACMEDirectory is where certificates are ordered. It defaults to Let's Encrypt.
	ACMEDirectory string
	// ACMEEmail is the optional contact address of the ACME account.
	ACMEEmail string
	// ACMECA is a PEM file with which to trust the directory, instead of the system's CAs.
	ACMECA string
	// LocalCertificates takes every certificate from the cluster's local CA, and none from ACME.
	LocalCertificates bool

	// Logger defaults to slog's.
	Logger *slog.Logger
	// Ready, if set, is called once with the path of admin.yaml, when the API first takes calls.
	Ready func(admin string)
}

var defaultPools = []netip.Prefix{netip.MustParsePrefix("10.208.0.0/12"), netip.MustParsePrefix("172.16.0.0/12")}

// campaignPause keeps a failing etcd from being asked in a tight loop.
const campaignPause = time.Second

// Run serves until ctx ends, and then returns nil. It leads when it is elected,
// and passes calls on to the leader otherwise.
func Run(ctx context.Context, cfg Config) error {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if len(cfg.SubnetPools) == 0 {
		cfg.SubnetPools = defaultPools
	}
	if err := run(ctx, cfg); ctx.Err() == nil {
		return err
	}
	return nil
}

func run(ctx context.Context, cfg Config) error {
	acme, err := acmeSettings(cfg)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return fmt.Errorf("%w; --listen sets the address", err)
	}
	defer listener.Close()
	addresses, err := advertised(cfg.Advertise, listener.Addr().(*net.TCPAddr).AddrPort())
	if err != nil {
		return err
	}
	folder, err := openFolder(cfg.DataDir)
	if err != nil {
		return err
	}
	defer folder.close()
	client, closeEtcd, err := connectEtcd(ctx, cfg, folder)
	if err != nil {
		return err
	}
	defer closeEtcd()
	cluster, id, err := folder.openStore(ctx, client)
	if err != nil {
		return err
	}

	c := &controller{cfg: cfg, acme: acme, folder: folder, store: cluster, addresses: addresses, self: &tugv1.LeaderRecord{Id: id, Address: addresses[0]}}
	if c.blobs, err = blobs.Open(folder.path("blobs"), cluster.Key); err != nil {
		return err
	}
	c.door = door.New(listener, c.otherLeader)
	c.announce = sync.OnceValue(func() error {
		admin, err := folder.writeAdmin(cluster, addresses)
		if err == nil && cfg.Ready != nil {
			cfg.Ready(admin)
		}
		return err
	})
	return c.serve(ctx)
}

func connectEtcd(ctx context.Context, cfg Config, folder *folder) (*clientv3.Client, func(), error) {
	if len(cfg.EtcdEndpoints) > 0 {
		return etcd.External(ctx, cfg.EtcdEndpoints, cfg.EtcdCA, cfg.EtcdCert, cfg.EtcdKey)
	}
	return etcd.Embedded(ctx, folder.path("etcd"), cmp.Or(cfg.EtcdListen, "127.0.0.1:0"))
}

type controller struct {
	cfg       Config
	acme      certs.Settings
	folder    *folder
	store     *store.Store
	blobs     *blobs.Store
	door      *door.Door
	addresses []string
	self      *tugv1.LeaderRecord
	// announce writes admin.yaml and calls Ready, the first time.
	announce func() error
}

// serve stands for election again and again. A term that fails is simply
// followed by another, which starts from what etcd holds.
func (c *controller) serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var doorOpen sync.WaitGroup
	defer doorOpen.Wait()
	defer cancel()
	doorOpen.Go(func() { c.door.Serve(ctx) })
	defer c.startSweeping(ctx)()

	for ctx.Err() == nil {
		if address, ok := c.otherLeader(ctx); ok {
			c.cfg.Logger.Info("standing by", "leader", address)
			if err := c.announce(); err != nil {
				return err
			}
		}
		err := c.lead(ctx)
		if _, fatal := errors.AsType[fatalError](err); fatal || ctx.Err() != nil {
			return err
		}
		c.cfg.Logger.Warn("not leading; standing for election again", "cause", err)
		select {
		case <-time.After(campaignPause):
		case <-ctx.Done():
		}
	}
	return nil
}

// fatalError is one that another term would meet again.
type fatalError struct{ error }

func (c *controller) lead(ctx context.Context) error {
	stopMirroring := c.startMirroring(ctx)
	term, err := c.store.Campaign(ctx, c.self)
	stopMirroring()
	if err != nil {
		return err
	}
	defer term.Resign()
	l, err := c.takeOver(ctx, term)
	if errors.Is(err, store.ErrUnreadable) {
		return fatalError{err}
	} else if err != nil {
		return err
	}
	server, err := api.NewServer(l, term, c.blobs, c.addresses)
	if err != nil {
		return fatalError{err}
	}
	listener := c.door.Lead()
	go func() { _ = server.Serve(listener) }() // Stop ends it.
	defer server.Stop()
	c.cfg.Logger.Info("leading", "cluster", c.store.ClusterID, "addresses", c.addresses)
	if err := c.announce(); err != nil {
		return fatalError{err}
	}
	return l.Run(ctx)
}

// takeOver builds a term's leader from what etcd holds.
func (c *controller) takeOver(ctx context.Context, term *store.Term) (*leader.Leader, error) {
	snapshot, err := term.Load(ctx)
	if err != nil {
		return nil, err
	}
	certificates, err := certs.New(ctx, term, c.acme, c.cfg.Logger)
	if err != nil {
		return nil, err
	}
	if err := c.folder.writeLocalCA(certificates.LocalCA()); err != nil {
		return nil, err
	}
	cluster := placement.NewCluster(c.cfg.SubnetPools)
	if c.cfg.PublicOverlay {
		cluster.AllowPublicOverlay()
	}
	return leader.New(term, snapshot, certificates, cluster, leader.Settings{NodeGrace: c.cfg.NodeGrace, Log: c.cfg.Logger}), nil
}

func (c *controller) otherLeader(ctx context.Context) (address string, ok bool) {
	record, err := c.store.Leader(ctx)
	return record.GetAddress(), err == nil && record != nil && record.Id != c.self.Id && record.Address != c.self.Address
}
