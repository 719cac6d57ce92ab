package backups_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// record returns a good backup of a volume, taken some time before the epoch.
func record(id, name, node string, age time.Duration) *tugv1.Backup {
	return &tugv1.Backup{
		Project: "p", Id: id, Name: name, Node: node, Place: volume.AtVolume(name), Method: instant,
		TakenAt: timestamppb.New(epoch.Add(-age)), Snapshot: fmt.Sprintf("%x", sha256.Sum256([]byte(id+name+node))),
	}
}

func ids(records []*tugv1.Backup) (found []string) {
	for _, b := range records {
		found = append(found, b.Id)
	}
	return found
}

func TestChoose(t *testing.T) {
	// A record is ID@NODE, the newest first. After it, "!" means that it failed, and "?" that it failed its verification.
	for _, c := range []struct{ about, records, nodes, id, want string }{
		{"the newest good one", "4@a! 3@a? 2@a 1@a", "a", "", "2@a"},
		{"the last one taken, though a wrong clock has dated another later", "1@a 3@a 2@a", "a", "", "3@a"},
		{"by ID, whatever its verification", "3@a? 2@a", "a", "3", "3@a"},
		{"a failure holds nothing", "4@a! 2@a", "a", "4", "failed"},
		{"none", "4@a!", "a", "", "has no backup"},
		{"no good one", "3@a?", "a", "", "--from 3"},
		{"data that has moved", "2@b 1@c", "a", "", "2@b"},
		{"and has moved back", "2@b 1@a", "a", "", "2@b"},
		{"each node's own", "2@b 1@a 1@b", "a b", "", "1@a"},
		{"never another's, even by ID", "2@b 1@a 1@b", "a b", "2", "has no backup"},
		{"nor that of a copy that was given up", "2@b 1@a 1@b", "a", "", "1@a"},
		{"one of several copies has moved", "1@b 1@c", "a b", "", "1@c"},
		{"it is not known which has moved", "1@b 1@c", "a", "", "has no backup"},
		{"nor by ID", "1@b 1@c", "a", "1", "both b and c"},
		{"unless the ID settles it", "2@c 1@b 1@c", "a", "2", "2@c"},
	} {
		var catalog []*tugv1.Backup
		for i, text := range strings.Fields(c.records) {
			b := record(text[:1], "x", text[2:3], time.Duration(i)*day)
			if strings.HasSuffix(text, "!") {
				b.Snapshot = ""
			} else if strings.HasSuffix(text, "?") {
				b.Remarks = &tugv1.BackupRemarks{VerifyProblem: "bad"}
			}
			catalog = append(catalog, record("9", "y", "a", 0), b)
		}
		var data []backups.Datum
		for node := range strings.FieldsSeq(c.nodes) {
			data = append(data, backups.Datum{Name: "x", Node: node, Place: volume.AtVolume("x")})
		}
		b, err := backups.Choose(catalog, data, data[0], c.id)
		got := b.GetId() + "@" + b.GetNode()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) || errors.Is(err, errdefs.NotFound) != (c.want == "has no backup") {
			t.Errorf("%s: got %s, want %s", c.about, got, c.want)
		}
	}
}

func TestTheDefaultRetention(t *testing.T) {
	w := newWorld(t)
	w.deploy(app)
	var catalog []*tugv1.Backup
	for halves := range 700 {
		age := time.Duration(halves) * day / 2
		catalog = append(catalog, record(epoch.Add(-age).Format("Jan2 15h"), "x", "a", age))
	}
	same(t, ids(backups.Without(catalog, backups.Expired(w.project, catalog))),
		"Jan4 12h", "Jan4 00h", "Jan3 12h", "Jan2 12h", "Jan1 12h", "Dec31 12h", "Dec30 12h", "Dec29 12h",
		"Dec27 12h", "Dec20 12h", "Nov30 12h", "Oct31 12h", "Sep30 12h", "Aug31 12h")
}

