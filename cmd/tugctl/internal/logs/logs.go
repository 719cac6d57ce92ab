// Package logs prints the output of containers, and the access log.
package logs

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

// timeLayout has a fixed width, so that lines align and sort.
const timeLayout = "2006-01-02T15:04:05.000000000Z07:00"

// Format says what comes before each line.
type Format struct {
	// Names puts the replica's name first, padded to Width or to the longest name so far.
	Names bool
	Width int
	// Timestamps adds when the line was written.
	Timestamps bool
}

// Print prints containers' output, and says on standard error what is missing. It fails if some could not be read.
func Print(ctx context.Context, s *session.Session, c *client.Client, request *tugv1.LogsRequest, format Format) error {
	onTerminal := s.Out.IsTerminal()
	return printStream(ctx, s, c.ReadLogs, request, func(message *tugv1.LogsResponse) (readable bool) {
		prefix := ""
		if format.Names && len(message.GetLines()) > 0 {
			format.Width = max(format.Width, len(describe.ReplicaName(message)))
			prefix = fmt.Sprintf("%-*s | ", format.Width, cli.Line(describe.ReplicaName(message)))
		}
		var batch strings.Builder
		for _, line := range message.GetLines() {
			batch.WriteString(prefix)
			if format.Timestamps {
				batch.WriteString(line.GetTime().AsTime().Format(timeLayout) + " ")
			}
			if onTerminal {
				batch.WriteString(cli.Line(string(line.GetText())))
			} else {
				batch.Write(line.GetText())
			}
			batch.WriteByte('\n')
		}
		s.Out.Raw(batch.String())
		if gap := describe.LogGap(message); gap != "" {
			s.Log.Linef("%s", gap)
		}
		return message.GetProblem() == ""
	})
}

// printStream hands each message of a log to show, which reports whether its source could be read.
func printStream[Request interface{ GetOptions() *tugv1.LogsOptions }, Response any](
	ctx context.Context, s *session.Session, read func(context.Context, Request, func(*Response)) error,
	request Request, show func(*Response) (readable bool),
) error {
	incomplete := false
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	err := read(ctx, request, func(message *Response) {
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
	return err
}
