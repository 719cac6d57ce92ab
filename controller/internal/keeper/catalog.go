package keeper

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/internal/validate"
)

const (
	listLimit = 10 * time.Minute
	ever      = time.Duration(math.MaxInt64)
)

// AwaitCatalog returns once the catalog has all the backups in a project's repository. A restored state lacks the newest.
func (k *Keeper) AwaitCatalog(ctx context.Context, project string) error {
	settings, err := k.leader.Backups.Settings()
	if settings.GetDestination() == nil || k.read.within(idOf(settings, project), ever) {
		return err
	}
	if err := validate.ProjectName(project); err != nil {
		return errdefs.Invalid.Wrap(err)
	}
	r, err := k.open(ctx, settings, project)
	if err == nil {
		defer r.release()
		_, err = k.readMarks(ctx, r)
	}
	if err != nil {
		return k.refusal(fmt.Errorf("cannot find out which backups there are: %w", err))
	}
	return nil
}

// readMarks makes the catalog agree with a repository, and returns all its snapshots.
func (k *Keeper) readMarks(ctx context.Context, r *repository) ([]restic.Snapshot, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, listLimit, fmt.Errorf("the destination has not answered in %v", listLimit))
	defer cancel()
	catalog, project := k.leader.Backups, r.id.project
	for {
		// These fail only once the term is over, and then so does Settings.
		before, _ := catalog.List(project)
		began := time.Now()
		snapshots, err := r.Snapshots(ctx)
		if errors.Is(err, restic.ErrNoRepository) {
			// Perhaps a folder is not mounted, so only what an earlier destination has is dropped.
			began = time.Unix(0, r.id.setAt)
		} else if err != nil {
			return nil, err
		}
		if after, _ := catalog.List(project); !slices.Equal(before, after) {
			continue // The listing may lack a backup that has just been recorded.
		}
		if settings, err := catalog.Settings(); err != nil {
			return nil, err
		} else if idOf(settings, project) != r.id {
			return nil, errors.New("the destination has just been changed; try again")
		}
		var found []*tugv1.Backup
		for _, mark := range restic.MarksIn(snapshots) {
			found = append(found, mark.Backups...)
		}
		if err := catalog.Import(project, found, began); err != nil {
			return nil, err
		}
		k.read.note(r.id)
		return snapshots, nil
	}
}
