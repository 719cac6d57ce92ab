package view

import (
	"fmt"
	"regexp"
	"slices"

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
		p.Linef("Runs on during the copy, and stops only for the switch: %s", longSet(stopped))
	}
	if len(nodes) > 0 {
		p.Linef("Any data that this replaces is kept on %s until you delete it.", longSet(nodes))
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
	return append(lines, keptHints(project, project.GetKept())...)
}

// plainWord matches what a shell takes as it is.
var plainWord = regexp.MustCompile(`^[\w./][\w./@-]*$`)

// keptHints gives the commands for some kept copies. For a single copy they are ready to paste.
func keptHints(project *tugv1.ProjectStatus, copies []*tugv1.KeptCopy) []string {
	which, name, id := "a copy", "NAME@ID", "ID"
	if len(copies) == 1 && plainWord.MatchString(describe.KeptName(copies[0])) {
		which, name, id = "it", describe.KeptName(copies[0]), copies[0].GetSpare().GetId()
	}
	hints := []string{fmt.Sprintf("To delete %s: tugctl volume rm -p %s %s", which, project.GetName(), name)}
	if !project.GetRemoved() {
		hints = append(hints, fmt.Sprintf("To return to %s: tugctl restore -p %s --from %s", which, project.GetName(), id))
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
	var copies []*tugv1.KeptCopy
	for _, kept := range project.GetKept() {
		if len(release.GetData()) > 0 && !kept.GetSince().AsTime().Before(release.GetCreatedAt().AsTime()) {
			out.Linef("  The old copy is kept as %s on %s", describe.KeptName(kept), kept.GetNode())
			copies = append(copies, kept)
		}
	}
	if len(copies) > 0 {
		for _, hint := range keptHints(project, copies) {
			log.Linef("  %s", hint)
		}
	}
}
