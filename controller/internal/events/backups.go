package events

import (
	"fmt"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// OfBackups returns an event about the backups of a project or, with "", of the cluster.
func OfBackups(author, project, format string, args ...any) *tugv1.Event {
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_BACKUP, Author: author, Project: project, Message: fmt.Sprintf(format, args...)}
}

// OfStateBackup returns the event of an attempt to back up the cluster's state.
func OfStateBackup(b *tugv1.Backup) *tugv1.Event {
	if b.Snapshot == "" {
		return OfBackups("", "", "the backup %s of the cluster's state failed; `tugctl backup ls` says why", b.Id)
	}
	return OfBackups("", "", "the cluster's state was backed up as %s", b.Id)
}
