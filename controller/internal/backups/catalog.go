package backups

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
	"github.com/tugctl/tug/internal/volume"
)

const (
	// keptFailures is how many records of failures are kept for each piece of data.
	keptFailures = 5
	// maxRemark and maxPath are in bytes.
	maxRemark = 1000
	maxPath   = 4096
	// maxImported is the most records that a repository can add to a catalog.
	maxImported = 20000
)

var (
	idPattern       = regexp.MustCompile(`^[a-z0-9]{1,32}$`)
	snapshotPattern = regexp.MustCompile(`^[a-f0-9]{8,64}$`)
)

// Stored reports whether a backup has succeeded, so that its repository holds it.
func Stored(b *tugv1.Backup) bool { return b.GetSnapshot() != "" }

// Good reports whether a backup has succeeded, and has not failed its last verification.
func Good(b *tugv1.Backup) bool { return Stored(b) && b.GetRemarks().GetVerifyProblem() == "" }

func consistent(b *tugv1.Backup) bool {
	return Good(b) && b.Method != tugv1.BackupMethod_BACKUP_METHOD_LIVE
}

// subject is what a backup is of. A dump that covers no data has its service's name, which a volume may have too.
type subject struct {
	name, node string
	placed     bool
}

func subjectOf(b *tugv1.Backup) subject {
	if b.Project == "" {
		return subject{}
	}
	return subject{b.Name, b.Node, b.Place != nil}
}

func (d Datum) subject() subject { return subject{d.Name, d.Node, d.Place != nil} }

// recordID identifies a record in its catalog.
type recordID struct {
	id string
	subject
}

func idOf(b *tugv1.Backup) recordID { return recordID{b.Id, subjectOf(b)} }

func index(records []*tugv1.Backup) map[recordID]*tugv1.Backup {
	byID := make(map[recordID]*tugv1.Backup, len(records))
	for _, b := range records {
		byID[idOf(b)] = b
	}
	return byID
}

// Sorted returns records as a catalog.
func Sorted(records []*tugv1.Backup) []*tugv1.Backup {
	return slices.SortedStableFunc(slices.Values(records), func(a, b *tugv1.Backup) int {
		return cmp.Or(
			b.TakenAt.AsTime().Compare(a.TakenAt.AsTime()), cmp.Compare(b.Id, a.Id), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Node, b.Node),
		)
	})
}

// Add returns a catalog with some records added or replaced, and with no more than a few failures of any data.
func Add(catalog []*tugv1.Backup, records ...*tugv1.Backup) []*tugv1.Backup {
	failures := map[subject]int{}
	return slices.DeleteFunc(Sorted(slices.Concat(Without(catalog, records), records)), func(b *tugv1.Backup) bool {
		if Stored(b) {
			return false
		}
		failures[subjectOf(b)]++
		return failures[subjectOf(b)] > keptFailures
	})
}

// Without returns a catalog without some records.
func Without(catalog, records []*tugv1.Backup) []*tugv1.Backup {
	unwanted := index(records)
	return slices.DeleteFunc(slices.Clone(catalog), func(b *tugv1.Backup) bool { return unwanted[idOf(b)] != nil })
}

// Diff returns the records to store and to delete when one catalog replaces another.
func Diff(before, after []*tugv1.Backup) (put, deleted []*tugv1.Backup) {
	if slices.Equal(before, after) {
		return nil, nil
	}
	old := index(before)
	return slices.DeleteFunc(slices.Clone(after), func(b *tugv1.Backup) bool { return old[idOf(b)] == b }), Without(before, after)
}

// Orphan returns the catalog of a project whose data has been deleted. Retention leaves it alone from then on.
func Orphan(catalog []*tugv1.Backup) []*tugv1.Backup {
	return orphan(catalog, func(*tugv1.Backup) bool { return true })
}

// OrphanData is Orphan for the backups of one pin's data, which is about to be deleted or given up. Those of the empty
// data that takes its name would otherwise displace them.
func OrphanData(p *state.Project, catalog []*tugv1.Backup, pin *tugv1.Pin) []*tugv1.Backup {
	data := Data(p)
	var history []*tugv1.Backup
	for _, d := range data {
		if slices.ContainsFunc(d.Pins, func(own *tugv1.Pin) bool { return volume.LocationOf(own) == volume.LocationOf(pin) }) {
			history = append(history, histories(catalog, data)[d.subject()]...)
		}
	}
	return orphan(catalog, func(b *tugv1.Backup) bool { return slices.Contains(history, b) })
}

func orphan(catalog []*tugv1.Backup, matches func(*tugv1.Backup) bool) []*tugv1.Backup {
	catalog = slices.Clone(catalog)
	for i, b := range catalog {
		if !b.Orphaned && matches(b) {
			catalog[i] = proto.CloneOf(b)
			catalog[i].Orphaned = true
		}
	}
	return catalog
}

// Listing is what the marks in a project's repository showed.
type Listing struct {
	Project string
	// Backups were written by nodes, and so may say anything.
	Backups []*tugv1.Backup
	// Began and Ended are when the repository was read.
	Began, Ended time.Time
}

