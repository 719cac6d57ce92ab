package api

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/secrets"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

func (s operatorService) SetSecrets(ctx context.Context, request *tugv1.SetSecretsRequest) (*tugv1.SetSecretsResponse, error) {
	if err := checkSecrets(request); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	timeout, err := bounded("the timeout", request.Timeout, defaultTimeout, maxTimeout)
	if err != nil {
		return nil, err
	}
	return s.leader.SetSecrets(request.Project, secrets.Update{Values: request.Values, Versions: request.Versions}, s.releaseBy(ctx, timeout))
}

func checkSecrets(request *tugv1.SetSecretsRequest) error {
	if len(request.Values) > 0 && len(request.Versions) > 0 {
		return errors.New("give either values or versions")
	}
	if n := len(request.Values) + len(request.Versions); n == 0 || n > leader.MaxSecrets {
		return fmt.Errorf("give from 1 to %d secrets", leader.MaxSecrets)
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

func (s operatorService) ListSecrets(_ context.Context, request *tugv1.ListSecretsRequest) (*tugv1.ListSecretsResponse, error) {
	all, err := s.leader.Secrets(request.Project)
	return &tugv1.ListSecretsResponse{Secrets: all}, err
}

func (s operatorService) RemoveSecret(ctx context.Context, request *tugv1.RemoveSecretRequest) (*tugv1.RemoveSecretResponse, error) {
	return &tugv1.RemoveSecretResponse{}, s.leader.RemoveSecret(callerOf(ctx).Name, request.Project, request.Name)
}

func (s operatorService) SetLogin(ctx context.Context, request *tugv1.SetLoginRequest) (*tugv1.SetLoginResponse, error) {
	if err := validate.Login(request.Login); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &tugv1.SetLoginResponse{}, s.leader.SetLogin(callerOf(ctx).Name, request.Login)
}

func (s operatorService) ListLogins(context.Context, *tugv1.ListLoginsRequest) (*tugv1.ListLoginsResponse, error) {
	logins, err := s.leader.Logins()
	return &tugv1.ListLoginsResponse{Logins: logins}, err
}

func (s operatorService) RemoveLogin(ctx context.Context, request *tugv1.RemoveLoginRequest) (*tugv1.RemoveLoginResponse, error) {
	return &tugv1.RemoveLoginResponse{}, s.leader.RemoveLogin(callerOf(ctx).Name, request.Registry)
}