func TestWhatRetentionLeavesAlone(t *testing.T) {
	for about, c := range map[string]struct {
		change  func(*world, []*tugv1.Backup)
		expired string
	}{
		"nothing":                 {func(*world, []*tugv1.Backup) {}, "2 1"},
		"the last good one":       {func(_ *world, all []*tugv1.Backup) { all[0].Remarks = &tugv1.BackupRemarks{VerifyProblem: "bad"} }, "1"},
		"the last consistent one": {func(_ *world, all []*tugv1.Backup) { all[0].Method, all[1].Method = live, live }, "2"},
		"an orphan":               {func(_ *world, all []*tugv1.Backup) { all[2].Orphaned = true }, "2"},
		"one being restored": {func(w *world, all []*tugv1.Backup) {
			w.project.State.Active = &tugv1.ActiveRelease{Transfer: &tugv1.Transfer{Items: []*tugv1.TransferItem{{}, {Backup: all[1]}}}}
		}, "1"},
		"one being verified": {func(w *world, all []*tugv1.Backup) {
			w.project.State.Backups.Runs = []*tugv1.BackupRun{{Verify: all[2:]}}
		}, "2"},
		"a snapshot that another backup needs": {func(_ *world, all []*tugv1.Backup) { all[2].Name, all[2].Snapshot = "gone", all[1].Snapshot }, ""},
		"those of a removed project":           {func(w *world, _ []*tugv1.Backup) { w.project.State.Removed = true }, ""},
		"those of data that has left the file": {func(w *world, _ []*tugv1.Backup) { w.deploy(service("web", "app", "")) }, ""},
	} {
		t.Run(about, func(t *testing.T) {
			w := newWorld(t)
			w.deploy(app, "backup {retention {last: 1}}")
			catalog := []*tugv1.Backup{record("3", "x", "a", day), record("2", "x", "a", 2*day), record("1", "x", "a", 3*day)}
			c.change(w, catalog)
			same(t, ids(backups.Expired(w.project, catalog)), strings.Fields(c.expired)...)
		})
	}
}

// Retention that runs after every backup keeps what the policy asks for, never the less, and a bounded number more.
func TestRetentionOverAnyHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		counts := rapid.SliceOfN(rapid.IntRange(0, 3), 6, 6).Draw(t, "last hourly daily weekly monthly yearly")
		w := newWorld(t)
		w.deploy(app, fmt.Sprintf("backup {retention {last: %d hourly: %d daily: %d weekly: %d monthly: %d yearly: %d}}",
			counts[0], counts[1], counts[2], counts[3], counts[4], counts[5]))
		periods := []func(time.Time) string{
			time.Time.String,
			func(at time.Time) string { return at.Format("2006-01-02 15") },
			func(at time.Time) string { return at.Format("2006-01-02") },
			func(at time.Time) string { return fmt.Sprint(at.ISOWeek()) },
			func(at time.Time) string { return at.Format("2006-01") },
			func(at time.Time) string { return at.Format("2006") },
		}
		gaps := rapid.SampledFrom([]time.Duration{time.Minute, 40 * time.Minute, 9 * time.Hour, day, 5 * day, 40 * day, 200 * day})
		var catalog, good []*tugv1.Backup
		var age time.Duration
		for i := range rapid.IntRange(1, 40).Draw(t, "backups") {
			age -= gaps.Draw(t, "gap")
			b := record(fmt.Sprint(i), "x", "a", age)
			switch rapid.IntRange(0, 5).Draw(t, "result") {
			case 1:
				b.Snapshot = ""
			case 2:
				b.Method = live
			case 3:
				b.Remarks = &tugv1.BackupRemarks{VerifyProblem: "bad"}
			}
			if backups.Good(b) {
				good = slices.Insert(good, 0, b)
			}
			catalog = backups.Add(catalog, b)
			catalog = backups.Without(catalog, backups.Expired(w.project, catalog))

			needed, most := slices.Clone(good[:min(1, len(good))]), 3+5
			if at := slices.IndexFunc(good, func(b *tugv1.Backup) bool { return b.Method != live }); at >= 0 {
				needed = append(needed, good[at])
			}
			for rule, periodOf := range periods {
				firsts := slices.CompactFunc(slices.Clone(good), func(a, b *tugv1.Backup) bool {
					return periodOf(a.TakenAt.AsTime()) == periodOf(b.TakenAt.AsTime())
				})
				needed, most = append(needed, firsts[:min(counts[rule], len(firsts))]...), most+2*counts[rule]
			}
			if lost := backups.Without(needed, catalog); len(lost) > 0 || len(catalog) > most || len(backups.Expired(w.project, catalog)) > 0 {
				t.Fatalf("it keeps %v, and has lost %v", ids(catalog), ids(lost))
			}
		}
	})
}

