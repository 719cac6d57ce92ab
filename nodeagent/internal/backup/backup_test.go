package backup

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/test/hosts"
)

func TestOnDocker(t *testing.T) {
	for _, program := range []string{"restic", "rsync", "mkfs.xfs", "setfattr", "setfacl"} {
		_, err := exec.LookPath(program)
		hosts.Require(t, err)
	}
	host := hosts.Start(t, 1)[0]
	setup := &rig{T: t}
	setup.shell(host.Dir, "mkdir xfs; truncate -s 400M image; mkfs.xfs -q image; mount -o loop image xfs")
	small := host.SmallDisk(t, "small", 32<<20)
	host.LoadApp(t, "app")
	setup.must((&restic.Repository{URL: filepath.Join(host.Dir, "repository"), Password: "secret"}).Init(t.Context()))

	for name, test := range map[string]func(*rig){
		"two volumes are of one instant":    twoVolumes,
		"a reflink":                         reflink,
		"all that a file has comes back":    metadata,
		"large files come back whole":       largeFiles,
		"a data folder":                     dataFolder,
		"a pause is not made":               noPause,
		"a writer starts meanwhile":         lateWriter,
		"a file changes during the pause":   changeDuringPause,
		"a program of the node writes":      hostWriter,
		"a disk has no room":                func(r *rig) { noRoom(r, small) },
		"missing data, and a timeout":       failures,
		"a dump":                            takesDump,
		"a dump fails, or gives way":        dumpFails,
		"a verification of a damaged store": damaged,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, host))
		})
	}
}

// largeFiles are emptied in the copy as restic goes, so none must be mistaken for one that it has yet to read.
func largeFiles(r *rig) {
	d := r.volume()
	r.shell(d.path, `mkdir large; cd large; fill() { head -c 3M /dev/urandom > "$1"; }
		fill a; ln a z; fill "$(printf 'b\200')"; for i in 1 2 3 4 5 6 7 8; do fill "$(printf 'b\201')$i"; done
		fill "$(printf 'b\357\277\275')"; for i in 1 2 3 4 5 6 7 8; do fill c$i; done`)
	r.startWriter(project, d)
	b := r.run(orderOf(patience, d)).GetBackups()[0]
	r.want(b, instant)
	r.shell(d.path, "diff -r large "+filepath.Join(r.restore(b)[0], "large"))
}

func twoVolumes(r *rig) {
	a, b := r.volume(), r.volume()
	r.shell(a.path, "mkdir cache; touch cache/x")
	a.Exclude = []string{"cache/"}
	r.startWriter(project, a, b)
	began, least := time.Now(), countIn(b.path, "mapped")
	backups := r.run(orderOf(patience, a, b)).GetBackups()
	for _, b := range backups {
		r.want(b, instant)
		if b.GetPaused().AsDuration() <= 0 || b.GetSize() != 16 || !b.GetOnOwnNode() || b.GetNode() != "node1" ||
			b.GetTakenAt().AsTime().Before(began) || !b.GetTakenAt().AsTime().Equal(backups[0].GetTakenAt().AsTime()) {
			r.Errorf("got %v", b)
		}
	}
	r.awaitCount(b, countIn(b.path, "mapped")+1)
	folders := r.restore(backups...)
	r.wantOneInstant(least, folders...)
	if got := r.shell(folders[0], "ls"); got != "mapped\nwritten\n" {
		r.Errorf("the copy has %q", got)
	}
	marks, err := r.repo.Marks(r.Context())
	if r.must(err); len(marks) != 1 || len(marks[0].Backups) != 2 {
		r.Errorf("the marks are %v", marks)
	}
}

// reflink has more data than there is room for a copy of.
func reflink(r *rig) {
	d := r.folderOn("xfs")
	r.shell(d.path, "head -c 200M /dev/zero > large")
	d.Exclude = []string{"/nothing"}
	r.startWriter(project, d)
	least := countIn(d.path, "mapped")
	b := r.run(orderOf(patience, d)).GetBackups()[0]
	r.want(b, instant)
	b.Place = r.volume().Place
	r.wantOneInstant(least, r.restore(b)...)
}

