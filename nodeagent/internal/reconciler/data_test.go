package reconciler

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types"
	docker "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	dockervolume "github.com/docker/docker/api/types/volume"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/test/hosts"
)

// fillWith is a dataops.Filler that writes a file named "rows", and fails if it would be empty.
type fillWith struct {
	*rig
	rows string
}

func (f fillWith) Fill(
	ctx context.Context, project string, plan *tugv1.NodePlan, fill *tugv1.Fill, _ <-chan struct{}, _ func(*tugv1.FillStatus),
) error {
	if f.rows == "" {
		return fmt.Errorf("cannot log in with %s", plan.Secrets[0].Value)
	}
	staged, err := f.copies.Stage(ctx, project, &tugv1.Spare{Id: fill.Copy, Place: fill.Places[0]})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(staged.Path, "rows"), []byte(f.rows), 0o644)
}

// restartWith restarts the agent with a filler.
func (r *rig) restartWith(rows string) {
	r.stop()
	r.parts.Restorer = fillWith{r, rows}
	r.start()
}

// planVolume plans a volume, and returns its place and its mount at /data.
func (r *rig) planVolume() (place *tugv1.DataPlace, mount string) {
	name := r.plan.Project + "_data"
	r.plan.Volumes = []*tugv1.VolumePlan{{Volume: &tugv1.Volume{Name: name}}}
	return volume.AtVolume(name), `mounts {type: MOUNT_TYPE_VOLUME source: "` + name + `" target: "/data"}`
}

// runWithRows runs a container that has written "old" to a volume.
func (r *rig) runWithRows(spec string) (db *tugv1.ContainerPlan, place *tugv1.DataPlace, mount string) {
	place, mount = r.planVolume()
	db = r.put("db", "a", "spec {"+mount+" "+spec+"}")
	r.apply()
	r.await(db, "READY")
	r.call(db, "PUT", "/file?path=/data/rows", "old")
	r.plan.Volumes[0].MustExist = true
	return db, place, mount
}

// awaitData applies the plan with a DataPlan, and waits for its answer to have some words.
func (r *rig) awaitData(data *tugv1.DataPlan, words ...string) {
	r.Helper()
	r.plan.Data = data
	r.apply()
	r.awaitReport(fmt.Sprint(words), func(report *tugv1.Report) bool {
		text := report.GetData().String()
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
	})
}

// stage makes a whole staged copy named "new", and returns the swap that takes it. fill may be nil.
func (r *rig) stage(place *tugv1.DataPlace, fill func(path string, name *tugv1.Spare)) *tugv1.Swap {
	r.Helper()
	name := &tugv1.Spare{Id: "new", Place: place}
	staged, err := r.copies.Stage(r.Context(), r.plan.Project, name)
	r.must(err)
	if fill != nil {
		fill(staged.Path, name)
	}
	r.must(r.copies.MarkWhole(r.plan.Project, name))
	return &tugv1.Swap{Serial: 10, Place: place, Take: "new", KeepAs: "old"}
}

func swaps(all ...*tugv1.Swap) *tugv1.DataPlan { return &tugv1.DataPlan{Swaps: all} }

func (r *rig) rowsOf(c *tugv1.ContainerPlan) string {
	return r.call(c, "GET", "/file?path=/data/rows", "")
}

// spareCopies names the spare copies of the project's volumes that are on disk.
func (r *rig) spareCopies() string {
	found, err := filepath.Glob(filepath.Join(r.host.Dir, "docker", ".tug-copies", r.plan.Project+"_*"))
	r.must(err)
	for i, path := range found {
		_, found[i], _ = strings.Cut(filepath.Base(path), "@")
	}
	return fmt.Sprint(found)
}

// runOnce runs a one-off container like c, and returns why it could not start.
func (r *rig) runOnce(c *tugv1.ContainerPlan, attend func()) (err error) {
	plan := &tugv1.NodePlan{Project: r.plan.Project, Volumes: r.plan.Volumes, Containers: []*tugv1.ContainerPlan{proto.CloneOf(c)}}
	plan.Containers[0].Endpoints, plan.Containers[0].Spec.NetworkMode = nil, "none"
	r.set.OneOffs.Run(r.Context(), plan, &tugv1.Command{},
		func(context.Context, *engine.Process) error { attend(); return nil }, func(result error) { err = result })
	return err
}

