package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/confine"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/validate"
)

const (
	defaultLifetime = 90 * 24 * time.Hour
	maxLifetime     = 3650 * 24 * time.Hour
	// maxGranted bounds a credential's projects, and its allowances.
	maxGranted = 200
)

// credentialHandler creates, lists and revokes operators' credentials.
type credentialHandler struct {
	tugv1.UnsafeCredentialServiceServer
	events      *leader.Events
	term        *store.Term
	credentials *authz.Credentials
	// changing is held from the read of a record to its write.
	changing sync.Mutex
}

func (h *credentialHandler) CreateCredential(
	ctx context.Context, request *tugv1.CreateCredentialRequest,
) (*tugv1.CreateCredentialResponse, error) {
	if err := checkCredential(request); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	lifetime, err := durationOr("a credential's lifetime", request.Ttl, defaultLifetime, maxLifetime)
	if err != nil {
		return nil, err
	}
	key, fingerprint, err := verifyCSR(request.Csr)
	if err != nil {
		return nil, err
	}
	identity := pki.Identity{Cluster: h.term.ClusterID, Role: pki.RoleOperator, Name: request.Name}
	certificate, err := h.term.CA.Sign(identity, key)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	credential := &tugv1.Credential{
		Name: request.Name, Role: request.Role, KeyFingerprint: fingerprint,
		Projects:  slices.Compact(slices.Sorted(slices.Values(request.Projects))),
		Allow:     slices.Compact(slices.Sorted(slices.Values(request.Allow))),
		CreatedBy: authz.CallerOf(ctx).Name, CreatedAt: timestamppb.New(now), ExpiresAt: timestamppb.New(now.Add(lifetime)),
	}

	h.changing.Lock()
	defer h.changing.Unlock()
	switch old, err := h.term.Credential(ctx, request.Name); {
	case err != nil:
		return nil, status.Error(codes.Unavailable, err.Error())
	case old != nil && now.Before(old.ExpiresAt.AsTime()) && old.KeyFingerprint == credential.KeyFingerprint:
		return &tugv1.CreateCredentialResponse{Credential: old, Certificate: certificate}, nil
	case old != nil && now.Before(old.ExpiresAt.AsTime()):
		return nil, status.Errorf(codes.AlreadyExists,
			"there is a credential %s already; choose another name, or end it with `tugctl credential revoke %[1]s`",
			request.Name)
	}
	if err := h.term.PutCredential(context.WithoutCancel(ctx), credential); err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	message := fmt.Sprintf("created the credential %s with the role %s",
		credential.Name, authz.Caller{Credential: credential}.RoleName())
	if len(credential.Projects) > 0 {
		message += " in " + strings.Join(credential.Projects, ", ")
	}
	err = recordAction(ctx, h.events, tugv1.EventKind_EVENT_KIND_CREDENTIAL, message)
	return &tugv1.CreateCredentialResponse{Credential: credential, Certificate: certificate}, err
}

func checkCredential(request *tugv1.CreateCredentialRequest) error {
	switch {
	case request.Name == string(pki.RoleAdmin):
		return errors.New("admin is the name of the controllers' own admin.yaml; choose another")
	case request.Role < tugv1.Role_ROLE_READ || request.Role > tugv1.Role_ROLE_ADMIN:
		return errors.New("the role must be read, deploy or admin")
	case len(request.Projects) > maxGranted || len(request.Allow) > maxGranted:
		return fmt.Errorf("a credential can have at most %d projects, and as many allowances", maxGranted)
	case len(request.Allow) > 0 && request.Role == tugv1.Role_ROLE_READ:
		return errors.New("the role read deploys nothing, so --allow has no use; leave it out, or use --role deploy")
	case len(request.Allow) > 0 && len(request.Projects) == 0:
		return errors.New("a credential for the whole cluster may deploy anything; limit it with --project, " +
			"or leave out --allow")
	}
	err := validate.CredentialName(request.Name)
	for _, project := range request.Projects {
		err = errors.Join(err, validate.ProjectPattern(project))
	}
	for _, allowance := range request.Allow {
		err = errors.Join(err, confine.CheckAllowance(allowance))
	}
	return err
}

func (h *credentialHandler) ListCredentials(
	ctx context.Context, _ *tugv1.ListCredentialsRequest,
) (*tugv1.ListCredentialsResponse, error) {
	all, err := h.term.Credentials(ctx)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &tugv1.ListCredentialsResponse{Credentials: all}, nil
}

func (h *credentialHandler) RevokeCredential(
	ctx context.Context, request *tugv1.RevokeCredentialRequest,
) (*tugv1.RevokeCredentialResponse, error) {
	if request.Name == string(pki.RoleAdmin) {
		return nil, status.Error(codes.InvalidArgument, "admin is the controllers' own admin.yaml, which cannot be revoked")
	}
	h.changing.Lock()
	defer h.changing.Unlock()
	credential, err := h.term.Credential(ctx, request.Name)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	} else if credential == nil {
		return nil, status.Errorf(codes.NotFound, "there is no credential %.63q; `tugctl credential ls` lists them",
			request.Name)
	}
	err = h.term.DeleteCredential(context.WithoutCancel(ctx), request.Name)
	// A write that seems to have failed may have been made.
	h.credentials.EndCalls(credential)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	err = recordAction(ctx, h.events, tugv1.EventKind_EVENT_KIND_CREDENTIAL, "revoked the credential "+request.Name)
	return &tugv1.RevokeCredentialResponse{}, err
}
