package rollout

import (
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestADeployFailsBeforeItStartsAContainerThatWouldLoseItsImagesVolume(t *testing.T) {
	from := func(s *tugv1.Service) { s.Container.VolumesFrom = []string{"service:base"} }
	tmpfs := func(s *tugv1.Service) { s.Container.Tmpfs = map[string]string{"/var/lib/db": ""} }
	for name, c := range map[string]struct {
		base, db *tugv1.Service
		failure  string
	}{
		"rolling":              {svc("base", "v1"), svc("db", "volume1", rolling), "VOLUME at /var/lib/db, which would be lost with each container"},
		"volumes_from":         {svc("base", "v1"), svc("db", "volume1", from), "the service has volumes_from"},
		"rolling, with tmpfs":  {svc("base", "v1"), svc("db", "volume1", rolling, tmpfs), ""},
		"a lender that has it": {svc("base", "volume1"), svc("db", "volume1", from), ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t)
			s.deploy(svc("base", "v1"), svc("db", "v1"))
			before := s.project.State.Containers
			s.deploy(c.base, c.db)
			got := s.project.Newest().GetFailure().GetDiagnosis().GetMessage()
			if (got == "") != (c.failure == "") || !strings.Contains(got, c.failure) {
				t.Fatalf("the failure is %q, want %q", got, c.failure)
			}
			if now := s.project.State.Containers; got != "" && (len(now) != 2 || !now[1].Since.AsTime().Equal(before[1].Since.AsTime()) || now[1].Release != 1) {
				t.Errorf("it ran %v, and now runs %v", before, now)
			}
		})
	}
}
