package backup

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
	"github.com/tugctl/tug/nodeagent/internal/pause"
	"github.com/tugctl/tug/test/hosts"
)

const (
	patience = time.Minute
	project  = "shop"

	instant = tugv1.BackupMethod_BACKUP_METHOD_INSTANT
	live    = tugv1.BackupMethod_BACKUP_METHOD_LIVE
	dumped  = tugv1.BackupMethod_BACKUP_METHOD_DUMP
	failed  = tugv1.BackupMethod_BACKUP_METHOD_UNSPECIFIED
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "hold" {
		_ = pause.Hold(context.Background(), os.Stdin, os.Stdout)
		return
	}
	m.Run()
}

// rig is a Runner on a real Docker, with a real repository in a folder. Only dumps are faked.
type rig struct {
	*testing.T
	*Runner
	host  *hosts.Host
	files *files.Store
	repo  *restic.Repository
	// unreachable is why the repository cannot be opened, if it cannot.
	unreachable error
	dumps       fakeDumps
	// doing, if set, hears what an order is doing.
	doing func(string)
}

var names atomic.Int32

func uniqueName() string { return fmt.Sprint("n", names.Add(1)) }

func newRig(t *testing.T, host *hosts.Host) *rig {
	dir, log := t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil))
	r := &rig{T: t, host: host, repo: &restic.Repository{URL: filepath.Join(dir, "repository"), Password: "secret"}}
	r.must(os.CopyFS(r.repo.URL, os.DirFS(filepath.Join(host.Dir, "repository"))))
	daemon, err := engine.Connect(t.Context(), client.WithHost(host.DockerHost))
	r.must(err)
	e := engine.New(daemon, engine.Node{Cluster: "test", Name: "node1"}, log)
	t.Cleanup(e.Close)
	r.files = files.Open(filepath.Join(dir, "files"), nil, nil)
	store, err := copies.Open(copies.Config{
		Dir: filepath.Join(dir, "copies"), Volumes: e.Volumes, Containers: e.Containers, Log: log,
		Files: r.files,
	})
	r.must(err)
	pauser := pause.Open(pause.Config{
		Command: []string{"/proc/self/exe", "hold"}, Record: filepath.Join(dir, "pause.json"),
		DockerHost: host.DockerHost, Pauses: e.Pauses, Log: log,
	})
	t.Cleanup(pauser.Close)
	r.Runner = &Runner{Node: "node1", Copies: store, Pauser: pauser, Dumps: &r.dumps, Repositories: r, Log: log}
	t.Cleanup(func() {
		if left, _ := filepath.Glob(filepath.Join(dir, "copies", "scratch-*")); len(left) > 0 {
			t.Errorf("scratch directories are left: %v", left)
		}
	})
	return r
}

func (r *rig) Open(context.Context, string) (*restic.Repository, bool, func(), error) {
	return r.repo, true, func() {}, r.unreachable
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) shell(dir, script string) string {
	r.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v: %s", script, err, output)
	}
	return string(output)
}

// data is an item, and where it is on the node.
type data struct {
	*tugv1.BackupItem
	path string
}

func (r *rig) volume() data {
	v, err := r.host.Docker.VolumeCreate(r.Context(), volume.CreateOptions{Name: uniqueName()})
	r.must(err)
	place := &tugv1.DataPlace{Place: &tugv1.DataPlace_Volume{Volume: v.Name}}
	return data{&tugv1.BackupItem{Name: v.Name, Place: place}, v.Mountpoint}
}

func hostPath(path string) data {
	return data{&tugv1.BackupItem{Name: path, Place: &tugv1.DataPlace{Place: &tugv1.DataPlace_HostPath{HostPath: path}}}, path}
}

func (r *rig) folderOn(disk string) data {
	path := filepath.Join(r.host.Dir, disk, uniqueName())
	r.must(os.Mkdir(path, 0o755))
	r.Cleanup(func() { r.must(os.RemoveAll(path)) })
	return hostPath(path)
}

// startWriter starts a container of a project that counts in each of the data, and returns once it does.
func (r *rig) startWriter(owner string, all ...data) {
	config := &container.Config{Image: "app", Cmd: []string{"tally"}, Labels: map[string]string{
		"tug.cluster": "test", "tug.node": "node1", "tug.project": owner, "tug.service": "db", "tug.slot": "1",
	}}
	hostConfig := &container.HostConfig{NetworkMode: "none"}
	for i, d := range all {
		config.Cmd = append(config.Cmd, fmt.Sprint("/", i))
		hostConfig.Binds = append(hostConfig.Binds, fmt.Sprint(d.Name, ":/", i))
	}
	created, err := r.host.Docker.ContainerCreate(r.Context(), config, hostConfig, nil, nil, "")
	r.must(err)
	r.Cleanup(func() {
		r.must(r.host.Docker.ContainerRemove(context.Background(), created.ID, container.RemoveOptions{Force: true}))
	})
	r.must(r.host.Docker.ContainerStart(r.Context(), created.ID, container.StartOptions{}))
	r.awaitCount(all[len(all)-1], 1)
}

