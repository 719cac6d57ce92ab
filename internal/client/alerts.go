package client

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// OpenAlerts returns what is wrong with a project, or with "" all that the credential may know of.
func (c *Client) OpenAlerts(ctx context.Context, project string) (*tugv1.ListAlertsResponse, error) {
	return Call(ctx, c, c.Alerts.ListAlerts, &tugv1.ListAlertsRequest{Project: project})
}

// OpenAlertsIfKnown is OpenAlerts, but finds none at a controller that is too old to have any.
func (c *Client) OpenAlertsIfKnown(ctx context.Context, project string) (*tugv1.ListAlertsResponse, error) {
	list := func(ctx context.Context, r *tugv1.ListAlertsRequest, options ...grpc.CallOption) (*tugv1.ListAlertsResponse, error) {
		response, err := c.Alerts.ListAlerts(ctx, r, options...)
		if status.Code(err) == codes.Unimplemented {
			return &tugv1.ListAlertsResponse{}, nil
		}
		return response, err
	}
	return Call(ctx, c, list, &tugv1.ListAlertsRequest{Project: project})
}