func restoreSwapsVolume(r *rig) {
	r.restartWith("")
	db, place, _ := r.runWithRows("")
	places := []*tugv1.DataPlace{place}
	r.plan.Secrets = []*tugv1.Secret{{Name: "key", Version: 1, Value: []byte("hunter2")}}
	r.awaitData(&tugv1.DataPlan{Fills: []*tugv1.Fill{{Id: "f0", Copy: "new", Places: places}}}, "FAILED", "log in with ***")

	r.restartWith("new")
	fills := []*tugv1.Fill{{Id: "f1", Copy: "new", Places: places}}
	r.awaitData(&tugv1.DataPlan{Fills: fills}, "WHOLE")
	r.contains(r.rowsOf(db), "old")

	// The copy stays whole, though a filler would now fail.
	r.restartWith("")
	r.plan.Containers = nil
	r.awaitData(&tugv1.DataPlan{Fills: fills, Seal: &tugv1.Seal{Id: "t", Places: places, Closed: true}}, "WHOLE", "quiet")
	r.plan.Containers = []*tugv1.ContainerPlan{db}
	r.awaitData(swaps(&tugv1.Swap{Serial: 10, Place: place, Take: "new", KeepAs: "old"}), "IN_USE", "kept_size")
	r.await(db, "READY")
	r.contains(r.rowsOf(db), "new")

	// The return to the kept copy comes with a new container, so the old one has to make way first.
	db = r.put("db", "b", `spec {mounts {type: MOUNT_TYPE_VOLUME source: "`+place.GetVolume()+`" target: "/data"}}`)
	r.plan.Data = swaps(&tugv1.Swap{Serial: 11, Place: place, Take: "old", KeepAs: "newer"})
	r.apply()
	r.await(db, "READY")
	r.contains(r.rowsOf(db)+r.spareCopies(), "old[newer]")
	if r.everWas(db, "FAILED") {
		r.Error("the container has failed on the way")
	}
	r.awaitData(&tugv1.DataPlan{Delete: []*tugv1.Spare{{Id: "newer", Place: place}}}, "deleted")
	r.contains(r.spareCopies(), "[]")
}

func swapIsUndone(r *rig) {
	place, mount := r.planVolume()
	r.plan.Volumes[0].MustExist = true
	db := r.put("db", "a", "spec {"+mount+` entrypoint {values: "/missing"}}`)
	swap := &tugv1.Swap{Serial: 10, Place: place, Take: "new", KeepAs: "old", Labels: map[string]string{"team": "shop"}}
	r.awaitData(swaps(swap), "has no copy new")
	if status := r.await(db, "FAILED"); status.StartedAt != nil || !strings.Contains(status.Diagnosis.Message, "has no copy new") {
		r.Errorf("got %v", status)
	}

	r.stage(place, nil)
	r.await(db, "FAILED", func(s *tugv1.ContainerStatus) bool { return strings.Contains(s.Diagnosis.Message, "/missing") })
	made, err := r.host.Docker.VolumeInspect(r.Context(), place.GetVolume())
	r.must(err)
	r.contains(fmt.Sprint(made.Labels), "team:shop", "tug.project:"+r.plan.Project)

	swap.Undo = true
	r.awaitData(swaps(swap), "UNDONE")
	r.set.Drop(r.plan.Project)
	r.awaitReport("the project to go", (*tugv1.Report).GetGone)
	r.eventually("[] false", func() string { return r.spareCopies() + " " + fmt.Sprint(r.hasVolume(place.GetVolume())) })
}