func TestImport(t *testing.T) {
	verified, failed := record("verified", "x", "a", 3*day), record("failed", "x", "a", 4*day)
	verified.VerifiedAt, verified.Orphaned, failed.Snapshot = timestamppb.New(epoch), true, ""
	catalog := []*tugv1.Backup{record("fresh", "x", "a", -time.Second), record("lost", "x", "a", day), verified, failed}
	listed := []*tugv1.Backup{record("verified", "x", "a", 0), record("new", "x", "a", 2*day), record("new", "x", "a", 2*day), nil}
	for _, spoil := range []func(*tugv1.Backup){
		func(b *tugv1.Backup) { b.Project = "bank" },
		func(b *tugv1.Backup) { b.Id = "a/b" },
		func(b *tugv1.Backup) { b.Node = "../a" },
		func(b *tugv1.Backup) { b.Snapshot = "latest" },
		func(b *tugv1.Backup) { b.Place = volume.AtHostPath("/etc") },
		func(b *tugv1.Backup) { b.Place = &tugv1.DataPlace{} },
		func(b *tugv1.Backup) { b.Method = 9 },
		func(b *tugv1.Backup) { b.Method, b.Service, b.Preset = dumped, "db", "sh" },
		func(b *tugv1.Backup) { b.TakenAt = &timestamppb.Timestamp{Seconds: 1 << 60} },
	} {
		b := record("bad", "x", "a", 0)
		spoil(b)
		listed = append(listed, b)
	}
	listing := backups.Listing{Project: "p", Backups: listed, Began: epoch, Ended: epoch.Add(time.Minute)}
	after := backups.Import(catalog, listing)
	same(t, ids(after), "fresh", "new", "verified", "failed")
	put, deleted := backups.Diff(catalog, after)
	same(t, slices.Concat(ids(put), ids(deleted)), "new", "lost")
	if !slices.Equal(backups.Import(after, listing), after) {
		t.Error("the same listing changes the catalog again")
	}
}

// A record that etcd could not store would end the leader's term, each time that it read the repository.
func TestWhateverIsImportedCanBeStored(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })
		b := record("a", "x"+text.Draw(t, "name"), "a", 0)
		b.Path, b.Service, b.Remarks = text.Draw(t, "path"), text.Draw(t, "service"), &tugv1.BackupRemarks{Note: text.Draw(t, "note")}
		b.VerifiedAt = &timestamppb.Timestamp{Seconds: rapid.Int64().Draw(t, "verified")}
		b.Paused = &durationpb.Duration{Seconds: rapid.Int64().Draw(t, "seconds"), Nanos: rapid.Int32().Draw(t, "nanoseconds")}
		for _, imported := range backups.Import(nil, backups.Listing{Project: "p", Backups: []*tugv1.Backup{b}, Began: epoch, Ended: epoch}) {
			if _, err := protojson.Marshal(imported); err != nil {
				t.Fatal(err)
			}
		}
	})
}
