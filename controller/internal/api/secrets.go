package api

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/secrets"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// secretHandler manages secrets and registry logins.
type secretHandler struct {
	logins  *leader.Logins
	secrets *leader.Secrets
	members *membership.Members
}

func (h *secretHandler) SetSecrets(
	ctx context.Context, request *tugv1.SetSecretsRequest,
) (*tugv1.SetSecretsResponse, error) {
	if err := checkSecrets(request); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	timeout, err := durationOr("the timeout", request.Timeout, defaultTimeout, maxTimeout)
	if err != nil {
		return nil, err
	}
	update := secrets.Update{Values: request.Values, Versions: request.Versions}
	if update.Life, err = lifeOf(ctx, request.Ttl); err != nil {
		return nil, err
	}
	return h.secrets.Set(request.Project, update, releaseRequest(ctx, h.members, timeout))
}

func checkSecrets(request *tugv1.SetSecretsRequest) error {
	if len(request.Values) > 0 && len(request.Versions) > 0 {
		return errors.New("give either values or versions")
	}
	if n := len(request.Values) + len(request.Versions); n == 0 || n > secrets.MaxPerProject {
		return fmt.Errorf("give from 1 to %d secrets", secrets.MaxPerProject)
	}
	err := validate.ProjectName(request.Project)
	for name, value := range request.Values {
		err = errors.Join(err, validate.StoredSecret(name, value))
	}
	for name := range request.Versions {
		err = errors.Join(err, validate.StoredSecret(name, nil))
	}
	return err
}

func (h *secretHandler) ListSecrets(
	_ context.Context, request *tugv1.ListSecretsRequest,
) (*tugv1.ListSecretsResponse, error) {
	all, err := h.secrets.List(request.Project)
	return &tugv1.ListSecretsResponse{Secrets: all}, err
}

func (h *secretHandler) RemoveSecret(
	ctx context.Context, request *tugv1.RemoveSecretRequest,
) (*tugv1.RemoveSecretResponse, error) {
	return &tugv1.RemoveSecretResponse{}, h.secrets.Remove(authz.CallerOf(ctx).Name, request.Project, request.Name)
}

func (h *secretHandler) SetLogin(ctx context.Context, request *tugv1.SetLoginRequest) (*tugv1.SetLoginResponse, error) {
	if err := validate.Login(request.Login); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &tugv1.SetLoginResponse{}, h.logins.Set(authz.CallerOf(ctx).Name, request.Login)
}

func (h *secretHandler) ListLogins(context.Context, *tugv1.ListLoginsRequest) (*tugv1.ListLoginsResponse, error) {
	logins, err := h.logins.List()
	return &tugv1.ListLoginsResponse{Logins: logins}, err
}

func (h *secretHandler) RemoveLogin(
	ctx context.Context, request *tugv1.RemoveLoginRequest,
) (*tugv1.RemoveLoginResponse, error) {
	return &tugv1.RemoveLoginResponse{}, h.logins.Remove(authz.CallerOf(ctx).Name, request.Registry)
}
