package api

import (
	"context"
	"crypto/x509"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/validate"
)

// Renew is open to callers without a certificate. A replayed request gains
// nothing, since the answer is of use only with the node's key.
func (s agentService) Renew(_ context.Context, request *tugv1.RenewRequest) (*tugv1.RenewResponse, error) {
	if err := validate.NodeName(request.Name); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	csr, err := x509.ParseCertificateRequest(request.Csr)
	if err == nil {
		err = csr.CheckSignature()
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the certificate request: %v", err)
	}
	if err := s.leader.CheckNode(request.Name, pki.Fingerprint(csr.RawSubjectPublicKeyInfo)); err != nil {
		return nil, err
	}
	certificate, err := s.term.CA.Sign(pki.Identity{Cluster: s.term.ClusterID, Role: pki.RoleNode, Name: request.Name}, csr.PublicKey)
	return &tugv1.RenewResponse{Certificate: certificate}, err
}
