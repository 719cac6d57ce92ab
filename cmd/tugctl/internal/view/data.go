package view

import (
	"slices"
	"strings"

	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

// printDataPlan prints the part of a plan that moves or restores data.
func printDataPlan(p *terminal.Printer, changes []*tugv1.DataChange) {
	if len(changes) == 0 {
		return
	}
	var (
		rows           [][]string
		stopped, nodes []string
	)
	for _, c := range changes {
		rows = append(rows, []string{c.GetName(), describe.DataChange(c)})
		stopped = append(stopped, c.GetServices()...)
		if c.GetFrom() != "" {
			nodes = append(nodes, c.GetFrom())
		}
	}
	p.Linef("Data:")
	p.Table("  ", rows)
	if len(stopped) > 0 {
		p.Linef("Stops once the new copy is ready, and then starts on it: %s", longSet(stopped))
	}
	if len(nodes) > 0 {
		p.Linef("The data that this replaces is kept on %s until you delete it.", longSet(nodes))
	}
}

func longSet(names []string) string {
	slices.Sort(names)
	return english.List(slices.Compact(names), describe.LongList)
}

func meters(project *tugv1.ProjectStatus) (meters []terminal.Meter) {
	for _, t := range project.GetTransfers() {
		meters = append(meters, terminal.Meter{Label: describe.Transfer(t), Done: t.GetDone(), Total: t.GetTotal()})
	}
	return meters
}

func transferLines(project *tugv1.ProjectStatus) (lines []string) {
	for _, m := range meters(project) {
		lines = append(lines, m.Label+": "+m.Amount())
	}
	return lines
}

// keptLines lists a project's kept copies, and says what can be done with them.
func keptLines(project *tugv1.ProjectStatus) (lines []string) {
	for _, kept := range project.GetKept() {
		lines = append(lines, describe.Kept(kept))
	}
	if len(lines) == 0 {
		return nil
	}
	return append(lines, keptHints(project)...)
}

func keptHints(project *tugv1.ProjectStatus) []string {
	hints := []string{"To delete a copy: tugctl volume rm -p " + project.GetName() + " NAME@ID"}
	if !project.GetRemoved() {
		hints = append(hints, "To return to a copy: tugctl restore -p "+project.GetName()+" --from ID")
	}
	return hints
}

// printDataOutcome says what a release that is serving has done to data, and where the old copies are.
func printDataOutcome(out, log *terminal.Printer, release *tugv1.Release, project *tugv1.ProjectStatus) {
	for _, c := range release.GetData() {
		if describe.IsMove(c) {
			out.Linef("  %s is now on %s", c.GetName(), c.GetTo())
		} else {
			out.Linef("  %s is restored on %s from %s", c.GetName(), c.GetTo(), describe.RestoreSource(c))
		}
	}
	var copies []string
	for _, kept := range project.GetKept() {
		if len(release.GetData()) > 0 && !kept.GetSince().AsTime().Before(release.GetCreatedAt().AsTime()) {
			copies = append(copies, describe.KeptName(kept)+" on "+kept.GetNode())
		}
	}
	if len(copies) > 0 {
		out.Linef("  Old copies kept: %s", strings.Join(copies, ", "))
		for _, hint := range keptHints(project) {
			log.Linef("%s", hint)
		}
	}
}
