// Package controller runs a Tug controller: it keeps the cluster's desired state
// in etcd, decides what runs where, and streams plans to the agents.
package controller

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tugctl/tug/controller/internal/blobs"
	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/etcd"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/leaderproxy"
	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/version"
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

	// Join is a token from `tugctl controller token`. With none, an empty DataDir founds a cluster.
	// A folder that has joined needs it no more.
	Join string
	// PeerPort is where, on Listen's host, the embedded etcd listens for other controllers.
	// It defaults to Listen's port plus one or, if that is 0, to a free one.
	PeerPort uint16
	// PeerAdvertise is where they reach that port, as HOST:PORT. Its host defaults to
	// Listen's or, if that is every interface, to the first advertised one.
	PeerAdvertise string
	// Alone opens no peer port, so that no controller can join.
	Alone bool

	// EtcdEndpoints names an external etcd. With none, etcd is embedded.
	EtcdEndpoints []string
	// EtcdCA, EtcdCert and EtcdKey are PEM files for an external etcd.
	EtcdCA, EtcdCert, EtcdKey string
	// EtcdListen is the embedded etcd's loopback address. It defaults to a free port.
	EtcdListen string

	// SubnetPools are the IPv4 ranges from which networks get their subnets, in order of
	// preference. They default to 10.208.0.0/12 and 172.16.0.0/12.
	SubnetPools []netip.Prefix

	// EncryptAlways encrypts the overlay between all nodes, and not only where one has a public address.
	EncryptAlways bool

	// IngressDomain is the domain under which clients generate hosts. It defaults to localhost.
	IngressDomain string

	// NodeGrace is how long a node may be silent before its replicas without data start elsewhere. It defaults to 6
	// seconds.
	NodeGrace time.Duration

	// ACMEDirectory is where certificates are ordered. It defaults to Let's Encrypt.
	ACMEDirectory string
	// ACMEEmail is the optional contact address of the ACME account.
	ACMEEmail string
	// ACMEProfile is the kind of certificate to order, such as "shortlived". Empty means the directory's default.
	ACMEProfile string
	// ACMECA is a PEM file with which to trust the directory, instead of the system's CAs.
	ACMECA string
	// LocalCertificates takes every certificate from the cluster's local CA, and none from ACME.
	LocalCertificates bool

	// Logger defaults to slog's.
	Logger *slog.Logger
	// Monitor, if set, is called once, when the store is open. It gets the controller's
	// metrics, and a check that says why it cannot take calls, if it cannot.
	Monitor func(metrics prometheus.Collector, ready func() error)
	// Ready, if set, is called once with the path of admin.yaml, when the API first takes calls.
	Ready func(admin string)
}

var defaultPools = []netip.Prefix{netip.MustParsePrefix("10.208.0.0/12"), netip.MustParsePrefix("172.16.0.0/12")}

// ErrRemoved is why Run ends for a controller that is no longer one of its cluster's.
var ErrRemoved = membership.ErrRemoved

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

type controller struct {
	cfg    Config
	acme   certs.Settings
	folder *dataDir
	// record is this controller as others are to know it, and self is its entry in the election.
	record *tugv1.ControllerRecord
	self   *tugv1.LeaderRecord
	peer   *peerPort

	client *clientv3.Client
	// member is nil with an external etcd.
	member *etcd.Member

	store   *store.Store
	members *membership.Members
	blobs   *blobs.Store
	proxy   *leaderproxy.Proxy
	// leading is nil outside its terms.
	leading atomic.Pointer[leader.Leader]
	// announce writes admin.yaml and calls Ready, the first time.
	announce func() error
}

