package describe

import (
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

// notOfOneInstant marks, wherever it shows, a backup of files that were being written.
const notOfOneInstant = "not of one instant"

// IsFailed reports whether an attempt has left no backup.
func IsFailed(b *tugv1.Backup) bool {
	return b.GetMethod() == tugv1.BackupMethod_BACKUP_METHOD_UNSPECIFIED
}

// BackupResult says in a few words how an attempt to back up ended.
func BackupResult(b *tugv1.Backup) string {
	switch b.GetMethod() {
	case tugv1.BackupMethod_BACKUP_METHOD_UNSPECIFIED:
		return "failed"
	case tugv1.BackupMethod_BACKUP_METHOD_INSTANT:
		return "ok"
	case tugv1.BackupMethod_BACKUP_METHOD_DUMP:
		return "ok (dump)"
	case tugv1.BackupMethod_BACKUP_METHOD_LIVE:
		return notOfOneInstant
	}
	return "unknown to this tugctl"
}

// Verification says when a backup was last verified, and whether it passed. It is empty if it never was.
func Verification(b *tugv1.Backup) string {
	switch {
	case b.GetRemarks().GetVerifyProblem() != "":
		return "failed " + Ago(b.GetVerifiedAt())
	case b.GetRemarks().GetVerifyObstacle() != "":
		return "no result"
	case b.GetVerifiedAt() == nil:
		return ""
	}
	return "passed " + Ago(b.GetVerifiedAt())
}

// KeptName returns what users call a kept copy.
func KeptName(kept *tugv1.KeptCopy) string { return kept.GetName() + "@" + kept.GetSpare().GetId() }

// Kept says where a kept copy is, and how large and how old.
func Kept(kept *tugv1.KeptCopy) string {
	return KeptName(kept) + " on " + kept.GetNode() + keptDetails(kept)
}

// KeptKind is Kept for a table that has the name and the node in other columns.
func KeptKind(kept *tugv1.KeptCopy) string { return "old copy" + keptDetails(kept) }

func keptDetails(kept *tugv1.KeptCopy) (text string) {
	if kept.Size != nil {
		text += ", " + english.Size(kept.GetSize())
	}
	if kept.GetSince() != nil {
		text += ", replaced " + Ago(kept.GetSince())
	}
	if kept.GetDeleting() {
		text += ", being deleted"
	}
	return text
}

// IsMove reports whether a change carries data to another node as it is. Any other change is a restore.
func IsMove(c *tugv1.DataChange) bool { return c.GetBackup() == nil && c.GetKept() == "" }

// DataChange says what a release does to one piece of data, without naming the data.
func DataChange(c *tugv1.DataChange) string {
	if IsMove(c) {
		return fmt.Sprintf("move from %s to %s", c.GetFrom(), c.GetTo())
	}
	source := RestoreSource(c)
	if c.GetFrom() != "" && c.GetFrom() != c.GetTo() {
		return fmt.Sprintf("restore on %s from %s, in place of the data on %s", c.GetTo(), source, c.GetFrom())
	}
	return fmt.Sprintf("restore on %s from %s", c.GetTo(), source)
}

// RestoreSource names the backup or the kept copy that a restore takes.
func RestoreSource(c *tugv1.DataChange) string {
	b := c.GetBackup()
	if b == nil {
		return "the old copy " + c.GetKept()
	}
	details := "taken " + Ago(b.GetTakenAt()) + ", " + english.Size(b.GetSize())
	if b.GetMethod() == tugv1.BackupMethod_BACKUP_METHOD_LIVE {
		details += ", " + notOfOneInstant
	}
	return fmt.Sprintf("backup %s (%s)", b.GetId(), details)
}

// DataChanges names the moves or restores of a release, as in "move db to app2". It is empty if there are none.
func DataChanges(changes []*tugv1.DataChange) string {
	if len(changes) == 0 {
		return ""
	}
	var names, nodes, sources, live []string
	for _, c := range changes {
		names, nodes = append(names, c.GetName()), append(nodes, c.GetTo())
		if b := c.GetBackup(); b != nil {
			sources = append(sources, "backup "+b.GetId())
		} else if c.GetKept() != "" {
			sources = append(sources, "the old copy "+c.GetKept())
		}
		if c.GetBackup().GetMethod() == tugv1.BackupMethod_BACKUP_METHOD_LIVE {
			live = append(live, c.GetName())
		}
	}
	if len(sources) == 0 {
		return "move " + shortSet(names) + " to " + shortSet(nodes)
	}
	text := "restore " + shortSet(names) + " from " + shortSet(sources)
	if len(live) > 0 {
		text += " (" + notOfOneInstant + ": " + shortSet(live) + ")"
	}
	return text
}

func shortSet(names []string) string {
	slices.Sort(names)
	return english.List(slices.Compact(names), ShortList)
}

// Transfer names a copy that is being filled, as in "Copying db from app1 to app2".
func Transfer(t *tugv1.TransferProgress) string {
	names := english.List(t.GetNames(), ShortList)
	if t.GetFrom() == "" {
		return fmt.Sprintf("Restoring %s on %s", names, t.GetTo())
	}
	return fmt.Sprintf("Copying %s from %s to %s", names, t.GetFrom(), t.GetTo())
}
