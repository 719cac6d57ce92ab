package leader

import (
	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// backupCatalog holds the settings of backups, and the record of every backup. What it hands out is never changed.
type backupCatalog struct {
	settings *tugv1.BackupSettings
	// records is by project, the newest first. The cluster's own are under "".
	records map[string][]*tugv1.Backup
	// expiring holds, by project, the backups that are being removed from their repository.
	expiring map[string][]*tugv1.Backup
	// generation is the cluster's.
	generation uint64
	// changed is notified when the settings or the records change.
	changed wait.Broadcast
}

func newBackupCatalog(stored *store.Snapshot, generation uint64) *backupCatalog {
	c := &backupCatalog{
		generation: generation,
		settings:   stored.BackupSettings, records: map[string][]*tugv1.Backup{}, expiring: map[string][]*tugv1.Backup{},
	}
	for project, records := range stored.Backups {
		c.records[project] = backups.Sorted(records)
	}
	return c
}

func (c *backupCatalog) hasDestination() bool { return c.settings.GetDestination() != nil }

func (c *backupCatalog) input(project string) backups.Input {
	return backups.Input{Catalog: c.records[project], Destination: c.settings.GetDestination(), Generation: c.generation}
}

// usable returns a project's records that a restore or a verification may begin to use.
func (c *backupCatalog) usable(project string) []*tugv1.Backup {
	return backups.Without(c.records[project], c.expiring[project])
}

// replace gives a project other records, and adds the difference to a batch. It may be called once for each in a batch.
func (c *backupCatalog) replace(batch *store.Batch, project string, records []*tugv1.Backup) {
	put, deleted := backups.Diff(c.records[project], records)
	if len(put)+len(deleted) == 0 {
		return
	}
	for _, b := range put {
		batch.PutBackup(b)
	}
	for _, b := range deleted {
		batch.DeleteBackup(b)
	}
	if c.records[project] = records; len(records) == 0 {
		delete(c.records, project)
	}
	c.changed.Notify()
}
