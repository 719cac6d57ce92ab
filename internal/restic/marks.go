package restic

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A mark has its records in its tags, so that one listing reads all marks. Its file repeats them for people.
const (
	markTag   = "tug-mark"
	recordTag = "tug-backup="
	markFile  = "tug-mark.json"
)

// Mark is a small snapshot which says that other snapshots are good backups. restic keeps a snapshot even of a dump
// that was cut off, so one that no mark names is no backup.
type Mark struct {
	// Snapshot is the mark's own.
	Snapshot Snapshot
	// Backups have no remarks.
	Backups []*tugv1.Backup
}

// Mark records those of some backups that have a snapshot, without their remarks.
func (r *Repository) Mark(ctx context.Context, backups []*tugv1.Backup) error {
	o := BackupOptions{Tags: []string{markTag}}
	var file bytes.Buffer
	for _, backup := range backups {
		if backup.GetSnapshot() == "" {
			continue
		}
		backup = proto.CloneOf(backup)
		backup.Remarks = nil
		record, err := proto.Marshal(backup)
		if err != nil {
			return fmt.Errorf("marking the backup of %s: %w", backup.GetName(), err)
		}
		o.Host, o.Tags = backup.GetNode(), append(o.Tags, recordTag+base64.RawURLEncoding.EncodeToString(record))
		fmt.Fprintln(&file, protojson.Format(backup))
	}
	if file.Len() == 0 {
		return nil
	}
	_, err := r.BackupStream(ctx, markFile, &file, o)
	return err
}

// Marks returns the repository's marks, the oldest first.
func (r *Repository) Marks(ctx context.Context) ([]Mark, error) {
	snapshots, err := r.Snapshots(ctx)
	return MarksIn(snapshots), err
}

// MarksIn returns the marks among all of a repository's snapshots. It leaves out of each mark the records that cannot
// be read, and those whose snapshot is gone.
func MarksIn(snapshots []Snapshot) []Mark {
	var marks []Mark
	for _, snapshot := range snapshots {
		if !slices.Contains(snapshot.Tags, markTag) {
			continue
		}
		mark := Mark{Snapshot: snapshot}
		for _, tag := range snapshot.Tags {
			backup := recordIn(tag)
			if slices.ContainsFunc(snapshots, func(s Snapshot) bool { return s.Is(backup.GetSnapshot()) }) {
				mark.Backups = append(mark.Backups, backup)
			}
		}
		marks = append(marks, mark)
	}
	return marks
}

// recordIn returns nil for a tag that holds no record.
func recordIn(tag string) *tugv1.Backup {
	encoded, isRecord := strings.CutPrefix(tag, recordTag)
	record, err := base64.RawURLEncoding.DecodeString(encoded)
	backup := &tugv1.Backup{}
	if !isRecord || err != nil || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(record, backup) != nil {
		return nil
	}
	return backup
}
