package controller

import (
	"context"
	"errors"
	"time"

	"github.com/tugctl/tug/controller/internal/api"
	"github.com/tugctl/tug/controller/internal/blobsync"
	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/keeper"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/statearchive"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/placement"
)

const (
	// campaignRetryDelay keeps a failing etcd from being asked in a tight loop.
	campaignRetryDelay = time.Second
	registerTimeout    = 10 * time.Second
)

// fatalError is an error that another term would meet again.
type fatalError struct{ error }

// campaign stands for election again and again. A term that fails is simply
// followed by another, which starts from what etcd holds.
func (c *controller) campaign(ctx context.Context) error {
	// An old member must not lead even for a moment beside a cluster that has been recovered.
	if err := c.members.CheckPeers(ctx, false); err != nil {
		return err
	}
	var logged string
	for ctx.Err() == nil {
		err := c.lead(ctx)
		if _, fatal := errors.AsType[fatalError](err); fatal || errors.Is(err, store.ErrUnreadable) ||
			errors.Is(err, ErrRemoved) || ctx.Err() != nil {
			return err
		}
		if err.Error() != logged {
			logged = err.Error()
			c.cfg.Logger.Warn("not leading; standing for election again", "cause", err)
		}
		c.tellOfFullDisk(ctx)
		wait.Sleep(ctx, campaignRetryDelay)
	}
	return nil
}

func (c *controller) lead(ctx context.Context) error {
	if err := c.register(ctx); err != nil {
		return err
	}
	stopBlobSync := c.startBlobSync(ctx)
	term, err := c.store.Campaign(ctx, c.self)
	stopBlobSync()
	if err != nil {
		return err
	}
	defer term.Resign()
	l, err := c.takeOver(ctx, term)
	if err != nil {
		return err
	}
	name := c.members.Now().Controller(c.self.Id).GetName()
	event := &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_CONTROLLER, Message: "the controller " + name + " took the lead"}
	if err := l.Events.Record(event); err != nil {
		return err
	}
	standbys := blobsync.NewHub(c.blobs, l.Projects.BlobRefs, term.Standbys)
	state := statearchive.Source{Term: term, Blobs: c.blobs, Standbys: standbys}
	repositories := keeper.New(l, state, c.folder.path("restic"), c.cfg.Logger)
	defer background(ctx, repositories.Run)()
	notifier, err := c.newNotifier(ctx, term, l)
	if err != nil {
		return err
	}
	defer background(ctx, notifier.Run)()
	server, err := api.NewServer(l, term, c.blobs, c.members, standbys, repositories, notifier)
	if err != nil {
		return fatalError{err}
	}
	listener := c.proxy.Lead()
	go func() { _ = server.Serve(listener) }() // Stop ends it.
	defer server.Stop()
	c.leading.Store(l)
	defer c.leading.Store(nil)
	defer background(ctx, func(ctx context.Context) { c.awaitUpgrades(ctx, term) })()
	c.cfg.Logger.Info("leading", "cluster", c.store.ClusterID, "addresses", c.record.Addresses)
	if err := c.announce(); err != nil {
		return fatalError{err}
	}
	return l.Run(ctx)
}

// awaitUpgrades raises the schema once the last controller has been upgraded.
func (c *controller) awaitUpgrades(ctx context.Context, term *store.Term) {
	if term.Schema() == store.SchemaVersion() {
		return
	}
	for current, err := range term.WatchMembership(ctx) {
		// After a failure the next read, within a second, tries again.
		if err == nil && len(current.Outdated()) == 0 && term.RaiseSchema(ctx) == nil &&
			term.Schema() == store.SchemaVersion() {
			c.cfg.Logger.Info("every controller is upgraded", "schema", term.Schema())
			return
		}
	}
}

func (c *controller) register(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	return c.members.Register(ctx)
}

// takeOver builds a term's leader from what etcd holds.
func (c *controller) takeOver(ctx context.Context, term *store.Term) (*leader.Leader, error) {
	if err := c.members.Prune(ctx, term); err != nil {
		return nil, err
	}
	if err := term.RaiseSchema(ctx); err != nil {
		return nil, err
	}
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
	return leader.New(term, snapshot, certificates, cluster, leader.Settings{
		IngressDomain: c.cfg.IngressDomain, NodeGrace: c.cfg.NodeGrace, Log: c.cfg.Logger, EncryptAlways: c.cfg.EncryptAlways,
	}), nil
}
