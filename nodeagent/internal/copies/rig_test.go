package copies

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/google/go-cmp/cmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/tree"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
)

const project = "shop"

// fakeDocker keeps volumes as Docker's local driver does. The reconciler's tests use the real one.
type fakeDocker struct {
	root    string
	holders []engine.Holder
	// referenced keeps volumes from being removed.
	referenced bool
}

func (d *fakeDocker) Find(_ context.Context, name string) (engine.Volume, bool, error) {
	_, err := os.Stat(filepath.Join(d.root, "volumes", name))
	return engine.Volume{Path: filepath.Join(d.root, "volumes", name, "_data")}, err == nil, nil
}

func (d *fakeDocker) Create(ctx context.Context, _ *tugv1.NodePlan, name string, _ map[string]string) error {
	if v, exists, _ := d.Find(ctx, name); !exists {
		return os.MkdirAll(v.Path, 0o755)
	}
	return nil
}

func (d *fakeDocker) RemoveShell(_ context.Context, name string) error {
	if d.referenced {
		return errors.New("volume is in use")
	}
	return os.RemoveAll(filepath.Join(d.root, "volumes", name))
}

func (d *fakeDocker) Holders(context.Context) ([]engine.Holder, error)        { return d.holders, nil }
func (d *fakeDocker) ReturnsWithDocker(context.Context, string) (bool, error) { return false, nil }

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	Context() context.Context
}

// rig is a Store on a node of its own, with one project.
type rig struct {
	*Store
	t       tester
	root    string
	docker  *fakeDocker
	cache   *blob.Cache
	offered blob.Set
	plan    *tugv1.NodePlan
	// noExchange makes the file system one that cannot exchange names.
	noExchange bool
	// fuse, unless zero, counts down the checkpoints to a kill.
	fuse int
}

func newRig(t tester) *rig {
	root, err := os.MkdirTemp("", "copies")
	r := &rig{t: t, root: resolve(root), offered: blob.Set{}, plan: &tugv1.NodePlan{Project: project}}
	r.must(err)
	t.Cleanup(func() { os.RemoveAll(root) })
	r.docker = &fakeDocker{root: filepath.Join(r.root, "docker")}
	r.must(os.MkdirAll(filepath.Join(r.docker.root, "volumes"), 0o755))
	r.cache, err = blob.OpenCache(filepath.Join(r.root, "blobs"))
	r.must(err)
	r.restart()
	return r
}

type kill struct{}

func (r *rig) restart() {
	r.Store = newStore(Config{
		Dir: filepath.Join(r.root, "agent", "copies"), Volumes: r.docker, Containers: r.docker, Log: slog.New(slog.DiscardHandler),
		Files: files.Open(filepath.Join(r.root, "agent", "files"), r.cache, r.fetch),
	})
	r.checkpoint = func() {
		if r.fuse--; r.fuse == 0 {
			panic(kill{})
		}
	}
	r.exchangeNames = func(a, b string) error {
		if r.noExchange {
			return errors.ErrUnsupported
		}
		return exchangeNames(a, b)
	}
	r.must(r.load())
	r.Follow(project, r.plan, true)
}

// killAt runs work until its nth checkpoint, and reports whether it had so many.
func (r *rig) killAt(n int, work func()) (killed bool) {
	defer func() {
		r.fuse = 0
		if cause := recover(); cause == (kill{}) {
			killed = true
		} else if cause != nil {
			panic(cause)
		}
	}()
	r.fuse = n
	work()
	return false
}

func (r *rig) fetch(_ context.Context, _ string, digests []string) error {
	for _, digest := range digests {
		source, err := r.offered[digest].Open()
		r.must(err)
		file, err := os.Create(filepath.Join(r.root, "blobs", strings.TrimPrefix(digest, "sha256:")))
		r.must(err)
		_, err = file.ReadFrom(source)
		r.must(errors.Join(err, file.Close(), source.Close()))
	}
	return nil
}

// ship syncs a persistent directory to a release whose only file has that name.
func (r *rig) ship(path, name string) {
	dir := filepath.Join(r.root, "laptop", name)
	r.must(errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, name), []byte(name), 0o644)))
	digest, err := tree.Scan(dir, nil, r.offered)
	r.must(err)
	mounts := []*tugv1.Mount{{Type: tugv1.MountType_MOUNT_TYPE_SHIPPED, Lasting: true, Source: path, Target: "/data", Tree: digest}}
	r.must(r.files.Apply(r.t.Context(), project, name, mounts, nil, files.User{}))
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *rig) refused(err error, words ...string) {
	r.t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			r.t.Fatalf("got %v, want an error with %q", err, word)
		}
	}
}

func equal[T any](r *rig, got, want T) {
	r.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Fatalf("(-want +got):\n%s", diff)
	}
}

func (r *rig) live(place *tugv1.DataPlace) string {
	r.t.Helper()
	at, err := r.find(r.t.Context(), keyOf(project, place))
	r.must(err)
	return at.live
}

// isFile says which of the tests' places are single files.
func isFile(place *tugv1.DataPlace) bool {
	return strings.HasSuffix(place.GetPath()+place.GetHostPath(), ".db")
}

