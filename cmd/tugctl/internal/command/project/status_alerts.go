package project

import (
	"context"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

// checkStatus is `status --check`. It checks all that the credential may see if name is empty.
func checkStatus(ctx context.Context, s *session.Session, c *client.Client, name string, asJSON bool) error {
	list, err := c.OpenAlerts(ctx, name)
	switch {
	case err != nil:
		return err
	case asJSON:
		err = s.Out.JSON(list)
	case len(list.GetAlerts()) > 0:
		printAlerts(s.Out, "", list.GetAlerts())
	case name != "":
		s.Out.Linef("Nothing is wrong with %s.", name)
	default:
		s.Out.Linef("Nothing is wrong.")
	}
	if err == nil && len(list.GetAlerts()) > 0 {
		return cli.Exit(1)
	}
	return err
}

// showAlerts ends a status with its alerts, if it has any.
func showAlerts(ctx context.Context, s *session.Session, c *client.Client, name string) error {
	list, err := c.OpenAlertsIfKnown(ctx, name)
	if len(list.GetAlerts()) > 0 {
		s.Out.Raw("\n")
		s.Out.Linef("Alerts:")
		printAlerts(s.Out, "  ", list.GetAlerts())
	}
	return err
}

func printAlerts(out *terminal.Printer, indent string, alerts []*tugv1.Alert) {
	for _, a := range alerts {
		out.Linef("%s%s", indent, describe.Alert(a))
		for _, line := range describe.AlertDetails(a) {
			out.Linef("%s  %s", indent, line)
		}
	}
}
