package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

// Statuses prints projects, and then those that are held since a restore.
func Statuses(out *terminal.Printer, projects []*tugv1.ProjectStatus, held []*tugv1.Held) {
	for i, project := range projects {
		if i > 0 {
			out.Raw("\n")
		}
		Status(out, project)
	}
	if len(held) > 0 {
		out.Raw("\n")
		out.Linef("Left as the nodes run it since the restore, until a deploy or `tugctl controller confirm`:")
		for _, project := range held {
			out.Linef("  %s: %s", project.GetProject(), project.GetReason())
		}
	}
}

// Status prints what a project runs, and what is wrong.
func Status(out *terminal.Printer, project *tugv1.ProjectStatus) {
	section := func(title string, lines []string) {
		if len(lines) == 0 {
			return
		}
		out.Raw("\n")
		out.Linef("  %s", title)
		for _, line := range lines {
			out.Linef("    %s", line)
		}
	}
	out.Linef("%s: %s", project.GetName(), releaseSummary(project))
	if project.GetPreview() != nil {
		out.Linef("  %s", describe.Preview(project.GetPreview()))
	}
	rows := serviceRows(project.GetReplicas(), routedServices(project))
	for _, name := range project.GetStoppedServices() {
		if i := slices.IndexFunc(rows, func(row []string) bool { return row[0] == name }); i < 0 {
			rows = append(rows, []string{name, "stopped", "", ""})
		} else if !strings.HasPrefix(rows[i][1], "done") {
			rows[i][1] = "stopping"
		}
	}
	for _, name := range project.GetIdleServices() {
		if !slices.ContainsFunc(rows, func(row []string) bool { return row[0] == name }) {
			rows = append(rows, []string{name, "0/0", "", ""})
		}
	}
	slices.SortFunc(rows, func(a, b []string) int { return strings.Compare(a[0], b[0]) })
	if len(rows) > 0 {
		out.Table("  ", append([][]string{{"SERVICE", "READY", "NODES", "PORTS"}}, rows...))
	}
	if jobs := project.GetJobs(); len(jobs) > 0 {
		out.Raw("\n")
		Jobs(out, "  ", jobs)
	}
	if rows := routeRows(project.GetRoutes()); len(rows) > 0 {
		out.Raw("\n")
		out.Table("  ", append([][]string{{"ROUTE", "SERVICE", "IN ROTATION", "INGRESS"}}, rows...))
	}
	var certificates []string
	for _, certificate := range project.GetCertificates() {
		certificates = append(certificates, describe.Certificate(certificate))
	}
	section("Certificates:", certificates)
	section("Warnings:", project.GetWarnings())
	section("Under way:", transferLines(project))
	section("Waiting for:", project.GetWaitingFor())
	if !project.GetRemoved() {
		section("Why the release failed:", describe.Failure(project.GetRelease().GetFailure()))
	}
	for _, t := range problems(project) {
		section(describe.Container(project, t.first), t.lines())
	}
	var data []string
	for _, pin := range project.GetPins() {
		data = append(data, describe.Pin(pin))
	}
	section("Data kept:", data)
	section("Old copies, which a move or a restore has replaced:", keptLines(project))
	section("Backups:", project.GetBackupNotes())
}

func releaseSummary(project *tugv1.ProjectStatus) string {
	if project.GetPreview().GetAwaitsDeploy() {
		return "has secrets, and awaits its first deploy"
	}
	if project.GetRemoved() {
		return "removed"
	}
	release := project.GetRelease()
	summary := fmt.Sprintf("release %d %s", release.GetNumber(), describe.Enum(release.GetState()))
	if target := release.GetRollbackTo(); target != 0 {
		summary += fmt.Sprintf(", a rollback to release %d", target)
	}
	if what := describe.Adjustment(release); what != "" {
		summary += ", " + what
	}
	if when := describe.Ago(release.GetCreatedAt()); when != "" {
		summary += fmt.Sprintf(" (started %s by %s)", when, release.GetAuthor())
	}
	return summary
}

// serviceRows relies on the replicas being in order of service. It leaves out the runs of jobs, which have their own table.
func serviceRows(replicas []*tugv1.ReplicaStatus, routed map[string]bool) [][]string {
	var rows [][]string
	replicas = slices.DeleteFunc(slices.Clone(replicas), func(r *tugv1.ReplicaStatus) bool { return r.GetRun() != "" })
	for len(replicas) > 0 {
		n := 1
		for n < len(replicas) && replicas[n].GetService() == replicas[0].GetService() {
			n++
		}
		rows = append(rows, serviceRow(replicas[:n], routed))
		replicas = replicas[n:]
	}
	return rows
}

// serviceRow counts slots, since one can have an old and a new container.
func serviceRow(replicas []*tugv1.ReplicaStatus, routed map[string]bool) []string {
	slots, ready, done := map[uint32]bool{}, map[uint32]bool{}, map[uint32]bool{}
	var (
		nodes    = map[string]map[uint32]bool{}
		remarks  = map[string]string{}
		ports    []*tugv1.Port
		draining int
	)
	for _, r := range replicas {
		// An offline node that the replica has left is no longer one of the service's nodes.
		if !r.GetNodeOffline() || !client.IsLeaving(r) {
			if nodes[r.GetNode()] == nil {
				nodes[r.GetNode()] = map[uint32]bool{}
			}
			nodes[r.GetNode()][r.GetSlot()] = true
			if r.GetNodeSilent() {
				remarks[r.GetNode()] = " (agent silent)"
			} else if r.GetNodeOffline() {
				remarks[r.GetNode()] = " (offline)"
			}
		}
		if r.GetPhase() == tugv1.Phase_PHASE_DRAINING {
			draining++
		}
		if client.IsLeaving(r) {
			continue
		}
		slots[r.GetSlot()] = true
		if client.IsDone(r) {
			done[r.GetSlot()] = true
		} else if client.IsReady(r) {
			ready[r.GetSlot()] = true
		}
		ports = append(ports, shownPorts(r, routed)...)
	}
	count := fmt.Sprintf("%d/%d", len(ready), len(slots))
	if len(slots) == 0 {
		count = "stopping"
	} else if len(done) == len(slots) {
		count = "done"
	}
	if draining > 0 {
		count += fmt.Sprintf(", %d draining", draining)
	}
	names := slices.Sorted(maps.Keys(nodes))
	for i, name := range names {
		if remarks[name] != "" {
			names[i] += remarks[name]
		} else if n := len(nodes[name]); n > 1 && len(names) > 1 {
			names[i] += fmt.Sprintf(" (%d)", n)
		}
	}
	return []string{replicas[0].GetService(), count, english.List(names, describe.LongList), formatPorts(ports)}
}
