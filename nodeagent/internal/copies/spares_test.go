package copies

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

func TestAStagedCopyOutlastsTheAgent(t *testing.T) {
	r, name := newRig(t), &tugv1.Spare{Id: "new", Place: uploads}
	first := r.stage(uploads, "new", "new")
	r.restart()
	again, err := r.Stage(t.Context(), project, name)
	r.must(err)
	equal(r, again, first)
	equal(r, readAt(again.Path), "new")
	equal(r, r.IsWhole(project, name), true)

	r.must(r.Discard(project, name))
	equal(r, r.IsWhole(project, name), false)
	equal(r, r.spares(), map[string]string{})
	records, err := os.ReadDir(r.dir)
	r.must(err)
	equal(r, len(records), 0)
}

func TestOnlyDeleteRemovesAKeptCopy(t *testing.T) {
	r, old := newRig(t), &tugv1.Spare{Id: "k1", Place: uploads}
	r.write(uploads, "old")
	r.follow(&tugv1.DataPlan{Swaps: []*tugv1.Swap{retire(1, uploads)}})
	equal(r, r.IsGone(project, old), false)
	r.Swap(t.Context(), project)
	r.must(r.Measure(t.Context()))
	if size := r.SwapStatuses(project)[0].GetKeptSize(); size == 0 {
		t.Error("the kept copy has no size")
	}
	r.follow(nil)
	r.tidy()
	r.must(errors.Join(r.Discard(project, old), r.files.DeletePaths(project), r.Delete("other", old)))
	_, err := r.Stage(t.Context(), project, old)
	r.refused(err, "has been in use")
	equal(r, r.spares(), map[string]string{"k1": "old"})

	r.must(r.Delete(project, old))
	equal(r, r.IsGone(project, old), true)
	equal(r, r.spares(), map[string]string{})
}

func TestAScratchDirectoryGoesAfterACrash(t *testing.T) {
	r := newRig(t)
	scratch, err := r.Scratch(t.Context(), project, volume.AtHostPath(r.root+"/srv/db"))
	r.must(err)
	equal(r, filepath.Dir(scratch.Path), filepath.Join(r.root, "srv", homeName))
	r.writeAt(scratch.Path, db, "half")
	r.tidy()
	equal(r, readAt(scratch.Path), "half")
	r.restart()
	r.tidy()
	equal(r, readAt(r.root+"/srv"), "empty")
}

func TestLocate(t *testing.T) {
	r, file := newRig(t), volume.AtPath("../app.db")
	for _, place := range []*tugv1.DataPlace{db, file} {
		_, err := r.Locate(t.Context(), project, place)
		equal(r, errors.Is(err, ErrMissing), true)
		r.write(place, "rows")
		found, err := r.Locate(t.Context(), project, place)
		r.must(err)
		equal(r, readAt(found.Path), "rows")
		equal(r, found.IsDir, place == db)
		free, err := r.Free(t.Context(), project, place)
		r.must(err)
		equal(r, free.GetFree() > 0, true)
	}
}

func TestBadNamesAreRefused(t *testing.T) {
	r := newRig(t)
	r.write(volume.AtPath("."), "rows")
	r.must(os.Symlink(r.root, r.live(uploads)))
	for want, name := range map[string]*tugv1.Spare{
		"symbolic link":        {Id: "a", Place: volume.AtPath("uploads/inner")},
		"clean relative path":  {Id: "a", Place: volume.AtPath("a/../../b")},
		"name of a volume":     {Id: "a", Place: volume.AtVolume("../db")},
		"not an absolute path": {Id: "a", Place: volume.AtHostPath("srv")},
		"ID of a copy":         {Id: "../a", Place: db},
		"agent's own folder":   {Id: "a", Place: volume.AtHostPath(r.root + "/agent")},
	} {
		_, err := r.Stage(t.Context(), project, name)
		r.refused(err, want)
	}
	r.stage(db, "a", "new")
	r.refused(r.Import(project, &tugv1.Spare{Id: "a", Place: db}, []byte("nonsense")), "damaged")
}

func TestADamagedRecordIsNotPassedOver(t *testing.T) {
	r := newRig(t)
	r.swap(retire(1, db))
	r.must(os.WriteFile(filepath.Join(r.dir, keyOf(project, db).fileName()+".json"), []byte("{"), 0o600))
	_, err := Open(Config{Dir: r.dir})
	r.refused(err, "damaged", "repair it")
}
