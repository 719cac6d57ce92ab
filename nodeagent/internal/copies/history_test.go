package copies

import (
	"fmt"
	"slices"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

func TestTheHistoryOutlivesThePlanAndTheAgent(t *testing.T) {
	r := newRig(t)
	arrival, departure := take(1, db, "new"), retire(2, db)
	arrival.MovedFrom, departure.MovedTo, departure.Successor = "a", "c", "next"
	r.stage(db, "new", "new")
	r.swap(arrival)
	r.must(r.start(user(db, true), nil))
	r.swap(departure, undo(take(3, uploads, "never")))
	r.restart()
	r.follow(&tugv1.DataPlan{Seal: &tugv1.Seal{Id: "later", Places: []*tugv1.DataPlace{uploads}, Closed: true}})

	histories := r.Histories()
	equal(r, len(histories), 1)
	equal(r, histories[0].Project+" "+histories[0].Plan.GetSeal().GetId(), project+" later")
	var lines []string
	for _, past := range histories[0].Swaps {
		s := past.Swap
		lines = append(lines, fmt.Sprintf("%d %s %q %s>%s %q %s",
			s.Serial, volume.PlaceName(s.Place), s.Take, s.MovedFrom, s.MovedTo, s.Successor, past.State))
	}
	slices.Sort(lines)
	equal(r, lines, []string{
		`1 db "new" a> "" SWAP_STATE_IN_USE`, `2 db "" >c "next" SWAP_STATE_DONE`, `3 ./uploads "never" > "" SWAP_STATE_UNDONE`,
	})
}
