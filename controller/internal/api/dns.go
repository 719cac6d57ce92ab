package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// dnsHandler manages the zones in which ACME's challenges are answered.
type dnsHandler struct {
	tugv1.UnsafeDnsServiceServer
	zones *leader.DNSZones
}

func (h *dnsHandler) SetDnsZone(ctx context.Context, request *tugv1.SetDnsZoneRequest) (*tugv1.SetDnsZoneResponse, error) {
	if err := validate.DNSZone(request.Zone); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &tugv1.SetDnsZoneResponse{}, h.zones.Set(ctx, authz.CallerOf(ctx).Name, request.Zone)
}

func (h *dnsHandler) ListDnsZones(context.Context, *tugv1.ListDnsZonesRequest) (*tugv1.ListDnsZonesResponse, error) {
	return &tugv1.ListDnsZonesResponse{Zones: h.zones.List()}, nil
}

func (h *dnsHandler) RemoveDnsZone(
	ctx context.Context, request *tugv1.RemoveDnsZoneRequest,
) (*tugv1.RemoveDnsZoneResponse, error) {
	return &tugv1.RemoveDnsZoneResponse{}, h.zones.Remove(ctx, authz.CallerOf(ctx).Name, request.Name)
}
