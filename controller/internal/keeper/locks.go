package keeper

import (
	"context"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// handover is longer than the restic of a leader that has lost its lease goes on.
const handover = 10 * time.Second

// exclusively runs work that takes restic's exclusive lock. The settings say so until the work has succeeded, since
// restic would take half an hour to see that another host's lock is stale.
func (k *Keeper) exclusively(ctx context.Context, r *repository, work func(context.Context) error) error {
	settings, err := k.leader.Backups.Settings()
	if err != nil {
		return err
	}
	if left := settings.GetLock(); left != nil {
		// The settings have room for one lock. If this one stays, it is stale after that half hour.
		if locked, err := k.open(ctx, settings, left.Project); err == nil {
			_ = k.breakLock(ctx, locked)
			locked.release()
		}
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	lock := &tugv1.RepositoryLock{Project: r.id.project, Host: host}
	if _, err := k.leader.Backups.UpdateSettings(func(s *tugv1.BackupSettings) (*tugv1.Event, error) {
		s.Lock = lock
		return nil, nil
	}); err != nil {
		return err
	}
	if err := work(ctx); err != nil {
		return err
	}
	return k.forgetLock(lock)
}

// breakLock removes the lock that a controller may have left in a repository. No removal from it may be running.
func (k *Keeper) breakLock(ctx context.Context, r *repository) error {
	settings, err := k.leader.Backups.Settings()
	lock := settings.GetLock()
	if err != nil || lock == nil || lock.Project != r.id.project {
		return err
	}
	if !wait.Sleep(ctx, time.Until(k.began.Add(handover))) {
		return context.Cause(ctx)
	}
	if err := r.BreakLock(ctx, lock.Host); err != nil {
		return err
	}
	return k.forgetLock(lock)
}

func (k *Keeper) forgetLock(lock *tugv1.RepositoryLock) error {
	_, err := k.leader.Backups.UpdateSettings(func(s *tugv1.BackupSettings) (*tugv1.Event, error) {
		if proto.Equal(s.Lock, lock) {
			s.Lock = nil
		}
		return nil, nil
	})
	return err
}
