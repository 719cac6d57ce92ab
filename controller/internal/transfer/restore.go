package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/volume"
)

const mostNames = 4

// Restore is a restore that has yet to be placed.
type Restore struct {
	Items []*tugv1.TransferItem
	// Project is what runs, with the new nodes in the place of the old ones wherever it names those.
	Project *tugv1.Project
	Notices []string
}

// ForRestore works out what a request replaces, and with what. current is the project that runs.
func ForRestore(
	d *state.Draft, current *tugv1.Project, catalog []*tugv1.Backup, request *tugv1.RestoreDataRequest,
) (*Restore, error) {
	r := &restorer{Restore: &Restore{Project: proto.CloneOf(current)}, survey: surveyOf(d, current), catalog: catalog, request: request}
	chosen, err := backups.Select(r.survey.data, request.Names)
	if err != nil {
		return nil, err
	}
	if len(request.Names) == 0 {
		chosen = r.implied(chosen)
	}
	var problems []error
	for _, datum := range r.narrow(chosen) {
		if err := r.add(datum); err != nil {
			problems = append(problems, err)
		}
	}
	// A restore of everything leaves out only the data that has no such backup.
	unusable := slices.ContainsFunc(problems, func(err error) bool { return !errors.Is(err, errdefs.NotFound) })
	switch {
	case len(problems) > 1 && len(r.Items) == 0 && !unusable:
		return nil, errNoBackup(chosen, request.From)
	case len(problems) > 0 && (len(request.Names) > 0 || len(r.Items) == 0):
		return nil, errors.Join(problems...)
	case unusable:
		return nil, fmt.Errorf("%w\nto restore the rest without that, name it", errors.Join(problems...))
	case len(r.Items) == 0:
		return nil, fmt.Errorf("%s has no data to restore", d.State.Name)
	}
	for _, problem := range problems {
		r.Notices = append(r.Notices, "not restored: "+problem.Error())
	}
	r.pointToDeleted()
	return r.Restore, cmp.Or(r.addRestOfDumps(), r.addCompanions(), r.renameNodes())
}

func errNoBackup(data []backups.Datum, id string) error {
	var names []string
	for _, datum := range data {
		names = append(names, datum.Name)
	}
	what := "backup"
	if id != "" {
		what = fmt.Sprintf("backup or old copy %q", id)
	}
	return errdefs.NotFound.Errorf("there is no %s of %s; `tugctl backup ls` lists the backups", what, english.List(state.Union(names, nil), mostNames))
}

type restorer struct {
	*Restore
	survey  *survey
	catalog []*tugv1.Backup
	request *tugv1.RestoreDataRequest
}

// implied returns the data that a request without names means: all that has the kept copy which it asks for, or else
// all that is mounted. A request for another node leaves healthy nodes' data alone if some data's node is lost.
func (r *restorer) implied(all []backups.Datum) []backups.Datum {
	if kept := slices.DeleteFunc(slices.Clone(all), func(d backups.Datum) bool { return r.keptCopy(d) == nil }); len(kept) > 0 {
		return kept
	}
	mounted := slices.DeleteFunc(slices.Clone(all), func(d backups.Datum) bool { return len(d.Services) == 0 })
	lost := slices.DeleteFunc(slices.Clone(mounted), func(d backups.Datum) bool { return !r.survey.d.World.Lost(d.Node) })
	if r.request.Node != "" && len(lost) > 0 {
		return lost
	}
	return mounted
}

