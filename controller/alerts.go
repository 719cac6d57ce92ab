package controller

import (
	"context"
	"fmt"

	"github.com/tugctl/tug/controller/internal/alerts"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/notify"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/internal/disk"
)

// A disk with less than this left may be why the controller cannot lead. etcd claims 64 MB at a time.
const (
	fullDiskBytes  = 64 << 20
	fullDiskInodes = 16
)

func (c *controller) newNotifier(ctx context.Context, term *store.Term, l *leader.Leader) (*notify.Notifier, error) {
	look := func() (*alerts.Cluster, error) {
		cluster, err := l.Health.Cluster()
		if err != nil {
			return nil, err
		}
		view := c.members.Now()
		for _, record := range view.Controllers {
			if self := record.Id == c.self.Id; record.JoiningSince == nil {
				cluster.Controllers = append(cluster.Controllers,
					alerts.Controller{ControllerRecord: record, Down: !self && !view.IsCandidate(record.Id)})
			}
		}
		return cluster, nil
	}
	return notify.New(ctx, notify.Config{
		Store: term, Look: look, Log: c.cfg.Logger,
		Generation: term.Generation, IDPrefix: fmt.Sprintf("%.6s-%d-%d", term.ClusterID, term.Generation, term.Epoch().Revision),
		Controller: c.self.Id, Folder: c.cfg.DataDir, Copy: &notify.Copy{Path: c.folder.path(alertsFile), Key: term.Key},
	})
}

// tellOfFullDisk sends the alert that a cluster's only controller cannot send as its leader. It needs no etcd.
func (c *controller) tellOfFullDisk(ctx context.Context) {
	d := disk.Measure(c.cfg.DataDir)
	full := d.Free < fullDiskBytes || d.Inodes > 0 && d.FreeInodes < fullDiskInodes
	if !full || !c.folder.has(alertsFile) {
		return
	}
	key, err := c.folder.sealingKey(true)
	if err == nil {
		err = notify.TellOfFullDisk(ctx, notify.Config{
			Log: c.cfg.Logger, Folder: c.cfg.DataDir, Copy: &notify.Copy{Path: c.folder.path(alertsFile), Key: key},
		})
	}
	if err != nil {
		c.cfg.Logger.Warn("cannot send an alert of the full disk", "cause", err)
	}
}
