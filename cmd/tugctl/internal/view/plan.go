// Package view lays out for a terminal what several of tugctl's commands show: plans, the status of projects, and
// the progress of releases.
package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

// DryRun prints the plan of what, such as "a deploy", as a command's result.
func DryRun(out, log *terminal.Printer, project, what string, response *tugv1.DeployResponse) {
	switch {
	case hasPlan(response):
		printPlan(out, what+" of "+project, response)
	case response.GetUnchanged():
		out.Linef("%s: %s would change nothing", project, what)
	default:
		out.Linef("%s: %s would make a release, and restart nothing", project, what)
	}
	printPreview(out, response)
	log.Notes(response.GetNotices())
}

func printPreview(p *terminal.Printer, response *tugv1.DeployResponse) {
	if response.GetPreview() != nil {
		p.Linef("%s", describe.Preview(response.GetPreview()))
	}
}

// hasPlan is false for a release that had ended before the call, though it may once have moved data.
func hasPlan(response *tugv1.DeployResponse) bool {
	return len(response.GetChanges())+len(response.GetRoutes())+len(response.GetRemovedGuards()) > 0 ||
		len(response.GetRelease().GetData()) > 0 && !response.GetUnchanged()
}

func printPlan(p *terminal.Printer, subject string, response *tugv1.DeployResponse) {
	p.Linef("Plan for %s:", subject)
	if changes := response.GetChanges(); len(changes) > 0 {
		printChanges(p, changes)
	}
	printRouteChanges(p, response.GetRoutes())
	for _, guard := range response.GetRemovedGuards() {
		p.Linef("Removes a guard: %s will be served without %s", guard.GetRoute(), strings.Join(guard.GetKeys(), " and "))
	}
	printDataPlan(p, response.GetRelease().GetData())
}

func printChanges(p *terminal.Printer, changes []*tugv1.Change) {
	var (
		rows          [][]string
		down, stopped []string
	)
	for _, change := range changes {
		rows = append(rows, []string{change.GetService(), describeChange(change)})
		service, replicas := change.GetService(), english.Plural(change.GetReplicas(), "replica")
		switch {
		case change.GetTriggered():
		case change.GetNoneLeft():
			stopped = append(stopped, fmt.Sprintf("%s of %s (none is left, so %[2]s will be down)", replicas, service))
		case change.GetAction() == tugv1.Action_ACTION_STOP:
			stopped = append(stopped, replicas+" of "+service)
		case change.GetDowntime():
			down = append(down, fmt.Sprintf("%s (%s)", service, replicas))
		}
	}
	p.Table("  ", rows)
	if len(down) > 0 || len(stopped) == 0 {
		p.Linef("Briefly down: %s", cmp.Or(strings.Join(down, ", "), "nothing"))
	}
	if len(stopped) > 0 {
		p.Linef("Stops: %s", strings.Join(stopped, ", "))
	}
}

func printRouteChanges(p *terminal.Printer, changes []*tugv1.RouteChange) {
	if len(changes) == 0 {
		return
	}
	var rows [][]string
	for _, c := range changes {
		verb, target := "change", withNotes(fmt.Sprintf("to %s:%d", c.GetService(), c.GetPort()), c.GetOptions())
		if c.GetRedirectTo() != "" {
			target = "redirects to " + c.GetRedirectTo()
		}
		if c.GetAdded() {
			verb = "add"
		}
		if c.GetRemoved() {
			verb, target = "remove", "from "+c.GetService()
		}
		rows = append(rows, []string{verb, c.GetRoute(), target})
	}
	p.Linef("Routes:")
	p.Table("  ", rows)
}

func describeChange(c *tugv1.Change) string {
	if c.GetTriggered() {
		return describeJobChange(c)
	}
	replicas, nodes := english.Plural(c.GetReplicas(), "replica"), english.List(c.GetNodes(), describe.LongList)
	var text string
	switch c.GetAction() {
	case tugv1.Action_ACTION_REPLACE:
		text = fmt.Sprintf("replace %s on %s, %s", replicas, nodes, manner(c))
	case tugv1.Action_ACTION_MOVE:
		text = fmt.Sprintf("move %s from %s to %s, %s",
			replicas, english.List(c.GetFromNodes(), describe.LongList), nodes, manner(c))
	case tugv1.Action_ACTION_RUN:
		text = "run once on " + nodes
	case tugv1.Action_ACTION_UPDATE:
		text = fmt.Sprintf("update %s on %s, with no restart", replicas, nodes)
	case tugv1.Action_ACTION_CHECK_IMAGE:
		text = fmt.Sprintf("check the image of %s on %s, and replace only if it differs", replicas, nodes)
	case tugv1.Action_ACTION_SKIP:
		return "skip: only a deploy runs it again"
	default:
		text = fmt.Sprintf("%s %s on %s", describe.Enum(c.GetAction()), replicas, nodes)
	}
	if len(c.GetFields()) > 0 {
		text += ": " + describeFields(c)
	}
	return text
}

// describeFields names every variable that loses its value, and first, so that none is lost in a long list.
func describeFields(c *tugv1.Change) string {
	var lost, others []string
	for _, field := range c.GetFields() {
		switch {
		case slices.Contains(c.GetRemovedFields(), field):
			lost = append(lost, field+" (removed)")
		case slices.Contains(c.GetBlankFields(), field):
			lost = append(lost, field+" (now blank)")
		default:
			others = append(others, field)
		}
	}
	return english.List(append(lost, others...), len(lost)+describe.LongList)
}

func manner(c *tugv1.Change) string {
	if c.GetRolling() {
		return "rolling"
	}
	return "stopping first"
}
