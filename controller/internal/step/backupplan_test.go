package step

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAChangedBackupPolicyShowsInThePlanAndRestartsNothing(t *testing.T) {
	hourly := &tugv1.BackupPolicy{Schedule: "@hourly"}
	for holder, set := range map[string]func(*tugv1.Project){
		"project": func(p *tugv1.Project) { p.Backup = hourly },
		"service": func(p *tugv1.Project) { p.Services[0].Backup = hourly },
		"volume":  func(p *tugv1.Project) { p.Volumes[0].Backup = hourly },
	} {
		s := newSim(t)
		s.deploy(svc("db", "v1", withData), svc("web", "v1"))
		p := projectOf(svc("db", "v1", withData), svc("web", "v1"))
		set(p)
		s.release(release.Request{Project: p})

		var got []string
		for _, c := range s.changes {
			got = append(got, fmt.Sprint(c.Service, " ", c.Action, " ", c.Fields))
		}
		if want := []string{"db ACTION_UPDATE [x-tug.backup]"}; !slices.Equal(got, want) {
			t.Errorf("on the %s: got %q, want %q", holder, got, want)
		}
		running := s.project.Assemble(map[string]uint64{"db": 2, "web": 2})
		if got := running.GetBackup().GetSchedule(); got != p.GetBackup().GetSchedule() {
			t.Errorf("on the %s: what runs has the schedule %q", holder, got)
		}
		if s.release(release.Request{Project: p}); len(s.changes) > 0 {
			t.Errorf("on the %s: the same file changes %v", holder, s.changes)
		}
	}
}
