package step

import (
	"slices"
	"strings"
	"testing"

	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// onVolume returns a project whose database has its data in a volume.
func onVolume(image, volume string) *tugv1.Project {
	p := projectOf(svc("db", image, withData))
	p.Services[0].Container.Mounts[0].Source, p.Volumes[0].Name = volume, volume
	return p
}

func TestAnAutomaticRollbackDoesNotReturnToADeletedVolume(t *testing.T) {
	s := newSim(t)
	s.release(release.Request{Project: onVolume("d1", "data")})
	s.release(release.Request{Project: onVolume("crash", "new")})
	s.project.State.Pins = slices.DeleteFunc(s.project.State.Pins, func(pin *tugv1.Pin) bool { return pin.Volume == "data" })

	again := onVolume("crash", "new")
	again.AutoRollback = true
	s.release(release.Request{Project: again})
	failed := s.project.Releases[3]
	if got := strings.Join(failed.Failure.GetOutcome(), " "); failed.RolledBackBy != 0 || !strings.Contains(got, "volume data no longer has any") {
		t.Errorf("it did %q, and says: %s", s.transcript, got)
	}
}

func TestARollbackSaysThatItReturnsToOldData(t *testing.T) {
	const want = "db goes back to the data in the volume data; what it has written since stays in the volume new"
	s := newSim(t)
	s.release(release.Request{Project: onVolume("d1", "data")})
	s.release(release.Request{Project: onVolume("d2", "new")})
	plan, err := release.Begin(s.draft(), s.cluster, release.Request{Project: onVolume("d1", "data"), RollbackTo: 1})
	if err != nil || !slices.Contains(plan.Notices, want) {
		t.Errorf("the plan says %q, %v", plan.Notices, err)
	}

	s.release(release.Request{Project: onVolume("d1", "data")})
	upgrade := onVolume("crash", "new")
	upgrade.AutoRollback = true
	s.release(release.Request{Project: upgrade})
	if got := s.project.Releases[4].Failure.GetOutcome(); !slices.Contains(got, want+".") {
		t.Errorf("the automatic rollback says %q", got)
	}
}