func countIn(folder, file string) uint64 {
	content, _ := os.ReadFile(filepath.Join(folder, file))
	return binary.LittleEndian.Uint64(append(content, make([]byte, 8)...))
}

func (r *rig) awaitCount(d data, least uint64) {
	hosts.Eventually(r.T, patience, "the writer to count", func() error {
		if n := countIn(d.path, "mapped"); n < least {
			return fmt.Errorf("it is at %d", n)
		}
		return nil
	})
}

// wantOneInstant checks restored folders of one writer, which had counted to least before the backup began.
func (r *rig) wantOneInstant(least uint64, folders ...string) {
	r.Helper()
	var counts []uint64
	for _, folder := range folders {
		counts = append(counts, countIn(folder, "written"), countIn(folder, "mapped"))
	}
	slices.Reverse(counts)
	if !slices.IsSorted(counts) || counts[len(counts)-1]-counts[0] > 1 || counts[0] < least {
		r.Errorf("the counts, last file first, are %v; want one instant, after %d", counts, least)
	}
}

func orderOf(maxPause time.Duration, all ...data) *tugv1.BackupOrder {
	order := &tugv1.BackupOrder{Id: "b1", MaxPause: durationpb.New(maxPause)}
	for _, d := range all {
		order.Items = append(order.Items, d.BackupItem)
	}
	return order
}

func (r *rig) run(order *tugv1.BackupOrder) *tugv1.BackupProgress {
	return r.Runner.Run(r.Context(), project, nil, order, func(text string) {
		if r.doing != nil {
			r.doing(text)
		}
	})
}

// want checks how a backup was taken, and that its note or its problem says some things.
func (r *rig) want(b *tugv1.Backup, method tugv1.BackupMethod, saying ...string) {
	r.Helper()
	said := b.GetRemarks().GetProblem() + b.GetRemarks().GetNote()
	if b.GetMethod() != method || (b.GetSnapshot() == "") != (method == failed) || (len(saying) == 0) != (said == "") ||
		slices.ContainsFunc(saying, func(words string) bool { return !strings.Contains(said, words) }) {
		r.Fatalf("got %v; want %v, saying %q", b, method, saying)
	}
}

func fillOf(backups ...*tugv1.Backup) *tugv1.Fill {
	fill := &tugv1.Fill{Id: "f1", Copy: "staged", Backups: backups}
	for _, b := range backups {
		fill.Places = append(fill.Places, b.GetPlace())
	}
	return fill
}

func (r *rig) fill(fill *tugv1.Fill) (folders []string, err error) {
	var last atomic.Pointer[tugv1.FillStatus]
	if err := r.Fill(r.Context(), project, nil, fill, nil, last.Store); err != nil {
		return nil, err
	}
	if s := last.Load(); s.GetDone() != s.GetTotal() || s.GetProblem() != "" {
		r.Errorf("the fill ended with %v", s)
	}
	for _, place := range fill.GetPlaces() {
		spare := &tugv1.Spare{Id: fill.GetCopy(), Place: place}
		staged, err := r.Copies.Stage(r.Context(), project, spare)
		r.must(err)
		r.Cleanup(func() { r.must(r.Copies.Discard(project, spare)) })
		folders = append(folders, staged.Path)
	}
	return folders, nil
}

func (r *rig) restore(backups ...*tugv1.Backup) []string {
	r.Helper()
	folders, err := r.fill(fillOf(backups...))
	r.must(err)
	return folders
}

// fakeDumps writes output and then fails with takeErr. It loads a dump into a file of each copy.
type fakeDumps struct {
	output           string
	takeErr, loadErr error
	checked          []string
}

func (f *fakeDumps) Take(_ context.Context, _ string, _ *tugv1.NodePlan, _ *tugv1.Dump, out io.Writer) error {
	_, err := io.WriteString(out, f.output)
	return errors.Join(err, f.takeErr)
}

func (f *fakeDumps) Load(_ context.Context, _ string, _ *tugv1.NodePlan, _ *tugv1.Dump, into []dump.Copy, in io.Reader) error {
	if f.loadErr != nil {
		return f.loadErr
	}
	content, err := io.ReadAll(in)
	for _, c := range into {
		err = errors.Join(err, os.WriteFile(filepath.Join(c.Path, "loaded"), content, 0o600))
	}
	return err
}

func (f *fakeDumps) Check(_ context.Context, _ string, _ *tugv1.NodePlan, _ string, _ uint32, on []dump.Copy) error {
	entries, err := os.ReadDir(on[0].Path)
	for _, entry := range entries {
		f.checked = append(f.checked, entry.Name())
	}
	return errors.Join(err, f.loadErr)
}
