package events

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/backups"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

// mostData is how many pieces of data an event names.
const mostData = 4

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

// OfBackupRequest returns the event of an operator who asked for something of some data, such as "a backup".
func OfBackupRequest(author, project, what string, names []string) *tugv1.Event {
	return OfBackups(author, project, "asked for %s of %s", what, english.List(names, mostData))
}

// OfBackupRun describes how a backup or a verification has ended, with one event for each kind of result.
func OfBackupRun(project string, outcome backups.Outcome) (events []*tugv1.Event) {
	names := map[string][]string{}
	for _, b := range outcome.Records {
		result := resultOf(b, outcome.Verification)
		names[result] = append(names[result], b.Name)
	}
	for _, result := range slices.Sorted(maps.Keys(names)) {
		event := OfBackups("", project, "the backup %s of %s %s", outcome.Records[0].Id, english.List(names[result], mostData), result)
		event.Node = outcome.Node
		events = append(events, event)
	}
	return events
}

func resultOf(b *tugv1.Backup, verification bool) string {
	const see = "; `tugctl backup ls` says why"
	switch {
	case verification && b.Remarks.GetVerifyObstacle() != "":
		return "could not be verified" + see
	case verification && !backups.Good(b):
		return "failed its verification" + see
	case verification:
		return "passed its verification"
	case !backups.Stored(b):
		return "failed" + see
	case b.Method == tugv1.BackupMethod_BACKUP_METHOD_LIVE:
		return "was taken, but is not of one instant" + see
	}
	return "was taken"
}
