package files

import (
	"os"
	"path/filepath"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
)

func TestEachContainerKeepsItsOwnCopy(t *testing.T) {
	r := newRig(t)
	one := layout{"index.html": "one", "css": "/", "css/\xff.css": "", "docs": "->/usr/share/doc"}
	old := r.copyOf("site", one)
	oldDir := r.start("web-1", old)
	newDir := r.start("web-2", r.copyOf("site", layout{"index.html": "two"}))
	file := r.start("db-1", r.copyOf("secret:password", layout{".": "hunter2"}))

	r.must(r.cache.Keep(nil))
	r.offline = true
	r.must(r.apply("web-1", old))
	r.expect(oldDir, one)
	r.expect(file, layout{".": "hunter2"})

	r.must(r.Forget(project, []string{"web-2"}))
	r.expect(newDir, layout{"index.html": "two"})
	if exists(oldDir) || exists(file) {
		t.Error("a forgotten container's copy is still there")
	}
	r.must(r.Forget(project, nil))
	r.expect(r.dir+"/files", layout{})
}

func TestBlobsAreEnoughToApply(t *testing.T) {
	r := newRig(t)
	wanted, other := r.copyOf("a", layout{"f": "wanted"}), r.copyOf("b", layout{"f": "other"})
	r.must(r.prepare(wanted, other))
	keep, err := r.Blobs([]*tugv1.Mount{wanted, data("db"), r.copyOf("c", layout{"f": "not fetched"})})
	r.must(err)
	r.must(r.cache.Keep(keep))
	r.offline = true
	r.must(r.apply("web", wanted))
	r.refused(r.apply("web", other), "no controller")
}

func TestADamagedBlobIsNeverUnpacked(t *testing.T) {
	r := newRig(t)
	m := r.copyOf("site", layout{"a": "right", "b": "fine"})
	r.must(r.prepare(m))
	r.write(r.dir+"/blobs", layout{blob.Digest([]byte("right"))[len("sha256:"):]: "wrong"})
	r.refused(r.apply("web", m), "./site", "does not match")
	r.expect(filepath.Dir(r.Source(project, "web", m)), layout{})
	r.expect(r.start("web", m), layout{"a": "right", "b": "fine"})
}

func TestACopyHasMountPointsForNestedMounts(t *testing.T) {
	r := newRig(t)
	volume := &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: "modules", Target: "/app/node_modules"}
	dir := r.start("web", r.copyOf(".", layout{"main.js": "code"}), data("var/db"), r.copyOf("app.conf", layout{".": "conf"}), volume)
	r.expect(dir, layout{"main.js": "code", "var": "/", "var/db": "/", "app.conf": "", "node_modules": "/"})
}

func TestPersistentPathsMirrorTheUsersLayout(t *testing.T) {
	r := newRig(t)
	mirror := r.dir + "/files/shop/lasting/"
	for source, want := range map[string]string{
		".": "project", "a/b": "project/a/b", "..a": "project/..a", "~a": "project/~a",
		"..": "up1", "../a": "up1/a", "../../a": "up2/a", "~": "home", "~/a": "home/a",
	} {
		if got := r.start("web", data(source)); got != mirror+want || !exists(got) {
			t.Errorf("%s is at %s, want %s", source, got, want)
		}
	}
	for _, source := range []string{"/etc", "a/../../..", "~/../..", ""} {
		r.refused(r.prepare(data(source)), "not a clean relative path")
		if got := r.Source(project, "web", data(source)); !within(got, filepath.Clean(mirror)) {
			t.Errorf("%q is at %s", source, got)
		}
	}
	if got := r.Source("..", "../..", r.copyOf("a", layout{})); !within(got, r.dir+"/files") {
		t.Errorf("a copy is at %s", got)
	}
}

func TestOnlyDeletePathsDeletesData(t *testing.T) {
	r := newRig(t)
	shipped := r.ship("site", layout{"index.html": "one"})
	dir := r.start("db", data("db"), shipped)
	r.write(dir, layout{"rows": "precious"})
	r.must(r.Forget(project, nil))
	r.expect(dir, layout{"rows": "precious"})
	r.must(r.DeletePaths(project, ""))
	r.expect(r.dir+"/files", layout{})
	r.must(r.DeletePaths(project, ""))
	r.expect(r.start("web", shipped), layout{"index.html": "one"})
}

func TestLostDataIsNotReplacedByAnEmptyFolder(t *testing.T) {
	for _, shipped := range []bool{false, true} {
		r, m := newRig(t), data("db")
		if shipped {
			m = r.ship("db", layout{"seed": "rows"})
		}
		dir := r.start("db", m)
		r.paths = []*tugv1.PathPlan{{Name: "db", MustExist: true}}
		r.must(os.RemoveAll(dir))
		r.refused(r.prepare(m), `"./db"`, dir, "is gone")
		r.refused(r.apply("db", m), "is gone")
		r.refused(r.apply("backup", data("db/dumps")), "is gone")
		r.must(r.apply("web", data("uploads")))
		if exists(dir) {
			t.Fatal("it was made anew")
		}
		r.must(os.Mkdir(dir, 0o755))
		if got := r.read(r.start("db-2", m)); (got["seed"] == "rows") != shipped {
			t.Errorf("after starting afresh it has %v", got)
		}
	}
}

