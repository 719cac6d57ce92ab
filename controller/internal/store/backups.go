package store

import (
	"errors"
	"net/url"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// backupKey tells a dump that covers no data from a volume that has its service's name.
func backupKey(backup *tugv1.Backup) string {
	if backup.Project == "" {
		return stateBackupsPrefix + backup.Id
	}
	kind := "data"
	if backup.Place == nil {
		kind = "dump"
	}
	return dataBackupsPrefix + backup.Project + "/" + backup.Id + "/" + backup.Node + "/" + kind + "/" + url.PathEscape(backup.Name)
}

// PutBackupSettings stores the recovery key and the destination.
func (b *Batch) PutBackupSettings(settings *tugv1.BackupSettings) {
	b.add(b.put(backupSettingsKey, &tugv1.BackupSettingsRecord{SealedSettings: b.seal(backupSettingsKey, settings)}))
}

// PutBackup stores a record of the catalog.
func (b *Batch) PutBackup(backup *tugv1.Backup) {
	key, record := backupKey(backup), &tugv1.CatalogRecord{Backup: proto.CloneOf(backup)}
	if backup.Remarks != nil {
		record.Backup.Remarks, record.SealedRemarks = nil, b.seal(key, backup.Remarks)
	}
	b.add(b.put(key, record))
}

// DeleteBackup forgets a record of the catalog.
func (b *Batch) DeleteBackup(backup *tugv1.Backup) { b.add(clientv3.OpDelete(backupKey(backup))) }

func (t *Term) loadBackupSettings(snapshot *Snapshot, value []byte) error {
	record := &tugv1.BackupSettingsRecord{}
	if err := protojson.Unmarshal(value, record); err != nil {
		return err
	}
	return t.open(backupSettingsKey, record.SealedSettings, snapshot.BackupSettings)
}

func (t *Term) loadBackup(snapshot *Snapshot, key string, value []byte) error {
	record := &tugv1.CatalogRecord{}
	if err := protojson.Unmarshal(value, record); err != nil {
		return err
	}
	backup := record.Backup
	if backup == nil {
		return errors.New("it describes no backup")
	}
	snapshot.Backups[backup.Project] = append(snapshot.Backups[backup.Project], backup)
	if record.SealedRemarks == nil {
		return nil
	}
	backup.Remarks = &tugv1.BackupRemarks{}
	return t.open(key, record.SealedRemarks, backup.Remarks)
}