func metadata(r *rig) {
	const describe = `find . -printf '%p %y %U:%G %m %n %T@ %l\n' | sort; find . | sort | xargs -d '\n' getfattr -hd -m -; cksum a sparse`
	d, file := r.volume(), hostPath(filepath.Join(r.TempDir(), "one [file]*"))
	r.shell(d.path, `
		echo text > a; ln a hard; ln -s /etc/passwd link; mkfifo pipe; mkdir 'empty *'; echo x > '-odd name'
		echo start > sparse; truncate -s 20M sparse; echo end >> sparse
		chown 12:34 . a; chmod 2750 .; chmod 4711 a; setfattr -n user.top -v 1 .; setfacl -m u:5:r sparse; setfacl -d -m u:5:rx .`)
	r.must(os.WriteFile(file.path, []byte("alone"), 0o640))
	// With no writer, nothing needs a pause.
	backups := r.run(orderOf(0, d, file)).GetBackups()
	r.want(backups[0], instant)
	r.want(backups[1], instant)

	leftover, err := r.Copies.Stage(r.Context(), project, &tugv1.Spare{Id: "staged", Place: d.Place})
	r.must(err)
	r.shell(leftover.Path, "touch from-an-interrupted-restore")
	paths := r.restore(backups...)
	if got, want := r.shell(paths[0], describe), r.shell(d.path, describe); got != want {
		r.Errorf("got\n%s\nwant\n%s", got, want)
	}
	info, err := os.Stat(filepath.Join(paths[0], "sparse"))
	if r.must(err); info.Sys().(*syscall.Stat_t).Blocks*512 > 2<<20 {
		r.Error("the sparse file has lost its hole")
	}
	if content, err := os.ReadFile(paths[1]); string(content) != "alone" {
		r.Errorf("the file has %q: %v", content, err)
	}
}

// dataFolder has side data: the list of what releases have shipped into it.
func dataFolder(r *rig) {
	path, err := r.files.Directory(project, "uploads")
	r.must(errors.Join(err, os.MkdirAll(path, 0o755)))
	r.shell(path, "echo text > file")
	var shipped bytes.Buffer
	r.must(gob.NewEncoder(&shipped).Encode(map[string]struct{ Size int64 }{"seed.conf": {1}}))
	locked := r.files.Lock(project)
	r.must(locked.Import("uploads", shipped.Bytes()))
	locked.Unlock()

	item := &tugv1.BackupItem{Name: "./uploads", Place: &tugv1.DataPlace{Place: &tugv1.DataPlace_Path{Path: "uploads"}}}
	b := r.run(orderOf(0, data{item, path})).GetBackups()[0]
	if r.want(b, instant); b.GetSize() != 5 {
		r.Errorf("got %v", b)
	}
	if got := r.shell(r.restore(b)[0], "ls; grep -rl seed.conf .. | wc -l"); got != "file\n1\n" {
		r.Errorf("got %q; want the file alone, and the side data beside the copy", got)
	}
}

func noPause(r *rig) {
	d := r.volume()
	r.startWriter(project, d)
	take := func(maxPause time.Duration, saying string) *tugv1.Backup {
		b := r.run(orderOf(maxPause, d)).GetBackups()[0]
		if r.want(b, live, saying); b.GetPaused() != nil {
			r.Errorf("it was paused: %v", b)
		}
		return b
	}
	if b := take(time.Microsecond, "does not fit in a pause"); b.GetPauseExceeded().AsDuration() != time.Microsecond {
		r.Errorf("got %v", b)
	}
	take(0, "max_pause is 0")
	r.startWriter("other", d)
	take(patience, "of project other can write to it")
}

// beforeStoring calls a function the first time that an order is about to run restic on files.
func (r *rig) beforeStoring(call func()) {
	once := sync.OnceFunc(call)
	r.doing = func(text string) {
		if strings.HasPrefix(text, "stores") {
			once()
		}
	}
}

func lateWriter(r *rig) {
	d := r.volume()
	r.beforeStoring(func() { r.startWriter(project, d) })
	b := r.run(orderOf(patience, d)).GetBackups()[0]
	if r.want(b, instant); b.GetPaused() == nil {
		r.Errorf("it was not paused: %v", b)
	}
	r.wantOneInstant(1, r.restore(b)...)
}

// changeDuringPause writes from the node for as long as the copy is being made.
func changeDuringPause(r *rig) {
	d := r.volume()
	r.startWriter(project, d)
	ctx, stop := context.WithCancel(r.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for ctx.Err() == nil {
			_ = os.Chmod(filepath.Join(d.path, "written"), 0o644)
			time.Sleep(200 * time.Microsecond)
		}
	})
	defer writing.Wait()
	defer stop()
	r.beforeStoring(stop)
	r.want(r.run(orderOf(patience, d)).GetBackups()[0], live, `"written"`, "not paused")
}

func hostWriter(r *rig) {
	d := r.volume()
	r.shell(d.path, "echo 1 > file")
	r.beforeStoring(func() { r.shell(d.path, "cp -p file ../old; echo 2 > file; touch -r ../old file") })
	r.want(r.run(orderOf(patience, d)).GetBackups()[0], live, `"file"`)
}

