package api

import (
	"context"

	"github.com/tugctl/tug/controller/internal/alerts"
	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/notify"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// alertHandler lists alerts, and manages their receivers.
type alertHandler struct {
	tugv1.UnsafeAlertServiceServer
	events   *leader.Events
	projects *leader.Projects
	notifier *notify.Notifier
}

func (h *alertHandler) ListAlerts(ctx context.Context, request *tugv1.ListAlertsRequest) (*tugv1.ListAlertsResponse, error) {
	list, err := h.notifier.Alerts(ctx)
	if err != nil {
		return nil, err
	}
	if who := authz.CallerOf(ctx); request.Project != "" {
		// A mistyped name must not pass for a project that is well.
		_, err = h.projects.View(request.Project)
		list = alerts.Within(list, func(project string) bool { return project == request.Project })
	} else if who.Limited() {
		list = alerts.Within(list, who.Sees)
	}
	return &tugv1.ListAlertsResponse{Alerts: list}, err
}

func (h *alertHandler) SetAlertReceiver(
	ctx context.Context, request *tugv1.SetAlertReceiverRequest,
) (*tugv1.SetAlertReceiverResponse, error) {
	if err := validate.AlertReceiver(request.Receiver); err != nil {
		return nil, errdefs.Invalid.Wrap(err)
	}
	if err := h.notifier.SetReceiver(ctx, request.Receiver); err != nil {
		return nil, err
	}
	return &tugv1.SetAlertReceiverResponse{}, h.record(ctx, "set", request.Receiver.Name)
}

func (h *alertHandler) ListAlertReceivers(
	context.Context, *tugv1.ListAlertReceiversRequest,
) (*tugv1.ListAlertReceiversResponse, error) {
	return &tugv1.ListAlertReceiversResponse{Receivers: h.notifier.Receivers()}, nil
}

func (h *alertHandler) RemoveAlertReceiver(
	ctx context.Context, request *tugv1.RemoveAlertReceiverRequest,
) (*tugv1.RemoveAlertReceiverResponse, error) {
	if err := h.notifier.RemoveReceiver(ctx, request.Name); err != nil {
		return nil, err
	}
	return &tugv1.RemoveAlertReceiverResponse{}, h.record(ctx, "removed", request.Name)
}

func (h *alertHandler) TestAlertReceivers(
	ctx context.Context, request *tugv1.TestAlertReceiversRequest,
) (*tugv1.TestAlertReceiversResponse, error) {
	problems, err := h.notifier.Test(ctx, request.Name)
	return &tugv1.TestAlertReceiversResponse{Problems: problems}, err
}

func (h *alertHandler) record(ctx context.Context, did, name string) error {
	return recordAction(ctx, h.events, tugv1.EventKind_EVENT_KIND_ALERT, did+" the receiver "+name)
}
