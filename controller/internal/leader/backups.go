package leader

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/restore"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// Backups keeps the settings of backups and their catalog, and begins backups on request. As a project's name, "" stands
// for the cluster's own state. Nothing that it returns may be changed.
type Backups struct {
	term     *term
	catalog  *backupCatalog
	projects *projectTable
	queue    *workQueue
	holds    *restore.Holds
	drafts   *drafter
	stepper  *stepper
}

// Settings returns the recovery key and the destination, either of which may be unset.
func (bs *Backups) Settings() (*tugv1.BackupSettings, error) {
	return locked(bs.term, func() (*tugv1.BackupSettings, error) { return bs.catalog.settings, nil })
}

// UpdateSettings lets change alter a copy of the settings, and stores them with the event that it returns, if any.
// change runs with the lock held. The result is the settings that are then in force.
func (bs *Backups) UpdateSettings(change func(*tugv1.BackupSettings) (*tugv1.Event, error)) (*tugv1.BackupSettings, error) {
	return locked(bs.term, func() (*tugv1.BackupSettings, error) {
		before := bs.catalog.settings
		settings := proto.CloneOf(before)
		event, err := change(settings)
		if err != nil {
			return nil, err
		}
		batch := bs.term.newBatch()
		if !proto.Equal(settings, before) {
			if before.RecoveryKey != "" && settings.RecoveryKey != before.RecoveryKey {
				return nil, errdefs.Refused.Errorf("the cluster has a recovery key, which never changes; `tugctl backup key` shows it")
			}
			if settings.Destination != nil && bs.term.etcd.Schema() == 1 {
				return nil, errdefs.Refused.Errorf("some controller runs an older Tug, which cannot take backups; upgrade every controller")
			}
			batch.PutBackupSettings(settings)
			bs.catalog.settings = settings
			bs.catalog.changed.Notify()
			for _, p := range bs.projects.all() {
				bs.queue.add(p)
			}
		}
		if event != nil {
			bs.term.record(batch, event)
		}
		return bs.catalog.settings, bs.term.commit(batch)
	})
}

// NextChange returns a channel that is closed when the settings or the catalog change.
func (bs *Backups) NextChange() (<-chan struct{}, error) {
	return locked(bs.term, func() (<-chan struct{}, error) { return bs.catalog.changed.Next(), nil })
}

// List returns one project's records, the newest first.
func (bs *Backups) List(project string) ([]*tugv1.Backup, error) {
	return locked(bs.term, func() ([]*tugv1.Backup, error) { return bs.catalog.records[project], nil })
}

// All returns every record, in order of project and then the newest first.
func (bs *Backups) All() ([]*tugv1.Backup, error) {
	return locked(bs.term, func() (all []*tugv1.Backup, _ error) {
		for _, project := range slices.Sorted(maps.Keys(bs.catalog.records)) {
			all = append(all, bs.catalog.records[project]...)
		}
		return all, nil
	})
}

// Projects returns the projects that may have a repository, in name order: those with a record, data or a schedule.
func (bs *Backups) Projects() ([]string, error) {
	return locked(bs.term, func() ([]string, error) {
		names := slices.Collect(maps.Keys(bs.catalog.records))
		for p := range bs.projects.records() {
			if len(p.State.Pins) > 0 || p.State.Backups != nil {
				names = append(names, p.State.Name)
			}
		}
		slices.Sort(names)
		return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" }), nil
	})
}

// Import makes a project's records agree with the backups that its repository showed, in a listing that began at a time.
func (bs *Backups) Import(project string, found []*tugv1.Backup, began time.Time) error {
	if project != "" {
		if err := validate.ProjectName(project); err != nil {
			return errdefs.Invalid.Wrap(err)
		}
	}
	return bs.term.locked(func() error {
		listing := backups.Listing{Project: project, Backups: found, Began: began, Ended: time.Now()}
		records := backups.Import(bs.catalog.records[project], listing)
		if project != "" && bs.projects.get(project) == nil {
			records = backups.Orphan(records)
		}
		return bs.store(project, records)
	})
}

// Expired returns the backups that retention removes. No other backup has one of their snapshots.
// No restore or verification can choose them until Drop, which must follow.
func (bs *Backups) Expired(project string) ([]*tugv1.Backup, error) {
	return locked(bs.term, func() (expired []*tugv1.Backup, _ error) {
		if p := bs.projects.get(project); project == "" {
			expired = backups.ExpiredOfCluster(bs.catalog.records[project])
		} else if p != nil && !bs.holds.Held(project) {
			expired = backups.Expired(&p.Project, bs.catalog.records[project])
		}
		if bs.catalog.expiring[project] = expired; len(expired) == 0 {
			delete(bs.catalog.expiring, project)
		}
		return expired, nil
	})
}

// Drop forgets those of the expired backups that have been removed from their repository, which may be none.
func (bs *Backups) Drop(project string, removed []*tugv1.Backup) error {
	return bs.term.locked(func() error {
		delete(bs.catalog.expiring, project)
		return bs.store(project, backups.Without(bs.catalog.records[project], removed))
	})
}

// RecordCluster records an attempt to back up the cluster's state. One that failed has a problem and no snapshot.
func (bs *Backups) RecordCluster(result *tugv1.Backup) error {
	record, err := backups.OfCluster(result, time.Now())
	if err != nil {
		return errdefs.Invalid.Wrap(err)
	}
	return bs.term.locked(func() error {
		return bs.store("", backups.Add(bs.catalog.records[""], record), events.OfStateBackup(record))
	})
}

func (bs *Backups) store(project string, records []*tugv1.Backup, list ...*tugv1.Event) error {
	batch := bs.term.newBatch()
	bs.catalog.replace(batch, project, records)
	if err := bs.term.commit(batch, list...); err != nil {
		return err
	}
	if p := bs.projects.get(project); p != nil {
		p.changed.Notify()
	}
	return nil
}

// Entitled reports whether a node's plan has it read or write a project's repository.
func (bs *Backups) Entitled(node, project string) (bool, error) {
	return locked(bs.term, func() (bool, error) {
		p := bs.projects.get(project)
		return p != nil && !bs.holds.Held(project) && usesRepository(p.plans[node]), nil
	})
}

// Busy reports whether any node's plan has it read or write a project's repository.
func (bs *Backups) Busy(project string) (bool, error) {
	return locked(bs.term, func() (bool, error) {
		p := bs.projects.get(project)
		return p != nil && slices.ContainsFunc(slices.Collect(maps.Values(p.plans)), usesRepository), nil
	})
}

func usesRepository(plan *tugv1.NodePlan) bool {
	restores := func(fill *tugv1.Fill) bool { return len(fill.Backups) > 0 }
	return len(plan.GetData().GetBackups()) > 0 || slices.ContainsFunc(plan.GetData().GetFills(), restores)
}

// Pauses says what backups pause and for how long, with or without a destination. It has a sentence for each project in
// which they pause something, in name order.
func (bs *Backups) Pauses() ([]string, error) {
	return locked(bs.term, func() (sentences []string, _ error) {
		for _, p := range slices.SortedFunc(maps.Values(bs.projects.byName), byName) {
			if sentence := backups.Pauses(&p.Project, bs.catalog.records[p.State.Name]); sentence != "" {
				sentences = append(sentences, "in "+p.State.Name+", "+sentence)
			}
		}
		return sentences, nil
	})
}
