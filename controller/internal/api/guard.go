package api

import (
	"context"
	"path"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
)

var anyMember = []pki.Role{pki.RoleAdmin, pki.RoleNode, pki.RoleController}

// allowed says who may call each service. One that is not here is refused to all.
var allowed = map[string][]pki.Role{
	"/tug.v1.OperatorService":                   {pki.RoleAdmin},
	"/tug.v1.ControllerService":                 {pki.RoleAdmin},
	"/tug.v1.MemberService":                     {pki.RoleController},
	"/tug.v1.AgentService":                      {pki.RoleNode},
	"/tug.v1.MirrorService":                     {pki.RoleController},
	"/grpc.health.v1.Health":                    anyMember,
	"/grpc.reflection.v1.ServerReflection":      anyMember,
	"/grpc.reflection.v1alpha.ServerReflection": anyMember,
}

// caller is the holder of a verified certificate.
type caller struct {
	pki.Identity
	fingerprint string
}

// callerOf returns the zero caller for a client without a certificate.
func callerOf(ctx context.Context) caller {
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
			cert := info.State.VerifiedChains[0][0]
			if id, err := pki.IdentityOf(cert); err == nil {
				return caller{Identity: id, fingerprint: pki.Fingerprint(cert.RawSubjectPublicKeyInfo)}
			}
		}
	}
	return caller{}
}

func (b *backend) authorize(ctx context.Context, method string) error {
	switch method {
	case tugv1.AgentService_Join_FullMethodName, tugv1.AgentService_Renew_FullMethodName, tugv1.MemberService_BeginJoin_FullMethodName:
		return nil // A token, or a member's signature, is the proof.
	}
	switch who := callerOf(ctx); {
	case who.Cluster != b.term.ClusterID:
		return status.Error(codes.Unauthenticated, "this call needs a certificate of the cluster")
	case !slices.Contains(allowed[path.Dir(method)], who.Role):
		return status.Errorf(codes.PermissionDenied, "the role %q may not call %s", who.Role, path.Base(method))
	case who.Role == pki.RoleNode:
		return b.leader.Recognise(who.Name, who.fingerprint)
	}
	return nil
}

func (b *backend) guardUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if err := b.authorize(ctx, info.FullMethod); err != nil {
		return nil, err
	}
	if callerOf(ctx).Role == pki.RoleAdmin {
		view := b.roster.Now()
		_ = grpc.SetHeader(ctx, metadata.MD{link.AddressesHeader: view.Addresses, link.FormerHeader: view.Former}) // Nothing has been sent yet.
	}
	return handler(ctx, request)
}

func (b *backend) guardStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if err := b.authorize(stream.Context(), info.FullMethod); err != nil {
		return err
	}
	return handler(service, stream)
}