// Import returns a catalog that agrees with a listing. A record that both have stays as it is, and so does one that is
// too new for the listing. What is malformed is left out.
func Import(catalog []*tugv1.Backup, listing Listing) []*tugv1.Backup {
	known, listed := index(catalog), map[recordID]bool{}
	var added []*tugv1.Backup
	for _, b := range Sorted(slices.DeleteFunc(slices.Clone(listing.Backups), func(b *tugv1.Backup) bool { return b == nil })) {
		if b.Project != listing.Project || checkIdentity(b) != nil || checkResult(b) != nil || listed[idOf(b)] {
			continue
		}
		listed[idOf(b)] = true
		if !Stored(known[idOf(b)]) && len(added) < maxImported {
			b = cleaned(b, listing.Ended)
			b.Orphaned = known[idOf(b)].GetOrphaned()
			added = append(added, b)
		}
	}
	return Add(slices.DeleteFunc(slices.Clone(catalog), func(b *tugv1.Backup) bool {
		return Stored(b) && !listed[idOf(b)] && b.TakenAt.AsTime().Before(listing.Began)
	}), added...)
}

// checkIdentity refuses a record from outside that could not be a key in etcd, or whose name and place disagree.
func checkIdentity(b *tugv1.Backup) error {
	switch {
	case !idPattern.MatchString(b.Id):
		return fmt.Errorf("%.40q is no backup's ID", b.Id)
	case b.Project == "":
		return nil
	case b.Place == nil:
		return cmp.Or(validate.ServiceName(b.Name), validate.NodeName(b.Node))
	case b.Name == "" || b.Name != clip(b.Name, maxPath) || b.Name != volume.PlaceName(b.Place):
		return fmt.Errorf("%.40q is not the name of its place", b.Name)
	}
	return validate.NodeName(b.Node)
}

// checkResult refuses a record from outside that no successful backup could have.
func checkResult(b *tugv1.Backup) error {
	isDump := b.Method == tugv1.BackupMethod_BACKUP_METHOD_DUMP
	isCopy := b.Method == tugv1.BackupMethod_BACKUP_METHOD_INSTANT || b.Method == tugv1.BackupMethod_BACKUP_METHOD_LIVE
	switch {
	case !snapshotPattern.MatchString(b.Snapshot):
		return fmt.Errorf("%.70q is no snapshot's ID", b.Snapshot)
	case !b.TakenAt.IsValid():
		return fmt.Errorf("the snapshot %s has no time", b.Snapshot)
	case b.Project == "":
		return nil
	case len(b.Path) > 2*maxPath:
		return fmt.Errorf("the path in the snapshot %s is too long", b.Snapshot)
	case !isDump && (!isCopy || b.Place == nil):
		return fmt.Errorf("the snapshot %s was taken in no known way", b.Snapshot)
	case isDump && b.Preset != "" && !isPreset(b.Preset):
		return fmt.Errorf("%.40q is no preset", b.Preset)
	case isDump:
		return validate.ServiceName(b.Service)
	}
	return nil
}

// cleaned returns what a node may say of a backup, bounded in size. A time in the future would make it the newest for good.
func cleaned(b *tugv1.Backup, now time.Time) *tugv1.Backup {
	duration := func(d *durationpb.Duration) *durationpb.Duration {
		if d.AsDuration() <= 0 {
			return nil
		}
		return durationpb.New(d.AsDuration())
	}
	clean := &tugv1.Backup{
		Project: b.Project, Id: b.Id, Name: clip(b.Name, maxPath), Node: clip(b.Node, maxRemark), Place: cleanPlace(b.Place),
		TakenAt: timestamp(now), Snapshot: b.Snapshot, Path: clip(b.Path, 2*maxPath), Size: b.Size,
		Paused: duration(b.Paused), PauseExceeded: duration(b.PauseExceeded), OnOwnNode: b.OnOwnNode,
	}
	if b.TakenAt.IsValid() && b.TakenAt.AsTime().Before(now) {
		clean.TakenAt = timestamp(b.TakenAt.AsTime())
	}
	if b.Method.Descriptor().Values().ByNumber(b.Method.Number()) != nil {
		clean.Method = b.Method
	}
	if b.Method == tugv1.BackupMethod_BACKUP_METHOD_DUMP {
		clean.Service, clean.Preset = clip(b.Service, maxRemark), clip(b.Preset, maxRemark)
	}
	if note := line(b.Remarks.GetNote()); note != "" {
		clean.Remarks = &tugv1.BackupRemarks{Note: note}
	}
	return clean
}

func cleanPlace(place *tugv1.DataPlace) *tugv1.DataPlace {
	if place.GetPlace() == nil {
		return nil
	}
	return &tugv1.DataPlace{Place: place.Place}
}

func clip(text string, most int) string { return strings.ToValidUTF8(text[:min(len(text), most)], "") }

// line makes one bounded line of a node's text.
func line(text string) string {
	return strings.Join(strings.FieldsFunc(clip(text, maxRemark), func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " ")
}

// OfCluster returns the record of an attempt to back up the cluster's state.
func OfCluster(result *tugv1.Backup, now time.Time) (*tugv1.Backup, error) {
	record := cleaned(result, now)
	record.Project = ""
	if !Stored(record) {
		record.Method = tugv1.BackupMethod_BACKUP_METHOD_UNSPECIFIED
		record.Remarks = &tugv1.BackupRemarks{Problem: line(result.Remarks.GetProblem())}
	}
	return record, checkIdentity(record)
}
