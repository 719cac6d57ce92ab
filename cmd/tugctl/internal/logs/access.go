package logs

import (
	"context"
	"strings"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

// PrintAccess is Print for the access log.
func PrintAccess(
	ctx context.Context, s *session.Session, c *client.Client, request *tugv1.ReadAccessLogRequest, asJSON bool,
) error {
	return printStream(ctx, s, c.ReadAccessLog, request, func(message *tugv1.ReadAccessLogResponse) bool {
		var batch strings.Builder
		for _, entry := range message.GetEntries() {
			if asJSON {
				s.Out.JSONLine(entry)
			} else {
				batch.WriteString(cli.Line(describe.AccessEntry(entry)) + "\n")
			}
		}
		s.Out.Raw(batch.String())
		for _, line := range describe.AccessGap(message.GetGap()) {
			s.Log.Linef("%s", line)
		}
		return message.GetGap().GetProblem() == ""
	})
}
