package project

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

// logTime has a fixed width, so that lines align and sort.
const logTime = "2006-01-02T15:04:05.000000000Z07:00"

func logsCommand(s *session.Session) *cobra.Command {
	var (
		flags              session.ProjectFlags
		follow, timestamps bool
		access, asJSON     bool
		tail, since        string
	)
	cmd := &cobra.Command{
		Use:   "logs [SERVICE...]",
		Short: "Print the output of a project's containers",
		Long: `Print the output of a project's containers, from every node, each line after its replica's name.

With --follow it also takes in containers as they start, and goes on through releases, restarts
and a node's absence, until the project is removed. The exit code is 1 if any container
could not be read.

With --access it prints the requests that the ingress nodes have served instead, in order of
time: the time, ingress node, client, method, host, path, status, duration, size and replica.`,
		Example: `  tugctl logs
  tugctl logs -f --tail 20 web worker
  tugctl logs -p shop --since 15m --timestamps db
  tugctl logs --access -f --tail 50 web`,
		RunE: func(cmd *cobra.Command, services []string) (err error) {
			if asJSON && !access {
				return cli.Usagef("--json needs --access: containers' output is printed as it was written")
			}
			options := &tugv1.LogsOptions{Follow: follow}
			if options.Tail, err = parseTail(tail); err != nil {
				return err
			}
			if options.Since, err = parseSince(since, time.Now()); err != nil {
				return err
			}
			return s.WithProject(cmd.Context(), &flags, func(c *client.Client, name string) error {
				if access {
					return printAccessLog(cmd.Context(), s, c,
						&tugv1.ReadAccessLogRequest{Project: name, Services: services, Options: options}, asJSON)
				}
				return printLogs(cmd.Context(), s, c,
					&tugv1.LogsRequest{Project: name, Services: services, Options: options}, timestamps)
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing new output")
	cmd.Flags().StringVarP(&tail, "tail", "n", "all", "start this many `lines` from the end of each container's output, or of the access log")
	cmd.Flags().StringVar(&since, "since", "",
		"leave out what is older than an age (15m, 2d) or a `time` (2026-01-02T15:04:05Z)")
	cmd.Flags().BoolVarP(&timestamps, "timestamps", "t", false, "show when each line was written")
	cmd.Flags().BoolVar(&access, "access", false, "print the ingress's log of requests")
	session.JSONFlag(cmd, &asJSON)
	flags.Register(cmd)
	return cmd
}

func parseTail(text string) (*uint32, error) {
	if text == "all" {
		return nil, nil
	}
	lines, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return nil, cli.Usagef("--tail %q is neither a number of lines nor \"all\"", text)
	}
	return new(uint32(lines)), nil
}

// parseSince reads a time that has no zone in the zone of now.
func parseSince(text string, now time.Time) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	if age, err := cli.ParseDuration(text); err == nil && age >= 0 {
		return timestamppb.New(now.Add(-age)), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return timestamppb.New(t), nil
		}
	}
	return nil, cli.Usagef("--since %q is neither an age, such as 15m or 2d, nor a time, such as 2026-01-02T15:04:05Z",
		text)
}

func printLogs(
	ctx context.Context, s *session.Session, c *client.Client, request *tugv1.LogsRequest, timestamps bool,
) error {
	project, err := c.Project(ctx, request.GetProject())
	if err != nil {
		return err
	}
	width := 0
	for _, r := range project.GetReplicas() {
		if len(request.GetServices()) == 0 || slices.Contains(request.GetServices(), r.GetService()) {
			width = max(width, len(describe.ReplicaName(r)))
		}
	}

	onTerminal := s.Out.IsTerminal()
	return printStream(ctx, s, c, c.Logs, request, func(message *tugv1.LogsResponse) (readable bool) {
		width = max(width, len(describe.ReplicaName(message)))
		prefix := fmt.Sprintf("%-*s | ", width, cli.Line(describe.ReplicaName(message)))
		var batch strings.Builder
		for _, line := range message.GetLines() {
			batch.WriteString(prefix)
			if timestamps {
				batch.WriteString(line.GetTime().AsTime().Format(logTime) + " ")
			}
			if onTerminal {
				batch.WriteString(cli.Line(string(line.GetText())))
			} else {
				batch.Write(line.GetText())
			}
			batch.WriteByte('\n')
		}
		s.Out.Raw(batch.String())
		problem := message.GetProblem()
		if problem != "" {
			s.Log.Linef("Cannot read %s on %s: %s", describe.ReplicaName(message), message.GetNode(), problem)
		}
		return problem == ""
	})
}

// printStream hands each message of a log to show, which reports whether its source could be read.
func printStream[Request interface{ GetOptions() *tugv1.LogsOptions }, Response any](
	ctx context.Context, s *session.Session, c *client.Client,
	method func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error),
	request Request, show func(*Response) (readable bool),
) error {
	incomplete := false
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// A broken stream is not reopened, which would print its lines again.
	err := client.Receive(ctx, method, request, func(message *Response) {
		incomplete = !show(message) || incomplete
		if s.Out.Err() != nil {
			stop()
		}
	})
	switch {
	case s.Out.Err() != nil:
		return s.Out.Err()
	case ctx.Err() != nil && request.GetOptions().GetFollow():
		return nil
	case err == nil && incomplete:
		return errors.New("some of the output could not be read")
	}
	return c.Explain(ctx, err)
}