func noRoom(r *rig, disk *hosts.Disk) {
	d := r.folderOn("small")
	r.startWriter(project, d)
	r.beforeStoring(func() { disk.Fill(r.T) })
	r.want(r.run(orderOf(patience, d)).GetBackups()[0], live, "its copy had to be deleted")
	disk.Free(r.T)

	r.shell(d.path, "head -c 20M /dev/zero > large")
	b := r.run(orderOf(patience, d)).GetBackups()[0]
	r.want(b, live, "a reserve of", "free some space")
	if _, err := r.fill(fillOf(b)); err == nil || !strings.Contains(err.Error(), "no room") {
		r.Errorf("the restore says %v", err)
	}
	if got := r.run(&tugv1.BackupOrder{Verify: []*tugv1.Backup{b}}); !got.GetInconclusive() {
		r.Errorf("the verification says %v", got)
	}
}

func failures(r *rig) {
	d, gone := r.volume(), hostPath(filepath.Join(r.TempDir(), "gone"))
	backups := r.run(orderOf(patience, gone, d)).GetBackups()
	r.want(backups[0], failed, "is missing")
	r.want(backups[1], instant)

	order := orderOf(patience, d)
	order.Timeout = durationpb.New(time.Millisecond)
	r.want(r.run(order).GetBackups()[0], failed, "timeout of 1ms")
	r.unreachable = errors.New("no route")
	r.want(r.run(orderOf(patience, d)).GetBackups()[0], failed, "no route")
}

func dumpOrder(d data) *tugv1.BackupOrder {
	order := orderOf(patience, d)
	order.Dumps = []*tugv1.Dump{{Service: "db", Slot: 1, Preset: "postgres", Covers: []string{d.Name}}}
	return order
}

func takesDump(r *rig) {
	order := dumpOrder(r.volume())
	r.dumps.output = strings.Repeat("row\n", 100_000)
	b := r.run(order).GetBackups()[0]
	if r.want(b, dumped); b.GetSize() != 400_000 || b.GetService() != "db" || b.GetPreset() != "postgres" {
		r.Errorf("got %v", b)
	}
	fill := fillOf(b)
	fill.Dump = order.Dumps[0]
	folders, err := r.fill(fill)
	if r.must(err); r.shell(folders[0], "cat loaded") != r.dumps.output {
		r.Error("another dump was loaded")
	}

	verify := &tugv1.BackupOrder{Verify: []*tugv1.Backup{b}, Dumps: order.Dumps}
	r.dumps.loadErr = errors.New("syntax error")
	if got := r.run(verify); got.GetVerifyProblem() != "syntax error" || got.GetInconclusive() {
		r.Errorf("the verification says %v", got)
	}
	if _, err := r.fill(fill); !errors.Is(err, r.dumps.loadErr) {
		r.Errorf("the restore says %v", err)
	}
	r.dumps.loadErr = &dump.SetupError{Err: errors.New("no image")}
	if got := r.run(verify); !got.GetInconclusive() {
		r.Errorf("the verification says %v", got)
	}
}

func dumpFails(r *rig) {
	order := dumpOrder(r.volume())
	r.want(r.run(order).GetBackups()[0], failed, "has written nothing")
	r.dumps = fakeDumps{output: "half a", takeErr: errors.New("it exited with code 1")}
	r.want(r.run(order).GetBackups()[0], failed, "code 1")
	if snapshots, err := r.repo.Snapshots(r.Context()); err != nil || len(snapshots) > 0 {
		r.Errorf("the repository has %v: %v", snapshots, err)
	}
	r.dumps = fakeDumps{takeErr: &dump.GaveWayError{Reason: "it cannot log in"}}
	r.want(r.run(order).GetBackups()[0], instant, "it cannot log in")
}

func damaged(r *rig) {
	d := r.volume()
	r.shell(d.path, "head -c 100K /dev/urandom > file")
	verify := &tugv1.BackupOrder{Verify: r.run(orderOf(0, d)).GetBackups(), Start: "db", Slot: 1}
	if got := r.run(verify); got.GetVerifyProblem() != "" || !slices.Equal(r.dumps.checked, []string{"file"}) {
		r.Errorf("the verification says %v, having started on %v", got, r.dumps.checked)
	}
	r.shell(r.repo.URL, `echo damage | dd of="$(find data -type f -size +90k)" bs=1 seek=1000 conv=notrunc`)
	if got := r.run(verify); got.GetVerifyProblem() == "" || got.GetInconclusive() {
		r.Errorf("the verification says %v", got)
	}
	r.must(os.Rename(r.repo.URL, r.repo.URL+".away"))
	if got := r.run(verify); !got.GetInconclusive() {
		r.Errorf("the verification says %v", got)
	}
}
