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
	r.must(errors.Join(r.Discard(project, old), r.files.DeletePaths(project, ""), r.Delete("other", old)))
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

func TestADamagedRecordBlocksOnlyItsPlace(t *testing.T) {
	noOutcome := `{"place": {"kind": "directory", "project": "shop", "name": "uploads"}, "journal": {}}`
	for _, content := range []string{"", "{", "{}", noOutcome} {
		r, old := newRig(t), &tugv1.Spare{Id: "k1", Place: uploads}
		r.write(uploads, "old")
		r.swap(retire(1, uploads))
		r.follow(nil)
		file := filepath.Join(r.dir, keyOf(project, uploads).fileName()+".json")
		intact, err := os.ReadFile(file)
		r.must(errors.Join(err, os.WriteFile(file, []byte(content), 0o600)))
		r.restart()

		r.stage(db, "new", "new")
		equal(r, r.swap(take(2, db, "new")), "DONE")
		r.must(errors.Join(r.start(user(db, true), nil), r.start(user(volume.AtPath("../uploads"), false), nil)))
		r.tidy()

		_, locating := r.Locate(t.Context(), project, uploads)
		_, staging := r.Stage(t.Context(), project, &tugv1.Spare{Id: "new", Place: uploads})
		preparation := &tugv1.Preparation{Paths: []*tugv1.PathPlan{{Name: "uploads"}}}
		for _, err := range []error{
			r.start(user(uploads, false), nil), r.start(user(volume.AtPath("uploads/a/b"), false), nil),
			locating, staging, r.Delete(project, old), r.CheckPreparation(&tugv1.NodePlan{Project: project, Preparation: preparation}),
		} {
			r.refused(err, file, "repair it")
		}
		equal(r, r.IsGone(project, old), false)
		equal(r, r.swap(retire(3, uploads)), "PENDING")
		left, err := os.ReadFile(file)
		r.must(err)
		equal(r, string(left), content)

		r.must(os.WriteFile(file, intact, 0o600))
		r.restart()
		equal(r, r.swap(take(4, uploads, "k1"))+" "+r.read(uploads), "DONE old")
	}
}

func TestAVolumeLeftByAnUndoneSwapHasNoDataToRead(t *testing.T) {
	r := newRig(t)
	r.docker.referenced = true
	r.stage(db, "new", "new")
	r.swap(take(1, db, "new"))
	r.swap(undo(take(1, db, "new")))
	_, err := r.Locate(t.Context(), project, db)
	equal(r, errors.Is(err, ErrMissing), true)
}

func TestResolveFollowsLinksToWhatIsMissing(t *testing.T) {
	r := newRig(t)
	r.must(os.MkdirAll(r.root+"/disk/a", 0o755))
	for link, target := range map[string]string{
		"near": "disk/a", "disk/a/up": "../gone", "far": r.root + "/near/up", "loop": "loop", "deeper": "deeper/x",
	} {
		r.must(os.Symlink(target, filepath.Join(r.root, link)))
	}
	for path, want := range map[string]string{
		"near": "disk/a", "near/x/y": "disk/a/x/y", "near/up": "disk/gone", "far/x": "disk/gone/x", "loop/x": "loop/x", "deeper": "deeper",
	} {
		equal(r, resolve(filepath.Join(r.root, path)), filepath.Join(r.root, want))
	}
}

func TestALinkInPlaceOfADirectoryIsNotFollowed(t *testing.T) {
	r := newRig(t)
	r.write(volume.AtPath("."), "rows")
	r.must(os.Symlink(r.docker.root, r.live(uploads)))
	_, err := r.Locate(t.Context(), project, uploads)
	r.refused(err, "link")
}