// pointToDeleted tells of larger backups from before data was deleted. A project that was deployed again after a
// mistaken removal may have been backed up since, nearly empty, and that backup is then the newest.
func (r *restorer) pointToDeleted() {
	names := map[string][]string{}
	for _, item := range r.Items {
		if r.request.From != "" || item.Backup == nil || item.Backup.Orphaned {
			continue
		}
		i := slices.IndexFunc(r.catalog, func(b *tugv1.Backup) bool { return b.Orphaned && b.Name == item.Backup.Name && backups.Good(b) })
		if i >= 0 && r.catalog[i].Size > item.Backup.Size {
			names[r.catalog[i].Id] = state.Union(names[r.catalog[i].Id], []string{item.Backup.Name})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(names)) {
		r.Notices = append(r.Notices, fmt.Sprintf("there is a larger backup of %s from before that data was deleted; to restore it, add --from %s",
			english.List(names[id], mostNames), id))
	}
}

// narrow leaves out the data that a restore on one node cannot mean. Where several nodes have data of one name,
// it means that of a lost node, or else the node's own.
func (r *restorer) narrow(chosen []backups.Datum) []backups.Datum {
	if r.request.Node == "" {
		return chosen
	}
	rank := func(datum backups.Datum) int {
		switch {
		case r.survey.d.World.Lost(datum.Node):
			return 2
		case datum.Node == r.request.Node:
			return 1
		}
		return 0
	}
	return slices.DeleteFunc(slices.Clone(chosen), func(datum backups.Datum) bool {
		return slices.ContainsFunc(chosen, func(other backups.Datum) bool { return other.Name == datum.Name && rank(other) > rank(datum) })
	})
}

func (r *restorer) itemOf(node string, place *tugv1.DataPlace) *tugv1.TransferItem {
	for _, item := range r.Items {
		if state.Source(item) == node && proto.Equal(item.Place, place) {
			return item
		}
	}
	return nil
}

// add finds what is to replace some data.
func (r *restorer) add(datum backups.Datum) error {
	if datum.Pins[0].External && len(datum.Services) == 0 {
		return fmt.Errorf("%s is an external volume that the project no longer mounts; deploy a file that mounts it first", datum.Name)
	}
	item := &tugv1.TransferItem{
		Place: datum.Place, Pins: datum.Pins, To: cmp.Or(r.request.Node, datum.Node), Services: r.survey.users(datum.Pins),
	}
	if kept := r.keptCopy(datum); kept != nil {
		if cmp.Or(r.request.Node, kept.Node) != kept.Node {
			return fmt.Errorf("%s@%s is on %s; return to it there, and then use `tugctl volume move`", kept.Name, kept.Spare.Id, kept.Node)
		}
		item.Kept, item.To, r.Items = kept.Spare.Id, kept.Node, append(r.Items, item)
		return nil
	}
	backup, err := backups.Choose(r.catalog, r.survey.data, datum, r.request.From)
	if err != nil {
		return err
	}
	if backup.Method == tugv1.BackupMethod_BACKUP_METHOD_DUMP {
		if _, err := backups.DumpFor(&r.survey.d.Project, backup); err != nil {
			return err
		}
	}
	item.Backup = proto.CloneOf(backup)
	item.Backup.Remarks, item.Backup.VerifiedAt = nil, nil
	r.Items = append(r.Items, item)
	return nil
}

// keptCopy returns the copy of some data that the request names, or nil. Of data that several nodes have,
// it is the copy on the data's own node, or else the one that has moved from a node which now has none.
func (r *restorer) keptCopy(datum backups.Datum) (found *tugv1.KeptCopy) {
	for _, kept := range r.survey.d.State.Kept {
		if kept.Spare.Id != r.request.From || kept.Deleting || !proto.Equal(kept.Spare.Place, datum.Place) {
			continue
		}
		if kept.Node == datum.Node {
			return kept
		}
		several := slices.ContainsFunc(r.survey.data, func(other backups.Datum) bool { return other.Name == datum.Name && other.Node != datum.Node })
		if !several {
			found = kept
		}
	}
	return found
}

// addRestOfDumps adds all the data that a chosen dump stands for, since loading it writes to all of that.
func (r *restorer) addRestOfDumps() error {
	for _, item := range slices.Clone(r.Items) {
		if item.Backup.GetMethod() != tugv1.BackupMethod_BACKUP_METHOD_DUMP {
			continue
		}
		for _, datum := range r.survey.data {
			covered := slices.ContainsFunc(r.catalog, func(b *tugv1.Backup) bool {
				return b.Snapshot == item.Backup.Snapshot && b.Name == datum.Name
			})
			if covered && datum.Node == state.Source(item) && r.itemOf(datum.Node, datum.Place) == nil {
				if err := r.add(datum); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// addCompanions moves along the data that must stay beside what is restored on another node.
func (r *restorer) addCompanions() error {
	for _, item := range slices.Clone(r.Items) {
		from := state.Source(item)
		if from == item.To && r.survey.d.World.Lost(from) {
			return fmt.Errorf("%s is on %s, which is lost; choose another node with --node", volume.PlaceName(item.Place), from)
		} else if from == item.To {
			continue
		} else if world := r.survey.d.World; !world.Online(from) && !world.Lost(from) {
			return fmt.Errorf("%[1]s is silent, but not yet taken for lost, and may still write to the data; "+
				"wait, or say that it is gone with `tugctl node drain %[1]s`", from)
		}
		g := r.survey.groupOf(item.Pins[0])
		for _, companion := range r.survey.items(g, item.To) {
			if err := r.addCompanion(companion); err != nil {
				return fmt.Errorf("%s must be on one node with %s: %w", volume.PlaceName(item.Place), volume.Name(companion.Pins[0]), err)
			}
		}
	}
	return nil
}

func (r *restorer) addCompanion(companion *tugv1.TransferItem) error {
	from := state.Source(companion)
	if !slices.ContainsFunc(companion.Pins, (*tugv1.Pin).GetUsed) && r.survey.d.World.Lost(from) {
		companion.Place = nil // It has been given up, or was never written to.
	}
	switch known := r.itemOf(from, companion.Place); {
	case known != nil && known.Place == nil:
		known.Pins = slices.Concat(known.Pins, slices.DeleteFunc(slices.Clone(companion.Pins), (&group{pins: known.Pins}).has))
		known.Services = state.Union(known.Services, companion.Services)
		return nil
	case known != nil && known.To != companion.To:
		return errors.New("restore both on the same node")
	case known != nil:
		known.Services = companion.Services
		return nil
	case companion.Place != nil && !r.survey.d.World.Online(from):
		return fmt.Errorf("%s is not online to send that; restore it too, or give it up with `tugctl volume rm --forget %s`",
			from, volume.Name(companion.Pins[0]))
	}
	r.Items = append(r.Items, companion)
	return r.survey.checkMovable(companion)
}

// Changes describes a transfer's items to users. running has the services that have something to stop.
func Changes(items []*tugv1.TransferItem, running map[string]bool) (changes []*tugv1.DataChange) {
	for _, item := range items {
		if item.Place == nil {
			continue
		}
		changes = append(changes, &tugv1.DataChange{
			Name: volume.PlaceName(item.Place), From: state.Source(item), To: item.To, Backup: item.Backup, Kept: item.Kept,
			Services: slices.DeleteFunc(slices.Clone(item.Services), func(name string) bool { return !running[name] }),
		})
	}
	slices.SortFunc(changes, func(a, b *tugv1.DataChange) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.From, b.From))
	})
	return changes
}
