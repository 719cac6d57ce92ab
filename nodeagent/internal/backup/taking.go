package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// markTimeout is apart from the order's, so that one item's timeout does not lose the backups that were taken before it.
const markTimeout = 2 * time.Minute

var errEmptyDump = errors.New("its command has written nothing; it must write the backup to its standard output")

// taking is an order to take backups, while it runs.
type taking struct {
	*job
	order *tugv1.BackupOrder
	doing func(string)
	// backups has a record for each item, in their order, and then one for each dump that covers none.
	backups []*tugv1.Backup
	// ofDump has the records that each dump stands for.
	ofDump map[*tugv1.Dump][]*tugv1.Backup
	// deleting counts the copies that are being deleted.
	deleting sync.WaitGroup
}

func newTaking(j *job, order *tugv1.BackupOrder, doing func(string)) *taking {
	t := &taking{job: j, order: order, doing: doing, ofDump: map[*tugv1.Dump][]*tugv1.Backup{}}
	add := func(name string, place *tugv1.DataPlace) *tugv1.Backup {
		b := &tugv1.Backup{
			Project: j.project, Id: order.GetId(), Name: name, Node: j.Node, Place: place, TakenAt: timestamppb.Now(),
		}
		t.backups = append(t.backups, b)
		return b
	}
	for _, item := range order.GetItems() {
		b := add(item.GetName(), item.GetPlace())
		covers := func(d *tugv1.Dump) bool { return slices.Contains(d.GetCovers(), item.GetName()) }
		if i := slices.IndexFunc(order.GetDumps(), covers); i >= 0 {
			t.ofDump[order.GetDumps()[i]] = append(t.ofDump[order.GetDumps()[i]], b)
		}
	}
	for _, d := range order.GetDumps() {
		if len(d.GetCovers()) == 0 {
			t.ofDump[d] = []*tugv1.Backup{add(d.GetService(), nil)}
		}
	}
	return t
}

// run leaves each record with a snapshot that is marked, or with a problem. limited is ctx with the order's timeout.
func (t *taking) run(ctx, limited context.Context) {
	defer t.deleting.Wait()
	t.doing("opens the repository")
	repo, ownNode, release, err := t.Repositories.Open(limited, t.project)
	if err != nil {
		fail(err, t.backups...)
		return
	}
	defer release()
	t.repo = repo
	for _, b := range t.backups {
		b.OnOwnNode = ownNode
	}
	if folder, isLocal := destination.Folder(repo.URL); isLocal {
		var stop func()
		limited, stop = guard(limited, lastReserve, folder)
		defer stop()
	}

	for _, d := range t.order.GetDumps() {
		t.takeDump(limited, d)
	}
	var items []*item
	for i, ordered := range t.order.GetItems() {
		if b := t.backups[i]; b.GetSnapshot() == "" && b.GetRemarks().GetProblem() == "" {
			items = append(items, newItem(ordered, b))
		}
	}
	t.takeFiles(limited, items)
	t.mark(ctx)
}

func (t *taking) mark(ctx context.Context) {
	t.doing("records the backup in the repository")
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	if err := t.repo.Mark(ctx, t.backups); err != nil {
		unmarked := slices.DeleteFunc(slices.Clone(t.backups), func(b *tugv1.Backup) bool { return b.GetSnapshot() == "" })
		fail(fmt.Errorf("cannot record the backup in the repository: %w", err), unmarked...)
	}
}

// takeDump leaves the items of a preset that gives way with neither a snapshot nor a problem.
func (t *taking) takeDump(ctx context.Context, d *tugv1.Dump) {
	backups, began := t.ofDump[d], timestamppb.Now()
	if len(backups) == 0 {
		return
	}
	t.doing("dumps " + d.GetService())
	summary, err := t.storeDump(ctx, d)
	if gaveWay, ok := errors.AsType[*dump.GaveWayError](err); ok && len(d.GetCovers()) > 0 {
		note(fmt.Sprintf("the files of %s were copied instead of a dump: %s", d.GetService(), gaveWay.Reason), backups...)
		return
	}
	for _, b := range backups {
		b.Service, b.Preset, b.TakenAt = d.GetService(), d.GetPreset(), began
		b.Method, b.Snapshot, b.Path, b.Size = tugv1.BackupMethod_BACKUP_METHOD_DUMP, summary.Snapshot, "/"+dumpName, summary.Bytes
	}
	if err != nil {
		fail(fmt.Errorf("the dump of %s: %w", d.GetService(), err), backups...)
	}
}

// storeDump makes a snapshot only if the command succeeds, and has written something.
func (t *taking) storeDump(ctx context.Context, d *tugv1.Dump) (restic.Summary, error) {
	dumping, cancel := context.WithCancel(ctx)
	defer cancel()
	from, to := io.Pipe()
	taken := make(chan error, 1)
	var taker sync.WaitGroup
	taker.Go(func() {
		out := &counter{to: to, report: func(n uint64) { t.doing(fmt.Sprintf("dumps %s: %s", d.GetService(), english.Size(n))) }}
		err := t.Dumps.Take(dumping, t.project, t.plan, d, out)
		if err == nil && out.written == 0 {
			err = errEmptyDump
		}
		taken <- err
		to.CloseWithError(err)
	})
	summary, err := t.repo.BackupStream(ctx, dumpName, from, t.snapshotOptions())
	select {
	case takeErr := <-taken:
		if takeErr != nil {
			err = causeOr(ctx, takeErr)
		}
	default:
		// restic has failed first.
		cancel()
		from.Close()
		taker.Wait()
	}
	return summary, err
}

func (t *taking) snapshotOptions() restic.BackupOptions {
	return restic.BackupOptions{Host: t.Node, Tags: []string{"tug-id=" + t.order.GetId()}}
}

func fail(err error, backups ...*tugv1.Backup) {
	for _, b := range backups {
		b.Method, b.Snapshot, b.Path, b.Size = tugv1.BackupMethod_BACKUP_METHOD_UNSPECIFIED, "", "", 0
		b.Remarks = &tugv1.BackupRemarks{Problem: engine.Excerpt(err.Error()), Note: b.GetRemarks().GetNote()}
	}
}

func note(text string, backups ...*tugv1.Backup) {
	for _, b := range backups {
		all := strings.TrimPrefix(b.GetRemarks().GetNote()+"; "+text, "; ")
		b.Remarks = &tugv1.BackupRemarks{Problem: b.GetRemarks().GetProblem(), Note: engine.Excerpt(all)}
	}
}
