package backups

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// together sorts units into those that one order backs up: the data of one node that has a writer in common.
func together(units []*unit) (groups [][]*unit) {
	for _, u := range units {
		merged := []*unit{u}
		groups = slices.DeleteFunc(groups, func(group []*unit) bool {
			joins := slices.ContainsFunc(group, u.sharesWriter)
			if joins {
				merged = append(merged, group...)
			}
			return joins
		})
		slices.SortStableFunc(merged, func(a, b *unit) int { return compareData(a.Datum, b.Datum) })
		groups = append(groups, merged)
	}
	return groups
}

func (u *unit) sharesWriter(other *unit) bool {
	return u.Node == other.Node && slices.ContainsFunc(u.mounts, func(a mount) bool {
		return !a.readOnly && slices.ContainsFunc(other.mounts, func(b mount) bool { return !b.readOnly && a.id() == b.id() })
	})
}

// pauseOf returns the longest pause that an order may make. It is zero if some data is known not to fit, and tooBig then
// names that data.
func pauseOf(group []*unit, byData map[subject][]*tugv1.Backup) (pause time.Duration, tooBig []string) {
	pause = group[0].maxPause
	for _, u := range group {
		pause = min(pause, u.maxPause)
	}
	for _, u := range group {
		if last := newest(byData[u.subject()], Stored); pause > 0 && !last.GetOrphaned() && last.GetPauseExceeded().AsDuration() >= pause {
			tooBig = append(tooBig, u.Name)
		}
	}
	if len(tooBig) > 0 {
		return 0, tooBig
	}
	return pause, nil
}

// Pauses says in a sentence what a project's backups pause, and for how long. It is empty if they pause nothing.
func Pauses(p *state.Project, catalog []*tugv1.Backup) string {
	inv := inventoryOf(p)
	return pauses(inv.backedUp(), histories(catalog, inv.data()))
}

func pauses(units []*unit, byData map[subject][]*tugv1.Backup) string {
	services, names := map[time.Duration][]string{}, map[time.Duration][]string{}
	for _, group := range together(units) {
		pause, _ := pauseOf(group, byData)
		for _, u := range group {
			for _, m := range u.writers() {
				if pause > 0 && u.dump == nil && m.serves() {
					services[pause], names[pause] = append(services[pause], m.service.Name), append(names[pause], u.Name)
				}
			}
		}
	}
	var parts []string
	for _, pause := range slices.Sorted(maps.Keys(services)) {
		parts = append(parts, fmt.Sprintf("%s for up to %s to copy %s", list(services[pause]), pause, list(names[pause])))
	}
	if len(parts) == 0 {
		return ""
	}
	return "a backup pauses " + strings.Join(parts, ", and ") + "; x-tug.backup.max_pause sets the limit"
}
