package project

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

func eventsCommand(s *session.Session) *cobra.Command {
	var (
		flags       session.ProjectFlags
		request     tugv1.WatchEventsRequest
		since       string
		all, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show who did what, and what happened",
		Long: `Print a project's events, oldest first: releases and who began them, changes to
secrets, evictions, and replicas that crash or turn unhealthy. With --all, or with
no Compose file and no -p, print every project's and the cluster's own: nodes,
controllers, credentials, registry logins and backups.

Each line has the time, the kind, the project and what happened. --follow goes on
through a change of leader, and neither misses nor repeats an event.`,
		Example: `  tugctl events --since 1h
  tugctl events --all --follow
  tugctl events --all --json | jq 'select(.author == "ci")'`,
		Args:       cli.NoArgs,
		SuggestFor: []string{"audit"},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			ctx := cmd.Context()
			if request.Since, err = parseTime("--since", since, time.Now()); err != nil {
				return err
			}
			if request.Project, err = flags.NameOrAll(ctx, all); err != nil {
				return err
			}
			return s.WithClient(ctx, func(c *client.Client) error { return printEvents(ctx, s, c, &request, asJSON) })
		},
	}
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "keep printing new events")
	cmd.Flags().StringVar(&since, "since", "",
		"leave out what is older than an age (15m, 2d) or a `time` (2026-01-02T15:04:05Z)")
	cmd.Flags().BoolVarP(&all, "all", "a", false, "show every project's events, and the cluster's")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print protobuf JSON, one event a line")
	flags.Register(cmd)
	return cmd
}

// printEvents reopens a broken stream after the last event that it printed.
func printEvents(
	ctx context.Context, s *session.Session, c *client.Client, request *tugv1.WatchEventsRequest, asJSON bool,
) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	lost := false
	stream := func(ctx context.Context) error {
		return client.Receive(ctx, c.Events.WatchEvents, request, func(message *tugv1.WatchEventsResponse) {
			lost = false
			for _, event := range message.GetEvents() {
				if request.After = event.GetId(); asJSON {
					s.Out.JSONLine(event)
				} else {
					s.Out.Linef("%s", describe.Event(event))
				}
			}
			if s.Out.Err() != nil {
				stop()
			}
		})
	}
	var err error
	if request.GetFollow() {
		err = client.Reconnect(ctx, client.Forever, stream, func() bool { return false }, func() {
			if !lost {
				s.Log.Linef("%s", terminal.WaitLine(view.ControllerLost))
			}
			lost = true
		})
	} else {
		err = client.Retry(ctx, client.RetryWindow, func() error { return stream(ctx) })
	}
	switch {
	case s.Out.Err() != nil:
		return s.Out.Err()
	case ctx.Err() != nil && request.GetFollow():
		return nil
	case err == nil && request.GetAfter() == 0:
		s.Log.Linef("No events for %s.", cmp.Or(request.GetProject(), "the cluster"))
	}
	return c.Explain(ctx, err)
}
