package keeper

import (
	"encoding/base64"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/restic"
)

func TestExactlyWhatIsNoLongerABackupIsForgotten(t *testing.T) {
	now := time.Unix(1e9, 0)
	rapid.Check(t, func(t *rapid.T) {
		var (
			snapshots        []restic.Snapshot
			records, expired []*tugv1.Backup
			want             []string
		)
		for run := range rapid.IntRange(0, 4).Draw(t, "runs") {
			old, marked := rapid.Bool().Draw(t, "old"), rapid.Bool().Draw(t, "marked")
			mark := restic.Snapshot{ID: fmt.Sprint("mark", run), Time: now, Tags: []string{"tug", "tug-mark"}}
			if old {
				mark.Time = now.Add(-3 * day)
			}
			markStays := false
			for item := range rapid.IntRange(1, 3).Draw(t, "items") {
				b := &tugv1.Backup{Snapshot: fmt.Sprintf("%d-%d", run, item)}
				s := restic.Snapshot{ID: b.Snapshot + "-whole", Time: mark.Time, Tags: []string{"tug"}}
				kind := rapid.SampledFrom([]string{"kept", "expired", "unknown", "by hand"}).Draw(t, "kind")
				switch kind {
				case "kept":
					records = append(records, b)
				case "expired":
					records, expired = append(records, b), append(expired, b)
				case "by hand":
					s.Tags = nil
				}
				if kind == "expired" || kind == "unknown" && old && !marked {
					want = append(want, s.ID)
				}
				record, _ := proto.Marshal(b)
				mark.Tags = append(mark.Tags, "tug-backup="+base64.RawURLEncoding.EncodeToString(record))
				snapshots, markStays = append(snapshots, s), markStays || kind != "expired"
			}
			if marked {
				snapshots = append(snapshots, mark)
			}
			if marked && !markStays {
				want = append(want, mark.ID)
			}
		}
		got := needless(snapshots, records, expired, now)
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Fatalf("forgets %v, want %v", got, want)
		}
	})
}