func (r *rig) writeAt(path string, place *tugv1.DataPlace, text string) {
	r.t.Helper()
	if isFile(place) {
		r.must(os.RemoveAll(path))
	} else {
		path = filepath.Join(path, "rows")
	}
	r.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
}

// write is what a container does to the copy in use.
func (r *rig) write(place *tugv1.DataPlace, text string) { r.writeAt(r.live(place), place, text) }

// readAt returns what writeAt wrote, "empty" or "missing".
func readAt(path string) string {
	if isEmpty(path) {
		return "empty"
	}
	for _, name := range []string{path, filepath.Join(path, "rows")} {
		if text, err := os.ReadFile(name); err == nil {
			return string(text)
		}
	}
	return "missing"
}

func (r *rig) read(place *tugv1.DataPlace) string { return readAt(r.live(place)) }

// stage makes a whole staged copy.
func (r *rig) stage(place *tugv1.DataPlace, id, text string) Staged {
	r.t.Helper()
	name := &tugv1.Spare{Id: id, Place: place}
	staged, err := r.Stage(r.t.Context(), project, name)
	r.must(err)
	r.writeAt(staged.Path, place, text)
	r.must(r.MarkWhole(project, name))
	return staged
}

func (r *rig) follow(data *tugv1.DataPlan) {
	r.plan = &tugv1.NodePlan{Project: project, Data: data}
	r.Follow(project, r.plan, true)
}

// swap follows a plan with the swaps, tries them, and returns their states.
func (r *rig) swap(swaps ...*tugv1.Swap) string {
	r.follow(&tugv1.DataPlan{Swaps: swaps})
	r.Swap(r.t.Context(), project)
	return r.states()
}

func (r *rig) states() string {
	var states []string
	for _, status := range r.SwapStatuses(project) {
		state := strings.Replace(strings.TrimPrefix(status.GetState().String(), "SWAP_STATE_"), "UNSPECIFIED", "PENDING", 1)
		if status.GetKept() {
			state += "+kept"
		}
		states = append(states, state)
	}
	return strings.Join(states, " ")
}

func (r *rig) problem() error { return errors.New(r.SwapStatuses(project)[0].GetProblem()) }

func take(serial uint64, place *tugv1.DataPlace, id string) *tugv1.Swap {
	return &tugv1.Swap{Serial: serial, Place: place, Take: id, KeepAs: fmt.Sprint("k", serial)}
}

func retire(serial uint64, place *tugv1.DataPlace) *tugv1.Swap {
	return &tugv1.Swap{Serial: serial, Place: place, KeepAs: fmt.Sprint("k", serial), MovedTo: "n2"}
}

func undo(swap *tugv1.Swap) *tugv1.Swap {
	return &tugv1.Swap{Serial: swap.Serial, Place: swap.Place, Take: swap.Take, KeepAs: swap.KeepAs, Undo: true}
}

// user returns a plan whose only container mounts a place.
func user(place *tugv1.DataPlace, expectsData bool) *tugv1.NodePlan {
	plan, m := &tugv1.NodePlan{Project: project}, &tugv1.Mount{Target: "/data"}
	switch k := keyOf(project, place); k.Kind {
	case volumeKind:
		m.Type, m.Source = tugv1.MountType_MOUNT_TYPE_VOLUME, k.Name
		plan.Volumes = []*tugv1.VolumePlan{{Volume: &tugv1.Volume{Name: k.Name}, MustExist: expectsData}}
	case directoryKind:
		m.Type, m.Source = tugv1.MountType_MOUNT_TYPE_DATA, k.Name
		plan.Paths = []*tugv1.PathPlan{{Name: k.Name, MustExist: expectsData}}
	case hostPathKind:
		m.Type, m.Source, m.CreateHostPath = tugv1.MountType_MOUNT_TYPE_BIND, k.Name, true
	}
	plan.Containers = []*tugv1.ContainerPlan{{Spec: &tugv1.ContainerSpec{Mounts: []*tugv1.Mount{m}}, BindsMustExist: expectsData}}
	return plan
}

// start admits a plan's container, and has Docker give an answer to its start.
func (r *rig) start(plan *tugv1.NodePlan, answer error) error {
	pass, err := r.Admit(r.t.Context(), plan, plan.Containers[0])
	if err != nil {
		return err
	}
	defer pass.End()
	return pass.Start(func() error { return answer })
}

func running(name string, mounts ...engine.HeldMount) engine.Holder {
	return engine.Holder{ID: name, Name: name, State: container.StateRunning, Owner: "something other than Tug", Mounts: mounts}
}

// tidy removes all that no plan could need.
func (r *rig) tidy() {
	r.t.Helper()
	r.must(r.Tidy(r.t.Context(), func(string) ([]*tugv1.Spare, bool) { return nil, true }))
}

// spares returns the content of every spare copy on disk, by ID, whether or not a record knows of it.
func (r *rig) spares() map[string]string {
	found := map[string]string{}
	r.must(filepath.WalkDir(r.root, func(path string, entry fs.DirEntry, err error) error {
		if _, id, isSpare := strings.Cut(entry.Name(), "@"); isSpare && err == nil {
			found[id] = readAt(filepath.Join(path, "data"))
		}
		return err
	}))
	return found
}