func run(ctx context.Context, cfg Config) (err error) {
	c := &controller{cfg: cfg}
	if c.acme, err = acmeSettings(cfg); err != nil {
		return err
	}
	var token *tugv1.JoinToken
	if cfg.Join != "" {
		if token, err = pki.ParseControllerToken(cfg.Join); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return fmt.Errorf("%w; --listen sets the address", err)
	}
	defer listener.Close()
	listen := listener.Addr().(*net.TCPAddr).AddrPort()
	addresses, err := advertised(cfg.Advertise, listen)
	if err != nil {
		return err
	}
	if c.folder, err = openDataDir(cfg.DataDir); err != nil {
		return err
	}
	defer c.folder.close()
	if err := c.folder.checkUsable(c.embedded()); err != nil {
		return err
	}
	if c.peer, err = reservePeerPort(cfg, listen, addresses[0]); err != nil {
		return err
	}
	defer c.peer.release()
	c.record = &tugv1.ControllerRecord{
		Name: hostName(), Addresses: addresses, PeerAddress: c.peer.address, Version: version.String(), Level: compat.Level,
	}
	c.self = &tugv1.LeaderRecord{Address: direct(cfg, listen, addresses[0])}

	// etcd may end the process as it starts on a full disk.
	c.tellOfFullDisk(ctx)
	defer c.closeEtcd()
	if err = c.open(ctx, token); err == nil {
		err = c.serve(ctx, listener)
	}
	// A learner that has been dropped may join again.
	if errors.Is(err, ErrRemoved) || errors.Is(err, etcd.ErrRemoved) && c.folder.has(idFile) {
		return errors.Join(c.folder.removedError(), c.folder.writeValue(removedFile, time.Now().Format(time.RFC3339)))
	}
	return err
}

// open founds the cluster, joins it, or finds it as it was left.
func (c *controller) open(ctx context.Context, token *tugv1.JoinToken) error {
	join, err := c.resumeJoin(token)
	if err != nil {
		return err
	}
	if join != nil {
		if err := join.begin(ctx); err != nil {
			return fmt.Errorf("cannot join: %w", err)
		}
	}
	if err := c.connectEtcd(ctx); err != nil {
		return err
	}
	if c.store, c.self.Id, err = c.folder.openStore(ctx, c.client); err != nil {
		return err
	}
	if token != nil && !bytes.Equal(token.CaHash, c.store.CA.Hash()) {
		return fmt.Errorf("%s belongs to another cluster than the token's; leave out --join, "+
			"or join with an empty --data-dir", c.folder.dir)
	}
	c.record.Id = c.self.Id
	if c.blobs, err = blobs.Open(c.folder.path("blobs"), c.store.Key); err != nil {
		return err
	}
	if c.members, err = membership.New(ctx, c.store, c.member, c.record); err != nil || join == nil {
		return err
	}
	if err := join.finish(ctx); err != nil {
		return fmt.Errorf("cannot join: %w", err)
	}
	c.cfg.Logger.Info("joined the cluster", "cluster", c.store.ClusterID)
	return c.folder.markJoined(c.self.Id)
}

func (c *controller) embedded() bool { return len(c.cfg.EtcdEndpoints) == 0 }

func (c *controller) connectEtcd(ctx context.Context) (err error) {
	switch {
	case c.client != nil:
	case c.embedded():
		// One of several goes on without a quorum, so that it can tell clients what is wrong.
		if err = c.startEtcd(nil); err == nil && len(c.member.Peers()) <= 1 {
			err = c.member.AwaitReady(ctx)
		}
	default:
		c.client, err = etcd.External(ctx, c.cfg.EtcdEndpoints, c.cfg.EtcdCA, c.cfg.EtcdCert, c.cfg.EtcdKey)
	}
	return err
}

// startEtcd runs the embedded etcd, as a new learner beside the peers in join if there are any.
func (c *controller) startEtcd(join []string) (err error) {
	c.peer.release()
	c.member, err = etcd.Start(etcd.Config{
		Dir: c.folder.path(etcdFolder), Listen: cmp.Or(c.cfg.EtcdListen, anyLoopbackPort),
		PeerListen: c.peer.listen, PeerAddress: c.peer.address, Join: join,
	})
	if err == nil {
		c.client = c.member.Client
	}
	return err
}

func (c *controller) closeEtcd() {
	if c.member != nil {
		c.member.Close()
	} else if c.client != nil {
		_ = c.client.Close()
	}
	c.client, c.member = nil, nil
}
