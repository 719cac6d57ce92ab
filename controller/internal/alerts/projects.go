package alerts

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tugctl/tug/controller/internal/backups"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// certificateTime covers the first few orders after one that has failed.
	certificateTime = 15 * time.Minute
	// A host's certificate is renewed with a sixth of its life left at the latest, so a short one gets less notice.
	certificateNotice = 14 * 24 * time.Hour
)

func (p *Project) deploying() bool {
	return p.Release.GetState() == tugv1.ReleaseState_RELEASE_STATE_DEPLOYING
}

func (p *Project) ingressNodes() (nodes []string) {
	for _, route := range p.Routes {
		nodes = append(nodes, route.Nodes...)
	}
	return sorted(nodes)
}

func (p *Project) seeStatus() string { return "`tugctl status -p " + p.Name + "` says why." }

func (c *Cluster) projectSymptoms(p *Project, crashes *crashLog) (all []symptom) {
	switch {
	case p.Held:
		return []symptom{{
			key:     key{kind: held, project: p.Name},
			summary: p.Name + " is left as its nodes run it, since the cluster was restored",
			advice:  "Deploy it, or run `tugctl controller confirm`.",
		}}
	case p.Removed:
		return nil
	}
	services := c.servicesOf(p)
	// Files often leave out depends_on, so a node that has taken one service down may explain any failure of the rest.
	var outages []cause
	for _, s := range services {
		if s.down() {
			for _, node := range s.nodes() {
				outages = append(outages, cause{key: key{kind: nodeDown, node: node}})
			}
		}
	}
	for _, s := range services {
		all = append(all, s.symptoms(crashes, outages)...)
	}
	return slices.Concat(all, p.releaseSymptoms(outages), p.jobSymptoms(outages), c.backupSymptoms(p), p.certificateSymptoms(c.Now))
}

func (p *Project) releaseSymptoms(outages []cause) []symptom {
	s := symptom{key: key{kind: release, project: p.Name}, after: causeTime}
	if p.Failed == nil {
		if s.unsure = p.deploying(); !s.unsure {
			return nil
		}
		return []symptom{s}
	}
	failure := p.Failed.Failure
	s.occurrence = fmt.Sprint(p.Failed.Number)
	s.summary = fmt.Sprintf("release %d of %s failed", p.Failed.Number, p.Name)
	if failure.GetService() != "" {
		s.summary += " at the service " + failure.Service + exitOf(failure.Diagnosis)
	}
	s.advice = p.seeStatus()
	if p.Failed.RolledBackBy != 0 {
		s.advice = fmt.Sprintf("Release %d rolls it back; `tugctl history -p %s` says why.", p.Failed.RolledBackBy, p.Name)
	}
	s.causes = slices.Concat(machineCauses([]string{failure.GetNode()}, textsOf(failure.GetDiagnosis())...), outages, []cause{
		{key: key{kind: ingress, node: failure.GetNode()}},
		{key: key{kind: crash, project: p.Name, name: failure.GetService()}, ifOpen: true},
		{key: key{kind: unreachable, project: p.Name, name: failure.GetService()}, ifOpen: true},
	})
	if len(p.BlockedPaths) > 0 {
		s.causes = append(s.causes, cause{key: key{kind: network}})
	}
	return []symptom{s}
}

func (p *Project) jobSymptoms(outages []cause) (all []symptom) {
	for _, j := range p.Jobs {
		run := j.Failure
		if run == nil {
			continue
		}
		what := "failed"
		if run.State == tugv1.JobRunState_JOB_RUN_STATE_MISSED {
			what = "missed a run"
		}
		all = append(all, symptom{
			key: key{kind: job, project: p.Name, name: j.Name}, after: causeTime, occurrence: run.Id,
			summary: fmt.Sprintf("the job %s of %s %s: %s", j.Name, p.Name, what, run.Reason),
			advice:  "See `tugctl job ls -p " + p.Name + "`, and `tugctl job logs`.",
			causes:  slices.Concat(machineCauses([]string{cmp.Or(run.Node, j.Node)}, run.Detail), outages),
		})
	}
	return all
}

// backupSymptoms has one symptom for each node, whose backups tend to fail together.
func (c *Cluster) backupSymptoms(p *Project) (all []symptom) {
	byNode := map[string][]backups.Trouble{}
	for _, t := range p.Backups {
		byNode[t.Node] = append(byNode[t.Node], t)
	}
	for node, troubles := range byNode {
		var failed, overdue, occurrences, problems, parts []string
		for _, t := range troubles {
			if t.Failed != nil {
				failed, occurrences = append(failed, t.Name), append(occurrences, t.Failed.Id)
				problems = append(problems, t.Failed.Remarks.GetProblem(), t.Failed.Remarks.GetVerifyProblem())
			} else {
				// Each further day counts as another failure.
				days := c.Now.Sub(t.OverdueSince) / (24 * time.Hour)
				overdue, occurrences = append(overdue, t.Name), append(occurrences, fmt.Sprintf("+%d", days))
			}
		}
		if len(failed) > 0 {
			parts = append(parts, "the backup of "+list(failed)+" failed")
		}
		if len(overdue) > 0 {
			parts = append(parts, "the backup of "+list(overdue)+" is overdue")
		}
		all = append(all, symptom{
			key: key{kind: backup, project: p.Name, node: node}, after: causeTime, occurrence: slices.Max(occurrences),
			summary: "in " + p.Name + ", " + strings.Join(parts, ", and "), advice: p.seeStatus(),
			// The cluster's state goes to the same destination.
			causes: append(machineCauses([]string{node, c.BackupNode}, problems...), cause{key: key{kind: backup}}),
		})
	}
	return all
}