func sealShutsWritersOut(r *rig) {
	db, place, _ := r.runWithRows("restart: RESTART_POLICY_ALWAYS")
	seal := &tugv1.Seal{Id: "t", Places: []*tugv1.DataPlace{place}}
	data := &tugv1.DataPlan{Seal: seal}
	stranger := r.run("borrower-"+r.plan.Project, &docker.Config{}, &docker.HostConfig{VolumesFrom: []string{db.Name + ":ro"}}, true)
	r.must(r.runOnce(db, func() {
		r.awaitData(data, "a `tugctl run` container of db", "the container borrower-"+r.plan.Project)
		users, err := r.copies.Users(r.Context(), r.plan.Project, seal.Places)
		r.must(err)
		writes := map[copies.Role]bool{}
		for _, u := range users {
			writes[u.Role] = u.Writes
		}
		if len(writes) != 3 || !writes[copies.Replica] || !writes[copies.OneOff] || writes[copies.Foreign] {
			r.Errorf("got %+v", users)
		}
	}))

	seal.Closed, r.plan.Containers = true, nil
	r.apply()
	if r.awaitReport("the replica to go", func(report *tugv1.Report) bool { return len(report.Containers) == 0 }).Data.GetSeal().GetQuiet() {
		r.Error("the seal is quiet while a stranger runs")
	}
	r.must(r.host.Docker.ContainerRemove(r.Context(), stranger, docker.RemoveOptions{Force: true}))
	r.awaitData(data, "quiet")

	r.stop()
	r.start()
	r.contains(fmt.Sprint(r.runOnce(db, func() {})), "is being moved or restored")
	r.plan.Containers = []*tugv1.ContainerPlan{db}
	r.awaitData(data, "quiet")
	r.await(db, "PENDING", func(s *tugv1.ContainerStatus) bool {
		return strings.Contains(s.GetDiagnosis().GetMessage(), "to be moved")
	})
	r.plan.Data = nil
	r.apply()
	r.await(db, "READY")
	r.contains(r.rowsOf(db), "old")
}

func retiredVolumeNeverStarts(r *rig) {
	db, place, mount := r.runWithRows("")
	stopped := r.run("stopped-"+r.plan.Project, &docker.Config{}, &docker.HostConfig{Binds: []string{place.GetVolume() + ":/data"}}, false)
	r.plan.Containers = nil
	r.awaitData(swaps(&tugv1.Swap{Serial: 10, Place: place, KeepAs: "old", MovedTo: "n2"}), "DONE", "kept_size")
	if r.host.Docker.ContainerStart(r.Context(), stopped, docker.StartOptions{}) == nil {
		r.Error("Docker has started a container with the retired volume")
	}
	r.must(r.host.Docker.ContainerRemove(r.Context(), stopped, docker.RemoveOptions{Force: true}))

	r.stop()
	r.start()
	r.plan.Data, r.plan.Containers = nil, []*tugv1.ContainerPlan{db}
	r.plan.Preparation = &tugv1.Preparation{Attempt: 1, Volumes: r.plan.Volumes}
	r.apply()
	r.contains(r.await(db, "FAILED").Diagnosis.Message, "moved to node n2")
	r.awaitReport("the preparation to fail", func(report *tugv1.Report) bool { return strings.Contains(report.Prepared.GetProblem(), "n2") })
	r.eventually("false", func() string { return fmt.Sprint(r.hasVolume(place.GetVolume())) })

	guest := &tugv1.NodePlan{
		Project: "guest", Containers: r.plan.Containers,
		Volumes: []*tugv1.VolumePlan{{Volume: &tugv1.Volume{Name: place.GetVolume(), External: true}}},
	}
	_, err := r.copies.Admit(r.Context(), guest, db)
	r.contains(fmt.Sprint(err), "moved to node n2")

	r.plan.Preparation, r.plan.Volumes[0].MustExist = nil, false
	db = r.put("db", "b", "spec {"+mount+"}")
	r.apply()
	r.await(db, "READY")
	r.contains(r.rowsOf(db)+r.spareCopies(), "no such file", "[old]")
}

func directoryTakesItsRecord(r *rig) {
	shipping := func(source, content string) string {
		return `spec {mounts {type: MOUNT_TYPE_SHIPPED lasting: true source: "` + source + `" target: "/data" tree: "` + r.ship(content) + `"}}`
	}
	web := r.put("web", "a", shipping("there", "one"))
	r.apply()
	r.await(web, "READY")
	r.call(web, "PUT", "/file?path=/data/rows", "written")

	swap := r.stage(volume.AtPath("here"), func(path string, name *tugv1.Spare) {
		from, err := r.copies.Locate(r.Context(), r.plan.Project, volume.AtPath("there"))
		r.must(errors.Join(err, os.CopyFS(path, os.DirFS(from.Path))))
		exported, err := r.copies.Export(r.plan.Project, volume.AtPath("there"))
		r.must(errors.Join(err, r.copies.Import(r.plan.Project, name, exported)))
	})
	// Without the record, "one" would pass for a container's change, and this release for a conflict.
	web = r.put("web", "b", shipping("here", "two"))
	r.plan.Paths, r.plan.Data = []*tugv1.PathPlan{{Name: "here", MustExist: true}}, swaps(swap)
	r.apply()
	r.await(web, "READY")
	r.contains(r.rowsOf(web)+" "+r.call(web, "GET", "/file?path=/data/file", ""), "written two")
}

