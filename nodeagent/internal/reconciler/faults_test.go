package reconciler

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/docker/docker/api/types/volume"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func missingData(r *rig) {
	name := "tug_" + r.plan.Project + "_data"
	p := fetching("app", 0, "")
	p.Volumes = []*tugv1.VolumePlan{{Volume: &tugv1.Volume{Name: name}, MustExist: true}}
	p.Paths = []*tugv1.PathPlan{{Name: "data", MustExist: true}}
	r.contains(r.prepared(p).Problem, "tugctl restore", "put it back", "tugctl volume rm --forget "+name)
	problem := func() string {
		reports := r.allReports()
		return reports[len(reports)-1].Prepared.GetProblem()
	}
	_, err := r.host.Docker.VolumeCreate(r.Context(), volume.CreateOptions{Name: name})
	r.must(err)
	r.eventually("tugctl volume rm --forget ./data", problem)
	r.must(os.MkdirAll(r.set.node.Files.Source(r.plan.Project, "", &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_DATA, Source: "data"}), 0o755))
	r.awaitReport("the preparation to pass", func(report *tugv1.Report) bool {
		return report.Prepared.GetProblem() == "" && report.Prepared.GetImageIds()["web"] != ""
	})

	data, settings := filepath.Join(r.host.Dir, name), filepath.Join(r.host.Dir, name+"-settings")
	db := r.put("db", "a", fmt.Sprintf(`binds_must_exist: true spec {
		mounts {type: MOUNT_TYPE_BIND source: %q target: "/settings" create_host_path: true read_only: true}
		mounts {type: MOUNT_TYPE_BIND source: %q target: "/data" create_host_path: true}}`, settings, data))
	r.apply()
	r.contains(r.await(db, "FAILED").Diagnosis.Message, data+" has held data", "--forget db.1")
	r.must(os.Mkdir(data, 0o755))
	r.await(db, "READY")
}

func deletedTwice(r *rig) {
	web := r.put("web", "a", "")
	r.apply()
	before := r.await(web, "READY")
	name := "tug_" + r.plan.Project + "_data"
	labels := map[string]string{"tug.cluster": "test", "tug.node": r.plan.Project, "tug.project": r.plan.Project}
	r.plan.DeleteVolumes = []string{name}
	// The plans between the two have not reached the node.
	for _, serial := range []string{"first", "second"} {
		_, err := r.host.Docker.VolumeCreate(r.Context(), volume.CreateOptions{Name: name, Labels: labels})
		r.must(err)
		r.plan.Serial = serial
		r.apply()
		r.awaitReport("the deletion", func(report *tugv1.Report) bool {
			return report.Serial == serial && slices.Contains(report.DeletedVolumes, name)
		})
		if r.hasVolume(name) {
			r.Errorf("the %s deletion was reported and not done", serial)
		}
	}
	if !r.await(web, "READY").StartedAt.AsTime().Equal(before.StartedAt.AsTime()) {
		r.Error("the container was restarted")
	}
}

func hold(r *rig) {
	web := r.put("web", "a", "")
	r.apply()
	before := r.await(web, "READY")
	restartAndHold := func(serial string) *tugv1.Report {
		r.start()
		p := fetching("app", 0, "")
		p.Attempt = 7
		r.set.Replace(map[string]*tugv1.NodePlan{r.plan.Project: {Project: r.plan.Project, Hold: true, Serial: serial, Preparation: p, DeletePaths: true}})
		return r.awaitReport("the hold", func(report *tugv1.Report) bool { return report.Serial == serial && report.Prepared.GetAttempt() == 7 })
	}
	r.stop()
	if report := restartAndHold("one"); report.PathsDeleted || r.await(web, "READY").Id != before.Id {
		r.Errorf("got %v", report)
	}
	if saved := r.set.Saved(); len(saved) != 1 || len(saved[0].Containers) != 1 || saved[0].Containers[0].Service != "web" {
		r.Errorf("the saved plans are %v", saved)
	}

	r.Log("a hold removes nothing even if the saved plan is lost")
	r.stop()
	r.must(os.Remove(r.dir.PlanFile(r.plan.Project)))
	restartAndHold("two")
	r.apply()
	if !r.await(web, "READY").StartedAt.AsTime().Equal(before.StartedAt.AsTime()) {
		r.Error("the container was restarted")
	}
}
