package api

import (
	"context"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/blobs"
	"github.com/tugctl/tug/controller/internal/doctor"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/nodecall"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/internal/version"
)

// doctorHandler joins an operator's Diagnose to the agents' Checkup streams.
type doctorHandler struct {
	tugv1.UnsafeDoctorServiceServer
	tugv1.UnsafeCheckupServiceServer
	snapshot  func() (*leader.Snapshot, error)
	receivers func() []*tugv1.AlertReceiverStatus
	members   *membership.Members
	blobs     *blobs.Store
	calls     *nodecall.Broker[*tugv1.CheckupRequest, *tugv1.CheckupResponse]
	// busy holds an item while a diagnosis runs, since a node can run only one probe at a time.
	busy chan struct{}
}

func (h *doctorHandler) GetVersion(context.Context, *tugv1.GetVersionRequest) (*tugv1.GetVersionResponse, error) {
	return &tugv1.GetVersionResponse{Version: version.String(), Time: timestamppb.Now(), Level: compat.Level}, nil
}

func (h *doctorHandler) Diagnose(ctx context.Context, request *tugv1.DiagnoseRequest) (*tugv1.DiagnoseResponse, error) {
	select {
	case h.busy <- struct{}{}:
		defer func() { <-h.busy }()
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	e, err := h.evidence(ctx)
	if err != nil {
		return nil, err
	}
	e.SkipOverlay = request.SkipOverlay

	ctx, end := context.WithCancel(ctx)
	defer end()
	calls := map[string]*nodecall.Call[*tugv1.CheckupRequest, *tugv1.CheckupResponse]{}
	unreachable := map[string]error{}
	for _, n := range e.Nodes {
		calls[n.Name], unreachable[n.Name] = h.calls.Open(ctx, n.Name, func(id string) *tugv1.SessionResponse {
			return &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Checkup{Checkup: &tugv1.CheckupOrder{Id: id}}}
		})
	}
	ask := func(ctx context.Context, node string, question *tugv1.CheckupResponse) (*tugv1.CheckupRequest, error) {
		if err := unreachable[node]; err != nil {
			return nil, err
		}
		return calls[node].Ask(ctx, question)
	}
	doctor.Examine(ctx, e, ask)
	return &tugv1.DiagnoseResponse{Findings: doctor.Diagnose(e)}, nil
}

// evidence returns what the leader knows without asking a node.
func (h *doctorHandler) evidence(ctx context.Context) (e *doctor.Evidence, err error) {
	e = &doctor.Evidence{
		Now: time.Now(), Version: version.String(), Disk: disk.Measure(h.blobs.Folder()),
		ExternalEtcd: h.members.External(), Receivers: h.receivers(),
	}
	if e.Controllers, err = h.members.List(ctx); err != nil {
		return nil, err
	}
	snapshot, err := h.snapshot()
	if err != nil {
		return nil, err
	}
	e.Projects = snapshot.Projects
	for _, n := range snapshot.Nodes {
		e.Nodes = append(e.Nodes, &doctor.Node{Node: n})
	}
	return e, nil
}

func (h *doctorHandler) Checkup(stream tugv1.CheckupService_CheckupServer) error {
	return h.calls.Serve(authz.CallerOf(stream.Context()).Name, stream)
}
