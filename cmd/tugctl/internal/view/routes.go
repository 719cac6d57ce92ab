package view

import (
	"strings"

	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

func routedServices(project *tugv1.ProjectStatus) map[string]bool {
	routed := map[string]bool{}
	for _, route := range project.GetRoutes() {
		for _, service := range servicesOf(route) {
			routed[service] = true
		}
	}
	return routed
}

func servicesOf(route *tugv1.RouteStatus) []string {
	if pool := route.GetPool(); len(pool) > 0 {
		return pool
	}
	return []string{route.GetService()}
}

func printRoutes(out *terminal.Printer, project *tugv1.ProjectStatus) {
	var rows [][]string
	for _, route := range project.GetRoutes() {
		notes := guards(route)
		if route.GetMaintenance() || route.GetUpstreams() == 0 {
			notes = append(notes, rotation(route))
		}
		rows = append(rows, []string{strings.Join(servicesOf(route), ", "), withNotes(route.GetUrl(), notes)})
	}
	out.Table("  ", rows)
}

func routeRows(routes []*tugv1.RouteStatus) (rows [][]string) {
	for _, route := range routes {
		rows = append(rows, []string{
			withNotes(route.GetUrl(), guards(route)), strings.Join(servicesOf(route), ", "),
			rotation(route), strings.Join(route.GetNodes(), ", "),
		})
	}
	return rows
}

func guards(route *tugv1.RouteStatus) (notes []string) {
	if route.GetBasicAuth() {
		notes = append(notes, "password")
	}
	const shown = 2
	if allow := route.GetAllow(); len(allow) > 0 {
		notes = append(notes, "only from "+english.List(allow, shown))
	}
	return notes
}

func withNotes(url string, notes []string) string {
	if len(notes) == 0 {
		return url
	}
	return url + " (" + strings.Join(notes, "; ") + ")"
}

func rotation(route *tugv1.RouteStatus) string {
	switch {
	case route.GetRedirectTo() != "":
		return "redirects to " + route.GetRedirectTo()
	case route.GetMaintenance():
		return "maintenance: 503"
	case route.GetUpstreams() == 0:
		return "no replica: 503"
	}
	return english.Plural(route.GetUpstreams(), "replica")
}
