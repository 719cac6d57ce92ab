package api

import (
	"context"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/keeper"
	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/validate"
)

// repositoryHandler sets the destination of backups, and hands out what opens its repositories.
type repositoryHandler struct {
	tugv1.UnsafeRepositoryServiceServer
	agents  *leader.Agents
	backups *leader.Backups
	keeper  *keeper.Keeper
}

func (h *repositoryHandler) InitBackups(
	ctx context.Context, request *tugv1.InitBackupsRequest,
) (*tugv1.InitBackupsResponse, error) {
	if err := destination.Check(request.Destination); err != nil {
		return nil, errdefs.Invalid.Wrap(err)
	}
	if node := request.Destination.Node; node != "" {
		if err := validate.NodeName(node); err != nil {
			return nil, errdefs.Invalid.Wrap(err)
		}
	}
	return h.keeper.Init(ctx, authz.CallerOf(ctx).Name, request.Destination)
}

func (h *repositoryHandler) GetRecoveryKey(
	ctx context.Context, _ *tugv1.GetRecoveryKeyRequest,
) (*tugv1.GetRecoveryKeyResponse, error) {
	key, err := h.keeper.ShowKey(authz.CallerOf(ctx).Name)
	return &tugv1.GetRecoveryKeyResponse{RecoveryKey: key}, err
}

func (h *repositoryHandler) GetRecipient(context.Context, *tugv1.GetRecipientRequest) (*tugv1.GetRecipientResponse, error) {
	recipient, err := h.keeper.Recipient()
	return &tugv1.GetRecipientResponse{Recipient: recipient}, err
}

func (h *repositoryHandler) GetRepositoryPassword(
	ctx context.Context, request *tugv1.GetRepositoryPasswordRequest,
) (*tugv1.GetRepositoryPasswordResponse, error) {
	if err := validate.ProjectName(request.Project); err != nil {
		return nil, errdefs.Invalid.Wrap(err)
	}
	return h.keeper.ShowPassword(authz.CallerOf(ctx).Name, request.Project)
}

func (h *repositoryHandler) OpenRepository(
	ctx context.Context, request *tugv1.OpenRepositoryRequest,
) (*tugv1.OpenRepositoryResponse, error) {
	return h.keeper.Access(ctx, authz.CallerOf(ctx).Name, request.Project)
}

func (h *repositoryHandler) CheckRepositoryAccess(
	ctx context.Context, request *tugv1.CheckRepositoryAccessRequest,
) (*tugv1.CheckRepositoryAccessResponse, error) {
	settings, err := h.backups.Settings()
	if err != nil {
		return nil, err
	}
	if store := authz.CallerOf(ctx).Name; store != settings.GetDestination().GetNode() {
		return nil, errdefs.Denied.Errorf("node %s is not the destination of backups", store)
	}
	caller := request.GetCaller()
	if err := h.agents.CheckKey(caller.GetNode(), caller.GetKeyFingerprint()); err != nil {
		return nil, err
	}
	return &tugv1.CheckRepositoryAccessResponse{}, h.keeper.CheckEntitled(caller.GetNode(), request.Project)
}