func emptyCopyStaysEmpty(r *rig) {
	place, mount := r.planVolume()
	db := r.put("db", "a", `spec {image: "`+r.derive(map[string]string{"data/rows": "the image's"})+`" `+mount+"}")
	r.plan.Data = swaps(&tugv1.Swap{Serial: 10, Place: place, Take: "new", KeepAs: "old"})
	r.awaitData(r.plan.Data, "has no copy")
	r.stage(place, func(path string, _ *tugv1.Spare) { r.must(os.Chown(path, 70, 70)) })
	r.await(db, "READY")
	r.contains(r.rowsOf(db), "no such file")
	live, err := r.copies.Locate(r.Context(), r.plan.Project, place)
	var stat unix.Stat_t
	if r.must(errors.Join(err, unix.Stat(live.Path, &stat))); stat.Uid != 70 {
		r.Errorf("the volume belongs to user %d", stat.Uid)
	}
}

func volumesWithOptions(r *rig) {
	device := filepath.Join(r.host.Dir, r.plan.Project+"-device")
	r.must(os.Mkdir(device, 0o755))
	create := func(name string, options map[string]string) *tugv1.DataPlace {
		_, err := r.host.Docker.VolumeCreate(r.Context(), dockervolume.CreateOptions{Name: r.plan.Project + name, DriverOpts: options})
		r.must(err)
		return volume.AtVolume(r.plan.Project + name)
	}
	bound := create("-bound", map[string]string{"type": "none", "o": "bind", "device": device})
	memory := create("-memory", map[string]string{"type": "tmpfs", "device": "tmpfs"})
	if live, err := r.copies.Locate(r.Context(), r.plan.Project, bound); err != nil || live.Path != device {
		r.Errorf("got %v, %v", live, err)
	}
	if _, err := r.copies.Locate(r.Context(), r.plan.Project, memory); !errors.Is(err, copies.ErrNotMounted) {
		r.Errorf("got %v", err)
	}
	_, err := r.copies.Stage(r.Context(), r.plan.Project, &tugv1.Spare{Id: "new", Place: bound})
	r.contains(fmt.Sprint(err), "driver", "tugctl backup password")

	r.run("binder-"+r.plan.Project, &docker.Config{}, &docker.HostConfig{Binds: []string{bound.GetVolume() + ":/data"}}, true)
	users, err := r.copies.Users(r.Context(), r.plan.Project, []*tugv1.DataPlace{volume.AtHostPath(device)})
	r.contains(fmt.Sprint(users, err), "binder-")
}

func scratchPlanKeepsItsBlobs(r *rig) {
	digest := r.ship("for the scratch container")
	mounts := []*tugv1.Mount{{Type: tugv1.MountType_MOUNT_TYPE_SHIPPED, Source: "conf", Target: "/conf", Tree: digest}}
	r.must(r.set.node.Files.Prepare(r.Context(), r.plan.Project, mounts, nil))
	r.plan.Scratch = []*tugv1.NodePlan{{
		Project: r.plan.Project, Containers: []*tugv1.ContainerPlan{{Spec: &tugv1.ContainerSpec{Mounts: mounts}}},
	}}
	r.apply()
	if snap := r.set.gc.inUse(); len(snap.plans) != 2 || len(snap.mounts) != 1 || snap.mounts[0].Tree != digest {
		r.Errorf("in use are %v", snap)
	}
}

