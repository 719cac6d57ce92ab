package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/internal/wait"
)

const (
	// upkeepEvery is how often the repositories are considered when nothing changes, and upkeepRest the least time between.
	upkeepEvery = 20 * time.Second
	upkeepRest  = 2 * time.Second
	upkeepLimit = 6 * time.Hour
	// pruneEvery is the least time between two prunes of a repository.
	pruneEvery = time.Hour
	// unmarkedLasts is how long a snapshot that is no backup stays, for someone who wants to look into it.
	unmarkedLasts = 2 * day
)

// upkeep is what is remembered of one repository.
type upkeep struct {
	// tidied is when the last visit that had the repository to itself ended.
	tidied, pruned time.Time
	// owesPrune says that snapshots have been forgotten since the last prune.
	owesPrune bool
	retries   wait.Backoff
	retryAt   time.Time
}

// keepRepositories reads each repository's marks at the start and daily, and removes what has expired.
func (k *Keeper) keepRepositories(ctx context.Context) {
	known := map[repositoryID]*upkeep{}
	atStart, _ := k.leader.Backups.Settings()
	for {
		// These fail only once the term is over, and then ctx ends too.
		changed, _ := k.leader.Backups.NextChange()
		projects, _ := k.leader.Backups.Projects()
		for _, project := range append(projects, "") {
			settings, err := k.leader.Backups.Settings()
			if err != nil || ctx.Err() != nil {
				return
			}
			id := idOf(settings, project)
			if known[id] == nil {
				interrupted := atStart.GetLock() != nil && atStart.Lock.Project == project
				known[id] = &upkeep{owesPrune: interrupted, retries: wait.Backoff{First: upkeepEvery, Max: longestRetry}}
			}
			if u := known[id]; time.Now().After(u.retryAt) {
				k.noteVisit(ctx, project, u, k.visit(ctx, settings, project, u))
			}
		}
		wait.Sleep(ctx, upkeepRest)
		select {
		case <-changed:
		case <-time.After(upkeepEvery):
		case <-ctx.Done():
			return
		}
	}
}

func (k *Keeper) noteVisit(ctx context.Context, project string, u *upkeep, err error) {
	if err == nil {
		u.retries.Reset()
	} else if !errors.Is(err, errGaveWay) && ctx.Err() == nil {
		u.retryAt = time.Now().Add(u.retries.Next())
		k.log.Warn("cannot read or tidy a repository of backups", "repository", destination.RepositoryName(project), "error", err)
	}
}

// visit does what is due in one repository.
func (k *Keeper) visit(ctx context.Context, settings *tugv1.BackupSettings, project string, u *upkeep) error {
	err := k.turns.remove(ctx, project, func(ctx context.Context) error {
		if busy, err := k.leader.Backups.Busy(project); err != nil {
			return err
		} else if busy {
			return errGaveWay
		}
		if due, err := k.isDue(project, u); err != nil || !due {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(ctx, upkeepLimit, fmt.Errorf("it took longer than %v", upkeepLimit))
		defer cancel()
		return k.tidy(ctx, settings, project, u)
	})
	if errors.Is(err, errGaveWay) && project != "" {
		return k.AwaitCatalog(ctx, project) // Reading needs no turn.
	}
	return err
}

func (k *Keeper) isDue(project string, u *upkeep) (bool, error) {
	if time.Since(u.tidied) >= day || u.owesPrune && time.Since(u.pruned) >= pruneEvery {
		return true, nil
	}
	if project == "" {
		return false, nil // The state is backed up so often that some backup has always just expired.
	}
	expired, err := k.leader.Backups.Expired(project)
	if err != nil || len(expired) == 0 {
		return false, err
	}
	return true, k.leader.Backups.Drop(project, nil)
}

func (k *Keeper) tidy(ctx context.Context, settings *tugv1.BackupSettings, project string, u *upkeep) error {
	r, err := k.open(ctx, settings, project)
	if err != nil {
		return err
	}
	defer r.release()
	snapshots, err := k.readMarks(ctx, r)
	if err != nil {
		return err
	}
	if err := k.forget(ctx, r, snapshots, u); err != nil {
		return err
	}
	if len(snapshots) == 0 {
		u.owesPrune = false // There may be no repository.
	}
	if u.owesPrune && time.Since(u.pruned) >= pruneEvery {
		if err := k.exclusively(ctx, r, r.Prune); err != nil {
			return err
		}
		u.owesPrune, u.pruned = false, time.Now()
	}
	u.tidied = time.Now()
	return nil
}

func (k *Keeper) forget(ctx context.Context, r *repository, snapshots []restic.Snapshot, u *upkeep) error {
	catalog, project := k.leader.Backups, r.id.project
	records, err := catalog.List(project)
	if err != nil {
		return err
	}
	expired, err := catalog.Expired(project)
	if err != nil {
		return err
	}
	if ids := needless(snapshots, records, expired, time.Now()); len(ids) > 0 {
		u.owesPrune = true
		if err := k.exclusively(ctx, r, func(ctx context.Context) error { return r.Forget(ctx, ids...) }); err != nil {
			// Some may be gone, so the marks are read again before a restore chooses among them.
			k.read.forget(r.id)
			u.tidied = time.Time{}
			return errors.Join(err, catalog.Drop(project, nil))
		}
	}
	return catalog.Drop(project, expired)
}

// needless returns the IDs of the expired backups' snapshots, of the marks that then name nothing, and of Tug's own old
// snapshots that neither a mark nor the catalog names.
func needless(snapshots []restic.Snapshot, records, expired []*tugv1.Backup, now time.Time) (ids []string) {
	named := func(s restic.Snapshot, backups []*tugv1.Backup) bool {
		return slices.ContainsFunc(backups, func(b *tugv1.Backup) bool { return s.Is(b.Snapshot) })
	}
	stays := func(b *tugv1.Backup) bool {
		return !slices.ContainsFunc(expired, func(e *tugv1.Backup) bool { return e.Snapshot == b.Snapshot })
	}
	isMark, known := map[string]bool{}, slices.Clone(records)
	for _, mark := range restic.MarksIn(snapshots) {
		isMark[mark.Snapshot.ID], known = true, append(known, mark.Backups...)
		// A listing can catch a new mark and miss its snapshots.
		settled := len(mark.Backups) > 0 || now.Sub(mark.Snapshot.Time) >= unmarkedLasts
		if settled && !slices.ContainsFunc(mark.Backups, stays) {
			ids = append(ids, mark.Snapshot.ID)
		}
	}
	for _, s := range snapshots {
		abandoned := s.ByTug() && !named(s, known) && now.Sub(s.Time) >= unmarkedLasts
		if !isMark[s.ID] && (abandoned || named(s, expired)) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}
