package backups

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// histories sorts a catalog by the data that each record is of now. Records of data that is gone are left out.
//
// A record belongs to the data of its name on its node. If there is none, the data may have moved. Two nodes that have
// records of one name under one ID held different data, so neither inherits from the other.
func histories(catalog []*tugv1.Backup, data []Datum) map[subject][]*tugv1.Backup {
	present := map[subject]bool{}
	for _, d := range data {
		present[d.subject()] = true
	}
	var left []subject
	for _, b := range catalog {
		if s := subjectOf(b); !present[s] && !slices.Contains(left, s) {
			left = append(left, s)
		}
	}
	heirs := heirsOf(left, catalog, data)
	found := map[subject][]*tugv1.Backup{}
	for _, b := range catalog {
		if s := subjectOf(b); present[s] {
			found[s] = append(found[s], b)
		} else if heir, moved := heirs[s]; moved {
			found[heir] = append(found[heir], b)
		}
	}
	return found
}

// heirsOf returns where each piece of data that has left its node is now, if that is certain.
func heirsOf(left []subject, catalog []*tugv1.Backup, data []Datum) map[subject]subject {
	if len(left) == 0 {
		return nil
	}
	records := index(catalog)
	distinct := func(a, b subject) bool {
		return slices.ContainsFunc(catalog, func(r *tugv1.Backup) bool { return subjectOf(r) == a && records[recordID{r.Id, b}] != nil })
	}
	likely := map[subject]subject{}
	for _, s := range left {
		var candidates []subject
		for _, d := range data {
			if to := d.subject(); to.name == s.name && to.placed == s.placed && !distinct(s, to) {
				candidates = append(candidates, to)
			}
		}
		if len(candidates) == 1 {
			likely[s] = candidates[0]
		}
	}
	heirs := map[subject]subject{}
	for s, heir := range likely {
		contested := func(other subject) bool { return other != s && likely[other] == heir && distinct(s, other) }
		if !slices.ContainsFunc(left, contested) {
			heirs[s] = heir
		}
	}
	return heirs
}

// newest returns the first record that matches, or nil.
func newest(history []*tugv1.Backup, matches func(*tugv1.Backup) bool) *tugv1.Backup {
	if i := slices.IndexFunc(history, matches); i >= 0 {
		return history[i]
	}
	return nil
}

// lastTaken is newest, but goes by the records' IDs. Those only grow, while a wrong clock may date a backup in the future.
func lastTaken(history []*tugv1.Backup, matches func(*tugv1.Backup) bool) (last *tugv1.Backup) {
	for _, b := range history {
		if matches(b) && (last == nil || volume.IDTime(b.Id).After(volume.IDTime(last.Id))) {
			last = b
		}
	}
	return last
}

// Choose returns the backup of d that has an ID or, with no ID, its newest good one. data is all of the project's.
// The error is errdefs.NotFound if d has no successful backup at all, or no record under that ID.
func Choose(catalog []*tugv1.Backup, data []Datum, d Datum, id string) (*tugv1.Backup, error) {
	history := histories(catalog, data)[d.subject()]
	if id == "" {
		if b := lastTaken(history, Good); b != nil {
			return b, nil
		}
		if b := newest(history, Stored); b != nil {
			return nil, errdefs.Refused.Errorf("every backup of %s has failed its verification; to use the newest anyway, add --from %s",
				d.Name, b.Id)
		}
		return nil, errdefs.NotFound.Errorf("%s on %s has no backup; `tugctl backup ls` lists the backups", d.Name, d.Node)
	}

	found := newest(history, func(b *tugv1.Backup) bool { return b.Id == id })
	if found == nil {
		// An operator who names the backup settles whose it is, unless other data has a claim.
		unclaimed := slices.DeleteFunc(slices.Clone(catalog), func(b *tugv1.Backup) bool {
			claims := func(other Datum) bool { return other.subject() == subjectOf(b) }
			return b.Id != id || b.Name != d.Name || (b.Place == nil) != (d.Place == nil) || slices.ContainsFunc(data, claims)
		})
		switch len(unclaimed) {
		case 0:
			return nil, errdefs.NotFound.Errorf("%s on %s has no backup %q; `tugctl backup ls` lists the backups", d.Name, d.Node, id)
		case 1:
			found = unclaimed[0]
		default:
			return nil, errdefs.Refused.Errorf("the backup %s has %s of both %s and %s, and neither is known to be the one on %s; "+
				"place the service on a node of one of those names first", id, d.Name, unclaimed[0].Node, unclaimed[1].Node, d.Node)
		}
	}
	if !Stored(found) {
		return nil, errdefs.Refused.Errorf("the backup %s of %s failed, so it holds nothing; `tugctl backup ls` lists the others",
			id, d.Name)
	}
	return found, nil
}

func timestamp(t time.Time) *timestamppb.Timestamp { return timestamppb.New(t) }
