package client

import (
	"context"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// ReadLogs hands over the output of a project's containers, those that were replaced included, and word of what is
// missing. A broken stream is not reopened, which would repeat its lines.
func (c *Client) ReadLogs(ctx context.Context, request *tugv1.LogsRequest, handle func(*tugv1.LogsResponse)) error {
	return c.Explain(ctx, Receive(ctx, c.Logs, request, handle))
}

// ReadAccessLog is ReadLogs for the requests that the ingress nodes have served.
func (c *Client) ReadAccessLog(
	ctx context.Context, request *tugv1.ReadAccessLogRequest, handle func(*tugv1.ReadAccessLogResponse),
) error {
	return c.Explain(ctx, Receive(ctx, c.AccessLogs.ReadAccessLog, request, handle))
}

// HasLogs reports whether the cluster says that it has logs of a project, which may have been removed.
func (c *Client) HasLogs(ctx context.Context, project string) bool {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	request := &tugv1.LogsRequest{Project: project, Options: &tugv1.LogsOptions{Tail: new(uint32(0))}}
	return Receive(ctx, c.Logs, request, func(*tugv1.LogsResponse) {}) == nil
}
