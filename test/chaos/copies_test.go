package chaos

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
)

// keepsOneWriter is promise 5 for the ledger, with no allowance. It goes by the acknowledged writes and by the
// logs on the disks, and takes from Tug only what it has told the operator.
func keepsOneWriter(w *world, e *episode) error {
	l := w.ledger
	if l == nil || e.unsettled != nil {
		return nil //nolint:nilerr // The ledger may not be there to ask, and the run fails anyway.
	}
	oldNode, oldCopy, oldLines := l.node, l.copy, l.lines
	if err := l.locate(w); err != nil {
		return err
	}
	last, err := l.write(w, l.node, fmt.Sprint("after fault ", e.number))
	if err != nil {
		return err
	}
	entries := append(l.takeEntries(), last)
	l.copy = last.copy
	if l.lines, err = l.read(w); err != nil {
		return err
	}
	w.tally["ledger writes acknowledged and read back"] += len(entries)
	onOld, onNew, err := splitByCopy(entries, oldCopy, l.copy)
	if err = errors.Join(err, startedWhole(l.lines), checkOutcome(w, e, l.copy != oldCopy)); err != nil {
		return err
	}
	if l.copy == oldCopy {
		return errors.Join(holds("the log", l.lines, oldLines, onOld), checkBackup(w, e, entries))
	}

	kept, err := keptLog(oldNode)
	if err != nil {
		return err
	}
	errs := []error{holds("the kept copy", kept, oldLines, onOld), startedWhole(kept)}
	if e.data.operation == move {
		errs = append(errs, holds("the moved log", l.lines, kept, onNew))
	} else {
		errs = append(errs, holds("the restored log", l.lines, nil, onNew), e.data.backup.isStartOf(l.lines))
	}
	return errors.Join(append(errs, deleteKeptCopy(w))...)
}

// splitByCopy checks that writes went only to the copy of before and then only to that of now.
func splitByCopy(entries []entry, before, now copyID) (onOld, onNew []entry, err error) {
	for _, e := range entries {
		switch e.copy {
		case before:
			onOld = append(onOld, e)
		case now:
			onNew = append(onNew, e)
		default:
			return nil, nil, fmt.Errorf("a write went to a copy that was given up: %v", e)
		}
	}
	for _, old := range onOld {
		if i := slices.IndexFunc(onNew, func(e entry) bool { return e.end.Before(old.start) }); i >= 0 {
			return nil, nil, fmt.Errorf("there was a second writer: %v came after %v", old, onNew[i])
		}
	}
	return onOld, onNew, nil
}

// startedWhole checks the verdict of every start but the very first, which found an empty volume.
func startedWhole(lines []string) error {
	if !slices.Contains(lines, "first") {
		return fmt.Errorf("the ledger started without its log: %q", lines[0])
	}
	for _, line := range lines[1:] {
		if strings.HasPrefix(line, "start: ") && line != "start: whole" {
			return fmt.Errorf("the ledger started on a partial copy: %q", line)
		}
	}
	return nil
}

// holds checks that a log begins with some lines, and has some writes.
func holds(what string, lines, beginning []string, entries []entry) error {
	if len(lines) < len(beginning) || !slices.Equal(lines[:len(beginning)], beginning) {
		return fmt.Errorf("%s has %d lines, and does not begin with the %d that came before", what, len(lines), len(beginning))
	}
	for _, e := range entries {
		if !slices.Contains(lines, e.line) {
			return fmt.Errorf("%s lacks %v", what, e)
		}
	}
	return nil
}

// isStartOf checks that a log is the backup's, up to a start of the ledger.
func (b *ledgerBackup) isStartOf(lines []string) error {
	same := 0
	for same < min(len(lines), len(b.lines)) && lines[same] == b.lines[same] {
		same++
	}
	if same < b.atLeast || same == len(lines) || !slices.Contains(lines[same-1:same+1], "start: whole") {
		return fmt.Errorf("the restored log has %d lines of the backup %s, which holds %d to %d, and no start after them",
			same, b.Id, b.atLeast, len(b.lines))
	}
	return nil
}

// checkOutcome compares what has become of the data with what was asked for, and with what tugctl said.
func checkOutcome(w *world, e *episode, replaced bool) error {
	run := e.data
	switch {
	case replaced && (run == nil || run.operation == backUp || w.ledger.node != run.to):
		return fmt.Errorf("the ledger is on a new copy on %s, and no one asked for that", w.ledger.node.Name)
	case run == nil:
		return nil
	case run.missed:
		return fmt.Errorf("%s was never seen to be %s", run.operation, run.name)
	case run.operation == backUp:
		w.tally[fmt.Sprintf("backups under a fault, succeeded: %t", run.command.succeeded)]++
		return nil
	case !replaced && (run.command.succeeded || e.kind.sparesNodes):
		return fmt.Errorf("%s has succeeded or has met no fault of a node, and the ledger is on its old copy", run.operation)
	}
	w.tally[fmt.Sprintf("%ss under a fault, carried out: %t", strings.TrimPrefix(string(run.operation), "a "), replaced)]++
	return nil
}

// checkBackup verifies the backup that an episode has taken, and keeps it for the restores that follow.
func checkBackup(w *world, e *episode, entries []entry) error {
	if e.data == nil || e.data.operation != backUp {
		return nil
	}
	if !e.data.command.succeeded {
		// No lock, pause or half-made snapshot may be in the way of the next backup.
		if err := w.Try(e.data.arguments()...).Err(); err != nil {
			return err
		}
		var err error
		if w.ledger.lines, err = w.ledger.read(w); err != nil {
			return err
		}
	}
	return errors.Join(w.ledger.noteBackup(w, e.asked, entries), w.Try("backup", "verify", "-p", ledgerProject).Err())
}

// keptLog returns the one log among a node's spare copies.
func keptLog(n *cluster.Node) ([]string, error) {
	var found []string
	err := filepath.WalkDir(filepath.Join(n.Dir, "docker", ".tug-copies"), func(path string, _ fs.DirEntry, err error) error {
		if filepath.Base(path) == "ledger.log" {
			found = append(found, path)
		}
		// The agent may be deleting a staged copy.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("want one kept copy on %s, but the spare logs are %q", n.Name, found)
	}
	log, err := os.ReadFile(found[0])
	return linesOf(string(log)), err
}

// deleteKeptCopy checks that the status lists one, and deletes it.
func deleteKeptCopy(w *world) error {
	status := &tugv1.ProjectStatus{}
	awaitKept := func(count int) error {
		return patiently(func() error {
			if err := w.ask(status, "status", "-p", ledgerProject); err != nil || len(status.Kept) == count {
				return err
			}
			return fmt.Errorf("want %d kept copies, but the status has %v", count, status.Kept)
		})
	}
	if err := awaitKept(1); err != nil {
		return err
	}
	kept := status.Kept[0]
	if err := w.Try("volume", "rm", kept.Name+"@"+kept.Spare.Id, "-p", ledgerProject).Err(); err != nil {
		return err
	}
	return awaitKept(0)
}