func (c *Cluster) stateBackupSymptoms() []symptom {
	if c.FailedStateBackup == "" {
		return nil
	}
	return []symptom{{
		key: key{kind: backup}, after: causeTime, occurrence: c.FailedStateBackup,
		summary: "the backup of the cluster's state failed", advice: "`tugctl backup ls --all` says why.",
		causes: machineCauses([]string{c.BackupNode}),
	}}
}

// EndsSoon reports whether a valid certificate should have been renewed or replaced by now.
func EndsSoon(c *tugv1.CertificateStatus, now time.Time) bool {
	expiry := c.ExpiresAt.AsTime()
	return !c.Local && expiry.Sub(now) < min(certificateNotice, expiry.Sub(c.ValidFrom.AsTime())/6)
}

func (p *Project) certificateSymptoms(now time.Time) []symptom {
	var missing, ending, parts []string
	ordering := false
	for _, c := range p.Certificates {
		switch valid := c.ExpiresAt != nil && c.ExpiresAt.AsTime().After(now); {
		// A new leader knows of no failure until its own first order has ended.
		case c.Ordering && c.Problem == "":
			ordering = true
		case !valid:
			missing = append(missing, c.Host)
		case c.Problem != "" || EndsSoon(c, now):
			ending = append(ending, fmt.Sprintf("%s (ends on %s)", c.Host, c.ExpiresAt.AsTime().Format(time.DateOnly)))
		}
	}
	if len(missing) > 0 {
		parts = append(parts, "there is no valid certificate for "+list(missing))
	}
	if len(ending) > 0 {
		parts = append(parts, "the certificate of "+list(ending)+" has not been renewed")
	}
	if len(parts) == 0 && !ordering {
		return nil
	}
	s := symptom{
		key: key{kind: certificate, project: p.Name}, unsure: len(parts) == 0, after: certificateTime, quiet: settleTime,
		summary: "in " + p.Name + ", " + strings.Join(parts, ", and "), advice: p.seeStatus(),
	}
	for _, node := range p.ingressNodes() {
		s.causes = append(s.causes, cause{key: key{kind: nodeDown, node: node}}, cause{key: key{kind: ingress, node: node}})
	}
	return []symptom{s}
}

// exitOf is the part of a diagnosis that is safe to send.
func exitOf(d *tugv1.Diagnosis) string {
	switch {
	case d.GetOomKilled():
		return " (out of memory)"
	case d != nil && d.ExitCode != nil:
		return fmt.Sprintf(" (exit code %d)", *d.ExitCode)
	}
	return ""
}

// textsOf is the part of a diagnosis that is only to be searched.
func textsOf(d *tugv1.Diagnosis) []string {
	return append([]string{d.GetMessage()}, d.GetLogLines()...)
}

// retired says why there is no longer anything for an alert to be about, or is empty.
func (c *Cluster) retired(k key) string {
	if k.project != "" {
		switch p := c.project(k.project); {
		case p == nil || p.Removed:
			return "the project " + k.project + " was removed"
		case p.deploying():
		case (k.kind == crash || k.kind == unreachable) && !p.runs(k.name):
			return "the service " + k.name + " of " + k.project + " was stopped or removed"
		case k.kind == job && !slices.ContainsFunc(p.Jobs, func(j *tugv1.JobStatus) bool { return j.Name == k.name }):
			return "the job " + k.name + " of " + k.project + " was removed"
		}
		return ""
	}
	onMachine := func(ctl Controller) bool { return c.MachineOf(ctl.ControllerRecord) == k.node }
	unwatched := func(ctl Controller) bool { return onMachine(ctl) && !ctl.Measured && !ctl.Down }
	switch n := c.node(k.node); {
	case k.kind == diskFilling && n.Node == nil && slices.ContainsFunc(c.Controllers, unwatched):
		return "the controller " + k.node + " no longer leads, so its disks are not watched, and may still be short of space"
	case k.kind == controller && !slices.ContainsFunc(c.Controllers, func(ctl Controller) bool { return ctl.Name == k.name }):
		return "the controller " + k.name + " was removed"
	case k.node != "" && n.Node == nil && (k.kind != diskFilling || !slices.ContainsFunc(c.Controllers, onMachine)):
		return "the node " + k.node + " was removed"
	case k.kind == nodeDown && n.drainedAndOff():
		return "the node " + k.node + " was drained, and is still offline"
	}
	return ""
}

// recovered says that an alert's symptom is gone.
func recovered(k key) string {
	return map[kind]string{
		outage:      "most nodes are online again",
		nodeDown:    "the node " + k.node + " is back",
		diskFilling: "the disks of " + k.node + " have space again",
		controller:  "the controller " + k.name + " is back",
		ingress:     "the ingress of " + k.node + " no longer fails",
		network:     "no path between nodes is blocked any more",
		release:     "a newer release of " + k.project + " has succeeded",
		crash:       k.name + " of " + k.project + " has stopped crashing",
		unreachable: k.name + " of " + k.project + " is ready again",
		job:         "the job " + k.name + " of " + k.project + " no longer fails",
		backup:      "no backup of " + cmp.Or(k.project, "the cluster's state") + onNode(k.node) + " is failing or overdue any more",
		certificate: "the certificates of " + k.project + " are in order",
	}[k.kind]
}

func onNode(node string) string {
	if node == "" {
		return ""
	}
	return " on " + node
}
