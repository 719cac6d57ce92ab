package validate

import (
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/schedule"
)

// The limits on the entries of Compose's jobs, whose results are kept in etcd.
const (
	maxTriggered = 50
	maxSchedules = 10
)

// checkTriggered checks the jobs that have triggers, and what depends on them.
func checkTriggered(s scope, services []*tugv1.Service, all index) {
	count := 0
	for _, service := range services {
		s := s.of(service.GetName())
		for _, d := range service.GetDependsOn() {
			if model.IsTriggered(all.services[d.GetService()]) {
				s.at("depends_on").failf("%q is under jobs, so it runs only when it is triggered, and nothing can wait for it; "+
					"move it to services, or remove the dependency", d.GetService())
			}
		}
		if !model.IsTriggered(service) {
			continue
		}
		if count++; count <= maxTriggered {
			checkTriggers(s, service.GetTriggers())
			checkOneRun(s, service)
		}
	}
	if count > maxTriggered {
		s.at("jobs").failf("there are %d, and the limit is %d; split the project", count, maxTriggered)
	}
}

func checkTriggers(s scope, t *tugv1.Triggers) {
	if d := t.GetTimeout().AsDuration(); t.GetTimeout() != nil && d >= 0 && d < time.Second {
		s.at("x-tug.timeout").failf("%s is too short; write 1s or more, or remove it for no limit", d)
	}
	if t.GetNoManual() && len(t.GetSchedules()) == 0 {
		s.at("triggers").failf("the job could never run; add a schedule, or set manual to true")
	}
	s = s.at("triggers.schedule")
	if n := len(t.GetSchedules()); n > maxSchedules {
		s.failf("there are %d, and the limit is %d; join some with lists, as in \"0 6,18 * * *\"", n, maxSchedules)
		return
	}
	for _, entry := range t.GetSchedules() {
		if _, err := schedule.Parse(entry.GetCron()); err != nil {
			s.at("cron").failf("%q is not valid: %v", entry.GetCron(), err)
		}
		checkTimezone(s.at("timezone"), entry.GetTimezone())
	}
}

func checkTimezone(s scope, name string) {
	if _, err := schedule.Zone(name); err != nil {
		s.failf("%q is not known; %v", name, err)
	}
}

// checkOneRun refuses what does not fit a single container that is started once for each run.
func checkOneRun(s scope, job *tugv1.Service) {
	refuse := func(key string, set bool, fix string) {
		if set {
			s.at(key).failf("a job with triggers cannot have it; %s", fix)
		}
	}
	if !model.IsJob(job) {
		s.at("triggers").failf("only a job can have them; move it under jobs")
	}
	p := job.GetPlacement()
	refuse("ports", len(job.GetPorts()) > 0, "publish the port from a service")
	refuse("container_name", job.GetContainer().GetContainerName() != "", "remove it, since each run has its own container")
	refuse("x-tug.global", p.GetGlobal(), "remove it, since a run is one container")
	refuse("x-tug.health", job.GetHealth() != nil, "remove it, since a run is judged by its exit code")
	refuse("x-tug.rollout", job.GetRollout() != nil, "remove it, since no deploy replaces a run")
	refuse("x-tug.backup.command", len(job.GetBackup().GetCommand()) > 0, "move it to a service that stays up")
	if p != nil && (p.Replicas != nil || len(p.GetLabels()) > 0) && p.GetReplicas() != 1 {
		s.at("x-tug.replicas").failf("a job with triggers has one replica, since a run is one container; set it to 1")
	}
	if len(p.GetNodes()) > 1 {
		s.at("x-tug.placement.nodes").failf("a job with triggers runs on one node; name one, or give the nodes a label")
	}
}
