// Package stats has the command that shows what services, volumes and nodes use.
package stats

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	"github.com/tugctl/tug/cmd/tugctl/internal/view"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/usage"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command { return []*cobra.Command{statsCommand(s)} }

func statsCommand(s *session.Session) *cobra.Command {
	var (
		flags                 session.ProjectFlags
		all, asJSON, noStream bool
		since                 time.Duration
	)
	cmd := &cobra.Command{
		Use:   "stats [SERVICE...]",
		Short: "Show the CPU, memory, network and disk in use",
		Long: `Show what a project's services, volumes and nodes use. With no file here and no
-p, show every project and every node. One core is 100%, as in docker stats.

A terminal is redrawn until the command is interrupted; other output is printed
once. --since shows the history that the nodes keep for a day, with each route's
requests and errors. If a node's figures are missing, the exit code is 1.`,
		Example: `  tugctl stats
  tugctl stats web --since 24h
  tugctl stats --all --json`,
		SuggestFor: []string{"top"},
		RunE: func(cmd *cobra.Command, services []string) error {
			ctx := cmd.Context()
			project, err := flags.NameOrAll(ctx, all)
			switch {
			case err != nil:
				return err
			case project == "" && len(services) > 0:
				return cli.Usagef("services belong to one project; name it with -p")
			case since != 0 && (since < time.Minute || since > usage.Kept):
				return cli.Usagef("nodes keep a day of history, by the minute; give --since between 1m and 24h")
			}
			request := &tugv1.GetStatsRequest{Project: project, Services: services}
			screen := terminal.NewScreen(s.Out, "(`tugctl stats --no-stream` shows the rest)")
			return s.WithClient(ctx, func(c *client.Client) error {
				switch {
				case since != 0:
					return showHistory(ctx, s, c, request, since, asJSON)
				case screen == nil || asJSON || noStream:
					return showOnce(ctx, s, c, request, asJSON)
				}
				return watch(ctx, s, c, request, screen)
			})
		},
	}
	flags.Register(cmd)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "show every project and every node")
	cmd.Flags().BoolVar(&noStream, "no-stream", false, "print once, on a terminal too")
	cli.DurationVar(cmd.Flags(), &since, "since", 0, "show the mean, the peak and a chart of this long, up to 24h")
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func showOnce(ctx context.Context, s *session.Session, c *client.Client, request *tugv1.GetStatsRequest, asJSON bool) error {
	stats, err := client.Call(ctx, c, c.Stats.GetStats, request)
	if err != nil {
		return err
	}
	return finish(s, stats, asJSON, func() { printNow(s.Out, stats, request.Project) })
}

func showHistory(
	ctx context.Context, s *session.Session, c *client.Client, of *tugv1.GetStatsRequest, span time.Duration, asJSON bool,
) error {
	request := &tugv1.GetStatsHistoryRequest{Project: of.Project, Services: of.Services, Span: durationpb.New(span)}
	if !asJSON {
		request.Points = chartWidth
	}
	history, err := client.Call(ctx, c, c.Stats.GetStatsHistory, request)
	if err != nil {
		return err
	}
	return finish(s, history, asJSON, func() { printHistory(s.Out, history, of.Project) })
}

type answer interface {
	proto.Message
	GetGaps() []*tugv1.StatsGap
}

// finish prints what there is, and fails if that is not all.
func finish(s *session.Session, a answer, asJSON bool, printTables func()) error {
	if !asJSON {
		printTables()
	} else if err := s.Out.JSON(a); err != nil {
		return err
	}
	printGaps(s.Log, a.GetGaps())
	if len(a.GetGaps()) > 0 {
		return fmt.Errorf("the figures of %s are incomplete", english.Plural(len(a.GetGaps()), "node"))
	}
	return nil
}

func printGaps(out *terminal.Printer, gaps []*tugv1.StatsGap) {
	for _, gap := range gaps {
		out.Linef("Missing: %s", gap.GetProblem())
	}
}

func watch(ctx context.Context, s *session.Session, c *client.Client, request *tugv1.GetStatsRequest, screen *terminal.Screen) error {
	err := c.WatchStats(ctx, request, func(stats *tugv1.GetStatsResponse) error {
		var text strings.Builder
		out := terminal.NewPrinter(&text)
		if stats == nil {
			out.Linef("%s", terminal.WaitLine(view.ControllerLost))
		} else {
			// They come first, since a screen may have no room for the end.
			printGaps(out, stats.GetGaps())
			printNow(out, stats, request.Project)
		}
		screen.Draw(text.String())
		return s.Out.Err()
	})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // An interrupt is how a watch ends.
	}
	return c.Explain(ctx, err)
}
