package leader

import (
	"strings"
	"testing"

	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestOnlyAPermanentProjectIsAdvisedToKeepItsVolumes(t *testing.T) {
	for _, preview := range []*tugv1.Preview{nil, {}} {
		err := errBeingRemoved(&state.Project{State: &tugv1.ProjectState{Name: "shop", Preview: preview}}, nil)
		if strings.Contains(err.Error(), "tugctl rm") != (preview == nil) {
			t.Errorf("as a preview: %t: %v", preview != nil, err)
		}
	}
}

func TestADeployOfOneServiceMayRunOnlyAnothersHookForEachReplica(t *testing.T) {
	for _, perReplica := range []bool{true, false} {
		hook := &tugv1.Service{Name: "init", PreStart: &tugv1.PreStart{Service: "web", PerReplica: perReplica}}
		request := release.Request{Project: &tugv1.Project{Services: []*tugv1.Service{hook}}, Selected: []string{"db"}}
		err := checkOnlySelectedRun(request, []*tugv1.Change{{Service: "init", Action: tugv1.Action_ACTION_RUN}})
		if (err == nil) != perReplica {
			t.Errorf("per replica: %t: %v", perReplica, err)
		}
	}
}
