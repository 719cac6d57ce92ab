package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/keeper"
	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/validate"
)

// listingPatience is how long a list waits for the catalog to be compared with the destination.
const listingPatience = 10 * time.Second

// dataBackupHandler takes, verifies and lists the backups of projects' data.
type dataBackupHandler struct {
	tugv1.UnsafeBackupServiceServer
	backups *leader.Backups
	keeper  *keeper.Keeper
}

func (h *dataBackupHandler) RunBackup(
	request *tugv1.RunBackupRequest, stream grpc.ServerStreamingServer[tugv1.RunBackupResponse],
) error {
	ctx := stream.Context()
	send := func(news *tugv1.BackupNews) error { return stream.Send(&tugv1.RunBackupResponse{News: news}) }
	ticket, err := h.backups.Run(authz.CallerOf(ctx).Name, request)
	if err != nil {
		return err
	}
	// The state need not follow the data, since a restored cluster reads the catalog from the repositories.
	state := make(chan error, 1)
	go func() { state <- h.keeper.SaveState(ctx) }()
	last, err := h.follow(ctx, request.Project, ticket, send)
	if err != nil {
		return err
	}
	if err := send(&tugv1.BackupNews{WaitingFor: []string{"the cluster's state is being backed up"}, Notices: last.Notices}); err != nil {
		return err
	}
	last.Notices = nil
	switch err := <-state; {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case err == nil:
	case errors.Is(err, errdefs.Unavailable):
		return err
	case authz.CallerOf(ctx).Sees(""):
		last.Problems = append(last.Problems, err.Error())
	default:
		last.Problems = append(last.Problems, "the cluster's state could not be backed up; an admin's `tugctl backup ls` says why")
	}
	return send(last)
}

func (h *dataBackupHandler) VerifyBackup(
	request *tugv1.VerifyBackupRequest, stream grpc.ServerStreamingServer[tugv1.VerifyBackupResponse],
) error {
	ctx := stream.Context()
	send := func(news *tugv1.BackupNews) error { return stream.Send(&tugv1.VerifyBackupResponse{News: news}) }
	if err := validate.ProjectName(request.Project); err != nil {
		return errdefs.Invalid.Wrap(err)
	}
	if err := h.keeper.AwaitCatalog(ctx, request.Project); err != nil {
		return err
	}
	ticket, err := h.backups.Verify(authz.CallerOf(ctx).Name, request)
	if err != nil {
		return err
	}
	last, err := h.follow(ctx, request.Project, ticket, send)
	if err != nil {
		return err
	}
	return send(last)
}

// follow sends what a ticket's runs wait for, and returns the news of their end. That has the notices, unless they were sent.
func (h *dataBackupHandler) follow(
	ctx context.Context, project string, ticket *backups.Ticket, send func(*tugv1.BackupNews) error,
) (*tugv1.BackupNews, error) {
	var sent *tugv1.BackupNews
	for {
		news, changed, err := h.backups.Follow(project, ticket)
		if err != nil {
			return nil, err
		}
		if sent == nil {
			news.Notices = ticket.Notices
		}
		if len(news.WaitingFor) == 0 {
			return news, nil
		}
		if !slices.Equal(news.WaitingFor, sent.GetWaitingFor()) {
			if err := send(news); err != nil {
				return nil, err
			}
			sent = news
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (h *dataBackupHandler) ListBackups(ctx context.Context, request *tugv1.ListBackupsRequest) (*tugv1.ListBackupsResponse, error) {
	settings, err := h.backups.Settings()
	if err != nil {
		return nil, err
	}
	response := &tugv1.ListBackupsResponse{}
	if settings.Destination != nil {
		response.Destination = destination.String(settings.Destination)
	}
	if request.Project != "" {
		if err := validate.ProjectName(request.Project); err != nil {
			return nil, errdefs.Invalid.Wrap(err)
		}
		ctx, cancel := context.WithTimeout(ctx, listingPatience)
		defer cancel()
		_ = h.keeper.AwaitCatalog(ctx, request.Project) // What is known is worth listing while the destination is away.
		response.Backups, err = h.backups.List(request.Project)
		return response, err
	}
	all, err := h.backups.All()
	response.Backups = authz.Visible(authz.CallerOf(ctx), all, (*tugv1.Backup).GetProject)
	return response, err
}
