package compose

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/compose-spec/compose-go/v2/override"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// jobKeys are the keys of a service that Compose gives a job too, and its triggers.
var jobKeys = sync.OnceValue(func() keyTree {
	keys := leaves("x-tug").with(keyTree{
		"triggers": {"manual": nil, "schedule": leaves("cron timezone concurrency missed_fires")},
	})
	for key := range composeKeys()["jobs"]["*"] {
		if below, ok := serviceKeys[key]; ok && key != "healthcheck" && key != "ports" {
			keys[key] = below
		}
	}
	return keys
})

// jobAdvice says what to do in place of a key that only a service has.
var jobAdvice = map[string]string{
	"restart": "a run is never restarted; remove it, and let the command retry",
	"deploy":  "use x-tug.placement to choose its node, and mem_limit or cpus for its limits",
	"scale":   "a run is one container; remove it",
}

// jobsOf returns the entries of the top-level jobs, without those that have the name of a service.
func jobsOf(section value, services mapping) mapping {
	jobs := section.mapping()
	for _, name := range slices.Sorted(maps.Keys(jobs)) {
		if _, clashes := services[name]; clashes {
			section.failf("%q is the name of a service too; rename one", name)
			delete(jobs, name)
		}
	}
	return jobs
}

// job converts an entry of the top-level jobs, as a service that has triggers.
func (c *converter) job(v value, name string) *tugv1.Service {
	p, m, known := v.place, v.mapping(), composeKeys()["jobs"]["*"]
	for _, key := range slices.Sorted(maps.Keys(m)) {
		_, ofJob := known[key]
		if _, ofService := composeKeys()["services"]["*"][key]; ofService && !ofJob {
			if !isDefault(p, m[key]) && m[key] != "no" {
				p.at(key).failf("only a service can have it; %s", cmp.Or(jobAdvice[key], "remove it"))
			}
			delete(m, key)
		}
	}
	checkKeys(p, m, jobKeys(), known)
	c.src.secrets.removeMisplaced(p, m, leaves("x-tug").with(keyTree{"triggers": jobKeys()["triggers"]}))
	when, extension := value{p.at("triggers"), m["triggers"]}, value{p.at("x-tug"), m["x-tug"]}
	delete(m, "triggers")
	delete(m, "x-tug")

	// compose-go lets the last entry for a variable or a mount's target win only in a service.
	if _, err := override.EnforceUnicity(mapping{"services": mapping{"_": m}}); err != nil {
		p.failf("%s", plainWords.Replace(strings.TrimPrefix(err.Error(), "services._.")))
	}
	job := c.service(value{p, m}, name, c.newFiller(name, m))
	job.Kind, job.Container.Restart = tugv1.ServiceKind_SERVICE_KIND_JOB, tugv1.RestartPolicy_RESTART_POLICY_NO
	job.Triggers = triggers(when)
	jobExtension(extension, job)
	return job
}

func triggers(v value) *tugv1.Triggers {
	m, _ := v.raw.(mapping)
	if m["manual"] == nil && m["schedule"] == nil {
		v.failf(`nothing says when the job runs; add schedule: ["30 2 * * *"] below it, or manual: true`)
	}
	manual := value{v.at("manual"), m["manual"]}
	t := &tugv1.Triggers{NoManual: manual.isSet() && !manual.boolean()}
	for _, entry := range (value{v.at("schedule"), m["schedule"]}).items() {
		long, ok := entry.raw.(mapping)
		if !ok {
			long = mapping{"cron": entry.raw}
		}
		field := func(key string) value { return value{entry.at(key), long[key]} }
		t.Schedules = append(t.Schedules, &tugv1.JobSchedule{
			Cron:       strings.Join(strings.Fields(field("cron").text()), " "),
			Timezone:   strings.TrimSpace(field("timezone").text()),
			Queue:      choice(field("concurrency"), map[string]bool{"forbid": false, "queue": true}),
			SkipMissed: choice(field("missed_fires"), map[string]bool{"one": false, "skip": true}),
		})
	}
	return t
}

func jobExtension(v value, job *tugv1.Service) {
	f := v.fields("backup", "placement", "timeout")
	job.Triggers.Timeout = longDuration(f["timeout"])
	if f["backup"].isSet() {
		job.Backup = &tugv1.BackupPolicy{Enabled: new(f["backup"].boolean())}
	}
	where := f["placement"].fields("labels", "nodes")
	job.Placement = cmp.Or(job.Placement, &tugv1.Placement{})
	job.Placement.Nodes, job.Placement.Labels = where["nodes"].set(), where["labels"].set()
	if len(job.Placement.Labels) > 0 {
		job.Placement.Replicas = new(uint32(1)) // Labels alone would mean every node that has them.
	}
	job.Placement = unlessEmpty(job.Placement)
}
