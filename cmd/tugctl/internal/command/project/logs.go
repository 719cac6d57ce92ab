package project

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/logs"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

func logsCommand(s *session.Session) *cobra.Command {
	var (
		flags              session.ProjectFlags
		follow, timestamps bool
		access, asJSON     bool
		tail, since, until string
		search             string
		release            uint64
	)
	cmd := &cobra.Command{
		Use:   "logs [SERVICE...]",
		Short: "Print the output of a project's containers",
		Long: `Print the output of a project's containers, from every node, in order of time, each line after its
replica's name. That includes the containers that were replaced or removed in the last 7 days.

With --follow it begins with the containers that exist now, unless --since or --release asks for
earlier ones. It takes in containers as they start, and goes on through releases, restarts
and a node's absence, until the project is removed. The exit code is 1 if any node or container
could not be read.

With --access it prints the requests that the ingress nodes have served instead, in order of
time: the time, ingress node, client, method, host, path, status, duration, size and replica.`,
		Example: `  tugctl logs
  tugctl logs -f --tail 20 web worker
  tugctl logs -p shop --since 15m --timestamps db
  tugctl logs --release 12 web
  tugctl logs --since 3h --until 2h --search timeout
  tugctl logs --access -f --tail 50 web`,
		RunE: func(cmd *cobra.Command, services []string) (err error) {
			if asJSON && !access {
				return cli.Usagef("--json needs --access: containers' output is printed as it was written")
			}
			switch {
			case cmd.Flags().Changed("release") && release == 0:
				return cli.Usagef("releases count from 1; `tugctl history` lists them")
			case release != 0 && access:
				return cli.Usagef("--release does not go with --access: a request belongs to no release; use --since and --until")
			case until != "" && follow:
				return cli.Usagef("--until does not go with --follow, which has no end")
			}
			options, now := &tugv1.LogsOptions{Follow: follow, Search: search}, time.Now()
			if options.Tail, err = parseTail(tail); err != nil {
				return err
			}
			if options.Since, err = parseTime("--since", since, now); err != nil {
				return err
			}
			if options.Until, err = parseTime("--until", until, now); err != nil {
				return err
			}
			return s.WithProject(cmd.Context(), &flags, func(c *client.Client, name string) error {
				if access {
					return logs.PrintAccess(cmd.Context(), s, c,
						&tugv1.ReadAccessLogRequest{Project: name, Services: services, Options: options}, asJSON)
				}
				request := &tugv1.LogsRequest{Project: name, Services: services, Options: options, Release: release}
				format := logs.Format{Names: true, Width: nameWidth(cmd.Context(), c, request), Timestamps: timestamps}
				return logs.Print(cmd.Context(), s, c, request, format)
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing new output")
	cmd.Flags().StringVarP(&tail, "tail", "n", "all", "start this many `lines` from the end of each replica's output, or of the access log")
	cmd.Flags().StringVar(&since, "since", "",
		"leave out what is older than an age (15m, 2d) or a `time` (2026-01-02T15:04:05Z)")
	cmd.Flags().StringVar(&until, "until", "", "leave out what is newer than an age or a `time`")
	cmd.Flags().Uint64Var(&release, "release", 0, "print only the containers that the release with this `number` created")
	cmd.Flags().StringVar(&search, "search", "", "print only the lines that contain this `text`, in upper or lower case")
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

// parseTime reads a time that has no zone in the zone of now.
func parseTime(flag, text string, now time.Time) (*timestamppb.Timestamp, error) {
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
	return nil, cli.Usagef("%s %q is neither an age, such as 15m or 2d, nor a time, such as 2026-01-02T15:04:05Z",
		flag, text)
}

// nameWidth returns the length of the longest name among the replicas that are asked for.
func nameWidth(ctx context.Context, c *client.Client, request *tugv1.LogsRequest) (width int) {
	// A project that has been removed may still have logs, and the reading reports any other failure.
	project, _ := c.Project(ctx, request.GetProject())
	for _, r := range project.GetReplicas() {
		if len(request.GetServices()) == 0 || slices.Contains(request.GetServices(), r.GetService()) {
			width = max(width, len(describe.ReplicaName(r)))
		}
	}
	return width
}
