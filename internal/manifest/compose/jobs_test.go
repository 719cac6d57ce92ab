package compose

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// nightly is the start of a file, to which a test adds keys of the job.
const nightly = web + "jobs:\n  nightly:\n    image: app\n"

func TestTriggers(t *testing.T) {
	result := mustLoad(t, piped(nightly+`    x-tug: {timeout: 1h}
    triggers:
      manual: $MANUAL
      x-note: kept for people
      schedule:
        - " 30  2 * * * "
        - {cron: "@weekly", timezone: $ZONE, concurrency: queue, missed_fires: skip}
        - {cron: "@daily", concurrency: forbid, missed_fires: one}`, "MANUAL=false", "ZONE=Europe/Paris"))
	equal(t, result.Project.Services[0].Triggers, &tugv1.Triggers{
		NoManual: true,
		Timeout:  durationpb.New(time.Hour),
		Schedules: []*tugv1.JobSchedule{
			{Cron: "30 2 * * *"}, {Cron: "@weekly", Timezone: "Europe/Paris", Queue: true, SkipMissed: true}, {Cron: "@daily"},
		},
	})
	equal(t, result.Notices, nil)
}

func TestAJobIsReadAsAServiceIs(t *testing.T) {
	const (
		declared = "volumes: {aa: , bb: }\nnetworks: {back: }\nsecrets: {PW: {external: true}}\nconfigs: {motd: {content: hi}}\n"
		first    = `{extends: {file: lib/base.yaml, service: base}, build: ., env_file: [job.env], environment: [A=1, BARE, "URL=x:${TOKEN}"],
      volumes: ["aa:/data", "./conf:/conf:ro", "./out:/out"], networks: [back], secrets: [PW], configs: [motd],
      depends_on: {db: {condition: service_started}}, mem_reservation: 64m, init: "${YES}", %s}`
		second = `{environment: {A: "2"}, volumes: ["bb:/data"], secrets: [{source: PW, target: /run/secrets/PW, mode: 0o400}]}`
	)
	load := func(section, more string) *Result {
		return mustLoad(t, Options{Secrets: stored, Environ: []string{"BARE=b", "YES=true"}, Dir: folder(t, files{
			"compose.yaml":          declared + "include: [db.yaml]\n" + section + ":\n  it: " + fmt.Sprintf(first, more),
			"compose.override.yaml": section + ":\n  it: " + second,
			"db.yaml":               "services: {db: {image: db}}",
			"lib/base.yaml":         "services: {base: {user: app, env_file: base.env}}",
			"lib/base.env":          "BASE=1", "job.env": "FILE=1", "conf/a": "a", "Dockerfile": "FROM scratch",
		})})
	}
	asJob, asService := load("jobs", "triggers: {manual: true}"), load("services", `restart: "no"`)
	want := proto.CloneOf(asService.Project)
	it := model.Service(want, "it")
	it.Kind, it.Triggers, want.StandaloneJobs = tugv1.ServiceKind_SERVICE_KIND_JOB, &tugv1.Triggers{}, asJob.Project.StandaloneJobs
	equal(t, asJob.Project, want)
	equal(t, asJob.Built, []string{"it"})
	equal(t, asJob.Notices, asService.Notices)
	equal(t, len(it.Container.Environment), 5)
}

func TestJobsFollowProfilesAndExtendEachOther(t *testing.T) {
	const file = `jobs:
  base: {image: "${ONLY_HERE}", profiles: [never], ports: [80]}
  daily: {image: app, triggers: {schedule: ["@daily"]}, x-tug: {placement: {labels: ssd}}}
  seed: {extends: daily, profiles: [tools]}`
	result := mustLoad(t, piped(file))
	equal(t, len(result.Project.Services), 1)
	equal(t, result.Project.Services[0].Placement, &tugv1.Placement{Labels: []string{"ssd"}, Replicas: new(uint32(1))})
	equal(t, len(result.Project.BlankVariables), 0)

	opts := piped(file)
	opts.Profiles = []string{"tools"}
	jobs := mustLoad(t, opts).Project.Services
	equal(t, jobs[1].Triggers, jobs[0].Triggers)
}

func TestRefusedJobs(t *testing.T) {
	const manual = "triggers: {manual: true}\n    "
	for keys, want := range map[string]string{
		"":                          "triggers: nothing says when the job runs",
		"triggers: '@daily'":        "triggers: nothing says when the job runs",
		"triggers: {manual: false}": "triggers: the job could never run",
		"triggers: {manual: true, schedules: []}":                      `triggers.schedules: unknown key; did you mean "schedule"?`,
		"triggers: {schedule: ['0 0 30 2 *']}":                         `triggers.schedule.cron: "0 0 30 2 *" is not valid: it never fires`,
		"triggers: {schedule: [{timezone: UTC}]}":                      `triggers.schedule.cron: "" is not valid: write five fields`,
		"triggers: {schedule: [5]}":                                    "triggers.schedule: invalid type",
		"triggers: {schedule: [{cron: '@daily', timezone: Paris}]}":    `triggers.schedule.timezone: "Paris" is not known; write the IANA name`,
		"triggers: {schedule: [{cron: '@daily', concurrency: allow}]}": `triggers.schedule.concurrency: "allow" is not valid; write forbid or queue`,
		manual + "restart: always":                                     "restart: only a service can have it",
		manual + "deploy: {replicas: 2}":                               "deploy: only a service can have it",
		manual + "ports: ['80:80']":                                    "ports: not supported: a job answers no requests",
		manual + "imgae: a":                                            `imgae: unknown key; did you mean "image"?`,
		manual + "volumes: ['a:b:c:d']":                                "volumes: ",
		manual + "user: '${NEEDED:?set it}'":                           "user: required variable NEEDED",
		manual + "x-tug: {ingress: {host: a.com}}":                     "x-tug.ingress: unknown key; use one of backup, placement, timeout",
		manual + "x-tug: {timeout: '${PW}'}":                           "x-tug.timeout: PW is a stored secret",
		manual + "x-tug: {placement: {nodes: [a, b]}}":                 "x-tug.placement.nodes: a job with triggers runs on one node",
	} {
		refused(t, files{"compose.yaml": nightly + "    " + keys}, "nightly: "+want)
	}
	refused(t, files{"compose.yaml": web + "jobs: {web: {image: a}}"}, `jobs: "web" is the name of a service too`)
	refused(t, files{"compose.yaml": web + "    depends_on: [a]\njobs: {a: {image: a, triggers: {manual: true}}}"},
		`web: depends_on: "a" is under jobs`)

	for _, bare := range []string{"*/5 * * * *", "* * * * *", "@daily"} {
		_, err := Load(t.Context(), piped(nightly+"    triggers:\n      schedule:\n        - "+bare))
		if err == nil || !strings.HasSuffix(err.Error(), "in quotes") {
			t.Errorf("%s: got %v, want the advice to quote it", bare, err)
		}
	}

	var chain strings.Builder
	for i := range 70 {
		fmt.Fprintf(&chain, "  j%02d: {extends: j%02d}\n", i, i+1)
	}
	refused(t, files{"compose.yaml": "jobs:\n" + chain.String()}, "j00: extends: the chain is more than 64 long")
}
