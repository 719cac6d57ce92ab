package release

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// jobsOf returns the jobs of what runs. After a failed release only a container's own definition may say so.
func jobsOf(p *state.Project, current *tugv1.Project) map[string]bool {
	jobs := map[string]bool{}
	for _, s := range current.Services {
		jobs[s.Name] = model.IsJob(s)
	}
	for _, c := range p.State.Containers {
		if !targets.Leaving(c) && model.IsJob(p.DefinitionOf(c)) {
			jobs[c.Replica.Service] = true
		}
	}
	return jobs
}

// PendingJob returns a job that any new release of current would run, or "".
func PendingJob(p *state.Project, current *tugv1.Project) string {
	jobs := jobsOf(p, current)
	for _, c := range p.WithoutRuns() {
		if jobs[c.Replica.Service] && !targets.Leaving(c) && c.Phase != tugv1.Phase_PHASE_DONE {
			return c.Replica.Service
		}
	}
	return ""
}

func noService(project *tugv1.Project, name string) error {
	var names []string
	for _, s := range project.Services {
		names = append(names, s.Name)
	}
	return fmt.Errorf("%s has no service %q; it has %s", project.Name, name, strings.Join(names, ", "))
}

// Scaled returns current, the project that runs, with other replica counts. It is yet to be validated.
func Scaled(p *state.Project, current *tugv1.Project, counts map[string]uint32) (*tugv1.Project, error) {
	project, jobs := proto.CloneOf(current), jobsOf(p, current)
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		service := model.Service(project, name)
		switch rule := service.GetPlacement(); {
		case service == nil:
			problems = append(problems, noService(project, name))
		case rule.GetGlobal():
			problems = append(problems, fmt.Errorf("%s is global, so it has one replica on each matching node; "+
				"change the nodes' labels, or its placement in the file", name))
		case model.IsTriggered(service):
			problems = append(problems, fmt.Errorf("%s is a job, which has one run at a time, so it cannot be scaled; "+
				"to suspend its schedule, use `tugctl stop %[1]s`", name))
		case jobs[name]:
			problems = append(problems, fmt.Errorf("%s is a job, which runs once in a deploy, so it cannot be scaled", name))
		case (rule == nil || rule.Replicas == nil) && len(rule.GetLabels()) == 0 && int(counts[name]) == max(len(rule.GetNodes()), 1):
			// That is its count already, and the file should still equal the release.
		default:
			service.Placement = cmp.Or(rule, &tugv1.Placement{})
			service.Placement.Replicas = new(counts[name])
		}
	}
	return project, errors.Join(problems...)
}

// ToRestart returns, in name order, the named services of current and those that ask to restart with them.
// No names means all that have replicas and have not finished their work.
func ToRestart(p *state.Project, current *tugv1.Project, names []string) ([]string, error) {
	jobs, replicas := jobsOf(p, current), targets.ByService(p.Goal().Replicas)
	working := map[string]bool{}
	for _, c := range p.State.Containers {
		working[c.Replica.Service] = working[c.Replica.Service] || c.Phase != tugv1.Phase_PHASE_DONE || state.IsServer(p.DefinitionOf(c))
	}
	restartable := func(name string) bool {
		works, launched := working[name]
		return !jobs[name] && !p.Stopped(name) && len(replicas[name]) > 0 && (works || !launched)
	}

	chosen := map[string]bool{}
	var problems []error
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		switch chosen[name] = true; {
		case model.Service(current, name) == nil:
			problems = append(problems, noService(current, name))
		case model.IsTriggered(model.Service(current, name)):
			problems = append(problems, fmt.Errorf("%s is a job, so it has nothing to restart; use `tugctl job run %[1]s`", name))
		case jobs[name]:
			problems = append(problems, fmt.Errorf("%s is a job, which runs once in a deploy, and a restart never repeats that; "+
				"use `tugctl run %[1]s`", name))
		case p.Stopped(name):
			problems = append(problems, fmt.Errorf("%s is stopped; start it with `tugctl start %[1]s`", name))
		case len(replicas[name]) == 0:
			problems = append(problems, fmt.Errorf("%s has no replica to restart; start one with `tugctl scale %[1]s=1`", name))
		}
	}
	followers := map[string][]string{}
	for _, s := range current.Services {
		if !restartable(s.Name) {
			continue
		}
		if len(names) == 0 {
			chosen[s.Name] = true
		}
		for _, dependency := range s.DependsOn {
			if dependency.Restart {
				followers[dependency.Service] = append(followers[dependency.Service], s.Name)
			}
		}
	}
	chosen = reachable(chosen, followers)
	if len(chosen) == 0 {
		return nil, fmt.Errorf("%s runs nothing to restart", current.Name)
	}
	return slices.Sorted(maps.Keys(chosen)), errors.Join(problems...)
}
