package controller

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tugctl/tug/controller/internal/leaderproxy"
	"github.com/tugctl/tug/controller/internal/membership"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/metrics"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/wait"
)

const (
	checkPeersInterval = 3 * time.Second
	// checkAdminInterval is how often admin.yaml is looked at, to see whether its renewal is due.
	checkAdminInterval = time.Hour
)

// serve does a controller's work, leading or not, until ctx ends or it must stop.
func (c *controller) serve(ctx context.Context, listener net.Listener) error {
	identity, err := c.store.CA.ServerTLS(pki.Identity{
		Cluster: c.store.ClusterID, Role: pki.RoleController, Name: "controller",
	})
	if err != nil {
		return err
	}
	c.proxy = leaderproxy.New(listener, func(ctx context.Context, conn net.Conn) {
		link.TellVacancy(ctx, conn, identity, &tugv1.Vacancy{Obstacle: c.members.Now().Obstacle})
	})
	c.announce = sync.OnceValue(func() error {
		admin, err := c.folder.writeAdmin(c.store, c.members.Now().Addresses, time.Now())
		if err == nil && c.cfg.Ready != nil {
			c.cfg.Ready(admin)
		}
		return err
	})

	if c.cfg.Monitor != nil {
		c.cfg.Monitor(metrics.Collector(c.measure), c.ready)
	}

	group, ctx := errgroup.WithContext(ctx)
	defer c.startBlobGC(ctx)()
	defer background(ctx, c.proxy.Serve)()
	defer background(ctx, c.members.SpeedUpFailover)()
	defer background(ctx, c.members.ReportPrograms)()
	group.Go(func() error { return c.campaign(ctx) })
	group.Go(func() error { return c.follow(ctx) })
	group.Go(func() error {
		for wait.Sleep(ctx, checkPeersInterval) {
			if err := c.members.CheckPeers(ctx, true); err != nil {
				return err
			}
		}
		return nil
	})
	if c.member != nil {
		defer background(ctx, func(ctx context.Context) { c.member.Maintain(ctx, c.cfg.Logger) })()
		group.Go(func() error {
			select {
			case <-c.member.Removed():
				return ErrRemoved
			case <-ctx.Done():
				return nil
			}
		})
	}
	return group.Wait()
}

// follow keeps the proxy, the log and admin.yaml in step with the membership.
func (c *controller) follow(ctx context.Context) error {
	last := c.members.Now()
	checked := time.Now()
	return c.members.Watch(ctx, func(view *membership.View) error {
		defer func() { last = view }()
		c.proxy.RelayTo(view.OtherLeader)
		if view.Obstacle != "" && last.Obstacle == "" {
			c.cfg.Logger.Error("no controller can lead", "cause", view.Obstacle)
		}
		if !slices.Equal(view.Addresses, last.Addresses) || time.Since(checked) > checkAdminInterval {
			checked = time.Now()
			if _, err := c.folder.writeAdmin(c.store, view.Addresses, checked); err != nil {
				c.cfg.Logger.Warn("cannot bring admin.yaml up to date", "cause", err)
			}
		}
		if view.OtherLeader == "" || !view.IsCandidate(c.self.Id) {
			return nil
		}
		if view.OtherLeader != last.OtherLeader || !last.IsCandidate(c.self.Id) {
			c.cfg.Logger.Info("standing by", "leader", view.OtherLeader)
		}
		return c.announce()
	})
}

// otherLeader returns where another controller leads, if one is known to.
func (c *controller) otherLeader(context.Context) (address string, ok bool) {
	address = c.members.Now().OtherLeader
	return address, address != ""
}
