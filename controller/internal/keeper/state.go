package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/internal/volume"
)

const (
	stateFile  = "tug.backup"
	stateLimit = 2 * time.Hour
)

// BackUpState returns the result of a backup of the cluster's state that begins after the call.
// With no destination it does nothing.
func (k *Keeper) BackUpState(ctx context.Context) error {
	if settings, err := k.leader.Backups.Settings(); settings.GetDestination() == nil {
		return err
	}
	result := make(chan error, 1)
	for requests := k.requests; ; requests = nil {
		select {
		case requests <- result:
		case err := <-result:
			if err != nil {
				return k.refusal(fmt.Errorf("the cluster's state was not backed up: %w", err))
			}
			return nil
		case <-k.term.Done():
			return errdefs.Unavailable.Errorf("the controller is no longer the leader")
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// savedState identifies a state, and where it has been backed up.
type savedState struct {
	repository  repositoryID
	fingerprint string
}

// SaveState is BackUpState, unless the newest backup has the state as it is now.
func (k *Keeper) SaveState(ctx context.Context) error {
	settings, err := k.leader.Backups.Settings()
	if err != nil {
		return err
	}
	// If the state cannot be read, the backup says why.
	if dump, err := k.term.Dump(ctx); err == nil {
		fingerprint, err := store.Fingerprint(dump.Records)
		if saved := k.saved.Load(); err == nil && saved != nil && *saved == (savedState{idOf(settings, ""), fingerprint}) {
			return nil
		}
	}
	return k.BackUpState(ctx)
}

func (k *Keeper) keepState(ctx context.Context, changed <-chan struct{}) {
	var last time.Time
	records, _ := k.leader.Backups.List("") // Once the term is over, ctx ends too.
	if at := slices.IndexFunc(records, func(b *tugv1.Backup) bool { return b.Snapshot != "" }); at >= 0 {
		last = records[at].TakenAt.AsTime()
	}
	pace(ctx, last, changed, k.requests, k.backUpState)
}

// backUpState takes one backup, and records the result.
func (k *Keeper) backUpState(ctx context.Context) error {
	now := time.Now()
	record := &tugv1.Backup{Id: volume.SerialID(uint64(now.UnixMilli())), TakenAt: timestamppb.New(now)}
	limited, cancel := context.WithTimeoutCause(ctx, stateLimit, fmt.Errorf("it took longer than %v", stateLimit))
	defer cancel()
	err := k.writeState(limited, record)
	if ctx.Err() != nil {
		return errdefs.Unavailable.Errorf("the controller is no longer the leader")
	}
	if err != nil {
		k.saved.Store(nil)
		k.log.Error("the cluster's state was not backed up", "error", err)
		record.Snapshot, record.Remarks = "", &tugv1.BackupRemarks{Problem: err.Error()}
	}
	return errors.Join(err, k.leader.Backups.RecordCluster(record))
}

func (k *Keeper) writeState(ctx context.Context, record *tugv1.Backup) error {
	defer k.turns.use("")()
	settings, err := k.leader.Backups.Settings()
	if err != nil {
		return err
	}
	r, err := k.prepare(ctx, settings, "")
	if err != nil {
		return err
	}
	defer r.release()
	state, err := k.source.Read(ctx)
	if err != nil {
		return err
	}
	archive, into := io.Pipe()
	defer archive.Close()
	go func() { into.CloseWithError(state.Write(into)) }()
	summary, err := r.BackupStream(ctx, stateFile, archive, restic.BackupOptions{})
	if err != nil {
		return err
	}
	record.TakenAt, record.Method = timestamppb.New(state.TakenAt()), tugv1.BackupMethod_BACKUP_METHOD_INSTANT
	record.Snapshot, record.Path, record.Size = summary.Snapshot, "/"+stateFile, summary.Bytes
	if notice := state.Notice(); notice != "" {
		record.Remarks = &tugv1.BackupRemarks{Note: notice}
	}
	if err := r.Mark(ctx, []*tugv1.Backup{record}); err != nil {
		return err
	}
	fingerprint, err := state.Fingerprint()
	k.saved.Store(&savedState{idOf(settings, ""), fingerprint})
	return err
}