func discardsOnAFullDisk(r *rig, disk *hosts.Disk) {
	store, err := copies.Open(copies.Config{
		Dir: filepath.Join(disk.Path, "copies"), Containers: r.set.node.Engine.Containers, Files: r.set.node.Files, Log: r.set.node.Log,
	})
	r.must(err)
	name := &tugv1.Spare{Id: "new", Place: volume.AtHostPath(filepath.Join(disk.Path, "db"))}
	staged, err := store.Stage(r.Context(), r.plan.Project, name)
	r.must(err)
	if err := os.WriteFile(filepath.Join(staged.Path, "rows"), make([]byte, 9<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		r.Fatalf("got %v, want a full disk", err)
	}
	r.must(store.Discard(r.plan.Project, name))
	r.must(os.WriteFile(filepath.Join(disk.Path, "room"), make([]byte, 1<<20), 0o600))
}

func TestVolumesOnADiskOfTheirOwn(t *testing.T) {
	t.Parallel()
	host := startHost(t)
	volumes := filepath.Join(host.Dir, "docker", "volumes")
	if err := unix.Mount("tmpfs", volumes, "tmpfs", 0, "size=16m,mode=701"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(volumes, unix.MNT_DETACH) })
	host.RestartDocker(t)
	r := newRig(t, host)
	r.restartWith("new")
	db, place, _ := r.runWithRows("")
	r.plan.Containers = nil
	r.awaitData(&tugv1.DataPlan{Fills: []*tugv1.Fill{{Id: "f", Copy: "new", Places: []*tugv1.DataPlace{place}}}}, "WHOLE")
	r.awaitData(swaps(&tugv1.Swap{Serial: 10, Place: place, Take: "new", KeepAs: "old"}), "kept_size")
	r.awaitData(swaps(&tugv1.Swap{Serial: 11, Place: place, KeepAs: "newer", MovedTo: "n2"}), "kept_size")

	// From now on Docker takes the copies' folder for a volume.
	const home = ".tug-volume-copies"
	r.stop()
	host.RestartDocker(t)
	r.start()
	_, err := host.Docker.VolumesPrune(r.Context(), filters.NewArgs(filters.Arg("all", "true")))
	r.must(err)
	if !r.hasVolume(home) || host.Docker.VolumeRemove(r.Context(), home, false) == nil {
		r.Error("Docker does not see the folder, or has removed it")
	}
	_ = host.Docker.VolumeRemove(r.Context(), home, true) // Some versions hide the failure.
	_, err = host.Docker.DiskUsage(r.Context(), types.DiskUsageOptions{})
	r.must(err)

	r.plan.Containers = []*tugv1.ContainerPlan{db}
	r.awaitData(swaps(&tugv1.Swap{Serial: 12, Place: place, Take: "old", KeepAs: "none"}), "IN_USE")
	r.await(db, "READY")
	r.contains(r.rowsOf(db), "old")
	r.awaitData(&tugv1.DataPlan{Delete: []*tugv1.Spare{{Id: "newer", Place: place}}}, "deleted")
	r.eventually("no such file", func() string {
		if _, err := os.Lstat(filepath.Join(volumes, home)); os.IsNotExist(err) {
			return "no such file"
		}
		return "the folder is still there"
	})
}

// This test has a host of its own, since it restarts Docker and prunes it.
func TestKeptCopiesAndMountPoints(t *testing.T) {
	t.Parallel()
	host := startHost(t)
	r := newRig(t, host)
	db, place, _ := r.runWithRows("")
	r.plan.Containers = nil
	r.awaitData(swaps(&tugv1.Swap{Serial: 10, Place: place, KeepAs: "old", MovedTo: "n2"}), "kept_size")

	small := host.SmallDisk(t, "disk", 8<<20)
	disk := volume.AtHostPath(small.Path)
	discardsOnAFullDisk(r, small)
	_, err := host.Docker.VolumesPrune(r.Context(), filters.NewArgs(filters.Arg("all", "true")))
	r.must(err)
	r.plan.Containers = []*tugv1.ContainerPlan{db}
	r.awaitData(swaps(&tugv1.Swap{Serial: 11, Place: place, Take: "old", KeepAs: "none"}), "IN_USE")
	r.await(db, "READY")
	r.contains(r.rowsOf(db), "old")

	_, err = r.copies.Stage(r.Context(), r.plan.Project, &tugv1.Spare{Id: "new", Place: disk})
	r.contains(fmt.Sprint(err), "is a mount point", "tugctl backup password")
	r.must(os.WriteFile(filepath.Join(disk.GetHostPath(), "rows"), []byte("old"), 0o644))
	files := r.put("files", "a",
		`spec {mounts {type: MOUNT_TYPE_BIND create_host_path: true source: "`+disk.GetHostPath()+`" target: "/data"}}`)
	r.plan.Data = swaps(&tugv1.Swap{Serial: 12, Place: disk, KeepAs: "old", MovedTo: "n2"})
	r.apply()
	r.contains(r.await(files, "FAILED").Diagnosis.Message, "moved to node n2", "remove the old copy")
}
