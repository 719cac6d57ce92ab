package validate

import (
	"fmt"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestTriggers(t *testing.T) {
	expectOfWeb(t, "kind: SERVICE_KIND_JOB triggers {%s}", map[string]string{
		``: "",
		`no_manual: true schedules {cron: "@daily" timezone: "America/Argentina/Buenos_Aires"}`: "",
		`no_manual: true`:                                 "triggers: the job could never run",
		`timeout {nanos: 5}`:                              "x-tug.timeout: 5ns is too short",
		`schedules {cron: "* * * *"}`:                     `triggers.schedule.cron: "* * * *" is not valid`,
		`schedules {cron: "@daily" timezone: "Local"}`:    `triggers.schedule.timezone: "Local" is not known`,
		strings.Repeat(`schedules {cron: "@daily"} `, 11): "triggers.schedule: there are 11, and the limit is 10",
	})
	expectOfWeb(t, "triggers {} %s", map[string]string{``: "triggers: only a job can have them"})
	expectOfWeb(t, "kind: SERVICE_KIND_JOB triggers {} %s", map[string]string{
		`placement {replicas: 1 labels: "ssd"}`: "",
		`placement {labels: "ssd"}`:             "x-tug.replicas: a job with triggers has one replica",
		`placement {replicas: 2}`:               "x-tug.replicas: a job with triggers has one replica",
		`placement {global: true}`:              "x-tug.global: a job with triggers cannot have it",
		`container {container_name: "one"}`:     "container_name: a job with triggers cannot have it",
		`rollout {drain {seconds: 1}}`:          "x-tug.rollout: a job with triggers cannot have it",
	})
}

func TestTriggeredJobsAreLimited(t *testing.T) {
	p := shop()
	for i := range maxTriggered + 1 {
		expect(t, p, "")
		job := service(fmt.Sprintf("x%03d", i))
		job.Kind, job.Triggers = tugv1.ServiceKind_SERVICE_KIND_JOB, &tugv1.Triggers{}
		p.Services = append(p.Services, job)
	}
	expect(t, p, "jobs: there are 51, and the limit is 50")
}
