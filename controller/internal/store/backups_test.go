package store

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

func TestBackupsOutliveTheirProjectAndKeepTheirSecrets(t *testing.T) {
	term := elected(t)
	want := newSnapshot()
	want.BackupSettings = &tugv1.BackupSettings{RecoveryKey: "hunter2"}
	want.Backups[""] = []*tugv1.Backup{{Id: "1"}}
	want.Backups["p"] = []*tugv1.Backup{
		{Project: "p", Id: "1", Node: "n", Name: "./a%2Fb", Place: volume.AtPath("a%2Fb")},
		{Project: "p", Id: "1", Node: "n", Name: "./a/b", Place: volume.AtPath("a/b")},
		{Project: "p", Id: "1", Node: "n", Name: "db", Place: volume.AtVolume("db")},
		{Project: "p", Id: "1", Node: "n", Name: "db", Remarks: &tugv1.BackupRemarks{Problem: "hunter2"}},
	}
	dropped := &tugv1.Backup{Project: "p", Id: "2", Node: "n", Name: "db"}
	batch := term.NewBatch()
	batch.PutBackupSettings(want.BackupSettings)
	for _, b := range append(want.Backups["p"], want.Backups[""][0], dropped) {
		batch.PutBackup(b)
	}
	must(t, batch.Commit(t.Context()))
	batch = term.NewBatch()
	batch.DeleteProject("p")
	batch.DeleteBackup(dropped)
	must(t, batch.Commit(t.Context()))

	// The cluster's own backup has them all.
	dump, err := term.Dump(t.Context())
	must(t, err)
	got := newSnapshot()
	for _, record := range dump.Records {
		must(t, term.load(got, record.Key, record.Value))
		if bytes.Contains(record.Value, []byte("hunter2")) {
			t.Errorf("%s is readable: %s", record.Key, record.Value)
		}
	}
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-stored +loaded):\n%s", diff)
	}
}
