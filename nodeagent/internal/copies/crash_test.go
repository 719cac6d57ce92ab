package copies

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// nodeState is all that a swap may change.
type nodeState struct {
	Live    string
	Shipped []string
	Spares  map[string]string
	Swaps   string
	Retired bool
}

func (r *rig) state(place *tugv1.DataPlace) nodeState {
	exported, err := r.Export(project, place)
	r.must(err)
	shipped := map[string]struct{ Size int64 }{}
	if len(exported) > 0 {
		r.must(gob.NewDecoder(bytes.NewReader(exported)).Decode(&shipped))
	}
	// An empty volume that was made for the swap goes before any container sees it.
	if k := keyOf(project, place); r.record(k).Shell {
		r.must(r.tidyShell(r.t.Context(), k))
	}
	return nodeState{
		Live: r.read(place), Shipped: slices.Sorted(maps.Keys(shipped)), Spares: r.spares(), Swaps: r.states(),
		Retired: r.standingOf(keyOf(project, place)).Retired,
	}
}

// change readies a place for a swap, and returns the swap.
type change struct {
	ready func(r *rig, place *tugv1.DataPlace) *tugv1.Swap
	// live and spares are what the swap must leave.
	live   string
	spares map[string]string
}

func (r *rig) writeOld(place *tugv1.DataPlace) {
	if place.GetPath() != "" && !isFile(place) {
		r.ship(place.GetPath(), "old.conf")
	}
	r.write(place, "old")
}

func (r *rig) stageNew(place *tugv1.DataPlace) {
	r.stage(place, "new", "new")
	if place.GetPath() != "" && !isFile(place) {
		r.ship("../elsewhere", "new.conf")
		exported, err := r.Export(project, volume.AtPath("../elsewhere"))
		r.must(err)
		r.must(r.Import(project, &tugv1.Spare{Id: "new", Place: place}, exported))
	}
}

func replacing(r *rig, place *tugv1.DataPlace) *tugv1.Swap {
	r.writeOld(place)
	r.stageNew(place)
	return take(1, place, "new")
}

func arriving(r *rig, place *tugv1.DataPlace) *tugv1.Swap {
	r.stageNew(place)
	return take(1, place, "new")
}

func leaving(r *rig, place *tugv1.DataPlace) *tugv1.Swap {
	r.writeOld(place)
	return retire(1, place)
}

func undoing(ready func(*rig, *tugv1.DataPlace) *tugv1.Swap) func(*rig, *tugv1.DataPlace) *tugv1.Swap {
	return func(r *rig, place *tugv1.DataPlace) *tugv1.Swap {
		swap := ready(r, place)
		r.swap(swap)
		return undo(swap)
	}
}

func returning(r *rig, place *tugv1.DataPlace) *tugv1.Swap {
	r.swap(replacing(r, place))
	return take(2, place, "k1")
}

func TestAKillLeavesTheOldStateOrTheNew(t *testing.T) {
	changes := map[string]change{
		"replace":           {replacing, "new", map[string]string{"k1": "old"}},
		"arrive":            {arriving, "new", map[string]string{}},
		"retire":            {leaving, "missing", map[string]string{"k1": "old"}},
		"return to a copy":  {returning, "old", map[string]string{"k2": "new"}},
		"undo a replacing":  {undoing(replacing), "old", map[string]string{"new": "new"}},
		"undo an arrival":   {undoing(arriving), "missing", map[string]string{"new": "new"}},
		"undo a retirement": {undoing(leaving), "old", map[string]string{}},
	}
	places := map[string]func(root string) *tugv1.DataPlace{
		"volume":     func(string) *tugv1.DataPlace { return volume.AtVolume("db") },
		"directory":  func(string) *tugv1.DataPlace { return volume.AtPath("var/data") },
		"everything": func(string) *tugv1.DataPlace { return volume.AtPath(".") },
		"host file":  func(root string) *tugv1.DataPlace { return volume.AtHostPath(filepath.Join(root, "srv/app.db")) },
	}
	for changeName, c := range changes {
		for placeName, placeIn := range places {
			for _, noExchange := range []bool{false, true} {
				if noExchange && placeName != "directory" {
					continue
				}
				t.Run(fmt.Sprintf("%s/%s/noExchange=%v", changeName, placeName, noExchange), func(t *testing.T) {
					t.Parallel()
					killEverywhere(t, c, placeIn, noExchange)
				})
			}
		}
	}
}

func killEverywhere(t *testing.T, c change, placeIn func(root string) *tugv1.DataPlace, noExchange bool) {
	setUp := func() (*rig, *tugv1.DataPlace) {
		r := newRig(t)
		r.noExchange = noExchange
		place := placeIn(r.root)
		r.follow(&tugv1.DataPlan{Swaps: []*tugv1.Swap{c.ready(r, place)}})
		return r, place
	}
	r, place := setUp()
	before := r.state(place)
	r.Swap(t.Context(), project)
	after := r.state(place)
	equal(r, after.Live, c.live)
	holding := maps.Clone(after.Spares)
	maps.DeleteFunc(holding, func(_, content string) bool { return content == "empty" })
	equal(r, holding, c.spares)
	if place.GetPath() != "" && c.live != "missing" {
		equal(r, after.Shipped, []string{".", "./" + c.live + ".conf"})
	}

	outcomes := map[bool]int{}
	for n := 1; ; n++ {
		r, place := setUp()
		if !r.killAt(n, func() { r.Swap(t.Context(), project) }) {
			break
		}
		// The recovery is killed too, a step later each time.
		for m := 1; r.killAt(m, r.restart); m++ {
		}
		got := r.state(place)
		isNew := reflect.DeepEqual(got, after)
		if outcomes[isNew]++; !isNew {
			equal(r, got, before)
		}
		r.Swap(t.Context(), project)
		equal(r, r.state(place), after)
	}
	if outcomes[false] == 0 || outcomes[true] == 0 {
		t.Errorf("%d kills left the old state and %d the new; want some of each", outcomes[false], outcomes[true])
	}
}