func TestAFileChangedOnBothSidesRefusesTheRelease(t *testing.T) {
	r := newRig(t)
	dir := r.start("web-1", r.ship("conf", layout{"app.ini": "one", "other": "one"}))
	r.write(dir, layout{"app.ini": "own"})
	next := r.ship("conf", layout{"app.ini": "two", "other": "two"})
	r.refused(r.prepare(next), dir+"/app.ini", "x-tug.paths")
	r.refused(r.apply("web-2", next), dir+"/app.ini")
	r.expect(dir, layout{"app.ini": "own", "other": "one"})

	r.start("web-2", r.ship("conf", layout{"app.ini": "own", "other": "two"}))
	r.expect(r.start("web-3", next), layout{"app.ini": "two", "other": "two"})
}

func TestAPersistentMountCanBeOneFile(t *testing.T) {
	r := newRig(t)
	file := r.start("web-1", r.ship("conf/app.ini", layout{".": "one"}))
	r.paths = []*tugv1.PathPlan{{Name: "conf/app.ini", MustExist: true}}
	r.expect(r.start("web-2", r.ship("conf/app.ini", layout{".": "two"})), layout{".": "two"})
	r.must(os.WriteFile(file, []byte("own"), 0o644))
	next := r.ship("conf/app.ini", layout{".": "three"})
	r.refused(r.prepare(next), file, "--overwrite")
	r.must(os.Rename(file, r.dir+"/saved"))
	r.expect(r.start("web-3", next), layout{".": "three"})
}

func TestARestartDoesNotUndoANewerRelease(t *testing.T) {
	r := newRig(t)
	old := r.ship("conf", layout{"f": "one"})
	r.start("web-1", old)
	dir := r.start("web-2", r.ship("conf", layout{"f": "two"}))
	r.must(r.apply("web-1", old))
	r.expect(dir, layout{"f": "two"})
	r.must(r.Forget(project, []string{"web-2"}))
	r.expect(r.start("web-1", old), layout{"f": "one"})
}

func TestNestedPathsShareTheirFiles(t *testing.T) {
	r := newRig(t)
	r.paths = []*tugv1.PathPlan{{Name: "."}, {Name: "conf"}}
	r.start("proxy-1", r.ship("conf", layout{"f": "one"}))
	dir := r.start("web-1", r.ship(".", layout{"conf/f": "one", "uploads/logo": "png", "live": "->conf"}))

	// uploads becomes data, and the link gets a mount of its own.
	r.paths = append(r.paths, &tugv1.PathPlan{Name: "uploads"}, &tugv1.PathPlan{Name: "live"})
	outer, inner := r.ship(".", layout{"conf/f": "two", "live": "->conf"}), r.ship("conf", layout{"f": "two"})
	r.start("live-1", r.ship("live", layout{"f": "two"}))
	r.start("web-2", data("uploads"), outer)
	r.start("proxy-2", inner)
	r.expect(dir, layout{"conf": "/", "conf/f": "two", "uploads": "/", "uploads/logo": "png", "live": "/", "live/f": "two"})

	r.paths = []*tugv1.PathPlan{{Name: "."}, {Name: "live/cache"}}
	r.refused(r.prepare(outer), `"./live/cache" lies behind a symbolic link`)
}

func TestLinksInAPersistentDirectoryAreNeverFollowed(t *testing.T) {
	r := newRig(t)
	outside := r.dir + "/outside"
	r.write(outside, layout{"f": "one"})
	dir := r.start("web-1", r.ship(".", layout{"conf/f": "one"}), data("db"))
	r.write(dir, layout{"conf": "->" + outside, "db": "->" + outside})
	r.user = Owner{UID: 1000, GID: 1000}

	r.refused(r.apply("web-1", data("db")), dir+"/db", "symbolic link")
	r.refused(r.apply("web-2", data("db/inner")), "symbolic link")
	r.refused(r.apply("web-2", r.ship("conf", layout{"f": "two"})), "symbolic link")
	r.refused(r.apply("web-2", r.ship(".", layout{"conf/f": "two"})), "changed both", dir+"/conf")
	r.start("web-2", r.ship(".", layout{"conf/f": "one"}))
	r.start("web-3", r.ship(".", layout{}))
	r.must(r.DeletePaths(project, ""))
	r.expect(outside, layout{"f": "one"})
	if info, err := os.Stat(outside + "/f"); err != nil || ownerOf(info).UID != os.Geteuid() {
		t.Errorf("the file outside changed hands: %v", err)
	}
}
