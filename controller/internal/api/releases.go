package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/blobs"
	"github.com/tugctl/tug/controller/internal/blobsync"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/preview"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/variables"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

const (
	defaultTimeout = 5 * time.Minute
	maxTimeout     = 24 * time.Hour
	// maxSource bounds what a client adds to each release in etcd.
	maxSource = 16 << 10
)

// releaseHandler begins releases: deploys, rollbacks, scaling and restarts.
type releaseHandler struct {
	projects *leader.Projects
	releases *leader.Releases
	members  *membership.Members
	schema   schemaChecker
	blobs    *blobs.Store
	access   *authz.BlobAccess
	standbys *blobsync.Hub
	previews *previewHandler
}

func (h *releaseHandler) Deploy(ctx context.Context, request *tugv1.DeployRequest) (*tugv1.DeployResponse, error) {
	model.SetKinds(request.Project)
	if err := validate.Project(request.Project); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	// The client may not have set this rule, and it is never stored.
	if err := h.schema.check(&tugv1.Project{StandaloneJobs: model.HasStandaloneJob(request.Project)}); err != nil {
		return nil, err
	}
	request.Project.StandaloneJobs = false
	timeout, err := durationOr("the timeout", request.Timeout, defaultTimeout, maxTimeout)
	if err != nil {
		return nil, err
	}
	if request.Adopt && request.Fresh {
		return nil, status.Error(codes.InvalidArgument, "a deploy cannot both adopt and start fresh")
	}
	if len(request.Source) > maxSource {
		return nil, status.Errorf(codes.InvalidArgument,
			"the paths of a deploy's files take at most %d bytes; merge some of them", maxSource)
	}
	if err := validate.Revision(request.Revision); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := authz.CallerOf(ctx).CheckAdopt(request.Adopt); err != nil {
		return nil, err
	}
	life, err := lifeOf(ctx, request.Ttl)
	if err = cmp.Or(err, checkNamed(request.Services)); err != nil {
		return nil, err
	}
	if request.Adopt && (request.Ttl != nil || len(request.Services) > 0) {
		return nil, status.Error(codes.InvalidArgument,
			"--adopt takes over a whole project and its data for good, so it goes with neither --ttl nor names of services")
	}
	asked := releaseRequest(ctx, h.members, timeout)
	asked.Life = &life
	asked.Revision = request.Revision
	asked.Project, asked.Source, asked.Pull = request.Project, request.Source, request.Pull
	asked.Overwrite, asked.LeaveData, asked.MoveData = request.Overwrite, request.LeaveData, request.MoveData
	options := admission.Options{
		DryRun: request.DryRun, Adopt: request.Adopt, Fresh: request.Fresh,
		RemoveOrphans: request.RemoveOrphans, LeaveData: request.LeaveData, Services: request.Services,
		Variables: variables.Intent{Empty: request.EmptyVariables, AllowUnset: request.AllowUnset},
	}
	plan := func(asked release.Request) (*tugv1.DeployResponse, error) {
		dry := options
		dry.DryRun = true
		return h.releases.Deploy(asked, dry)
	}
	if request.DryRun && request.SkipNodes {
		return plan(asked)
	}
	options.Filled = h.previews.pathsWithData(ctx, asked, plan)
	running := h.projects.Running(request.Project.Name)
	if len(request.Services) > 0 {
		running = withOnly(running, request.Services) // The others keep their files.
	}
	if request.DryRun {
		response, err := h.previews.preview(ctx, request.Project.Name, asked, request.Trees, plan)
		if err == nil {
			response.Notices = append(response.Notices, droppedFiles(h.blobs, running, request.Project, request.Trees)...)
		}
		return response, err
	}

	refs := model.BlobRefsOf(request.Project)
	if err := h.access.Check(authz.CallerOf(ctx), refs); err != nil {
		return nil, err
	}
	if err := h.access.CheckLayers(authz.CallerOf(ctx), request.Project); err != nil {
		return nil, err
	}
	// A copy can take long, so a deploy that will be refused is refused first.
	if len(refs.Trees)+len(refs.Images) > 0 && h.standbys.HasStandbys() {
		if err := h.releases.CheckDeploy(asked, options); err != nil {
			return nil, err
		}
	}
	notices, err := h.standbys.Replicate(ctx, refs)
	if err != nil {
		return nil, err
	}
	notices = append(notices, h.previews.fileNotices(ctx, request.Project.Name, asked, plan)...)
	response, err := h.releases.Deploy(asked, options)
	if err != nil {
		return nil, err
	}
	// A standby that has come meanwhile caught up with a state that lacked this release.
	h.standbys.StartReplication(refs)
	response.Notices = slices.Concat(response.Notices, notices, droppedFiles(h.blobs, running, request.Project, nil))
	return response, nil
}

func (h *releaseHandler) GetInputs(ctx context.Context, request *tugv1.GetInputsRequest) (*tugv1.GetInputsResponse, error) {
	if err := authz.CallerOf(ctx).CheckAdopt(request.Adopt); err != nil {
		return nil, err
	}
	inputs, err := h.releases.Inputs(request.Project, request.Adopt)
	if err != nil {
		return nil, err
	}
	inputs.ImagesCreated = imagesCreated(h.blobs, inputs.Delivered)
	inputs.Built = builtWith(h.blobs, h.projects.LastGood(request.Project), request.BuildKeys)
	return inputs, nil
}

func (h *releaseHandler) Rollback(ctx context.Context, request *tugv1.RollbackRequest) (*tugv1.RollbackResponse, error) {
	timeout, err := durationOr("the timeout", request.Timeout, defaultTimeout, maxTimeout)
	if err != nil {
		return nil, err
	}
	asked := releaseRequest(ctx, h.members, timeout)
	asked.RollbackTo, asked.OldValues = request.Release, request.OldValues
	asked.Overwrite = request.Overwrite
	var response *tugv1.RollbackResponse
	plan := func(asked release.Request) (_ *tugv1.DeployResponse, err error) {
		response, err = h.releases.Rollback(request.Project, asked, true)
		return response.GetDeploy(), err
	}
	running := h.projects.Running(request.Project)
	switch {
	case request.DryRun && request.SkipNodes:
		_, err = plan(asked)
	case request.DryRun:
		_, err = h.previews.preview(ctx, request.Project, asked, nil, plan)
	default:
		notices := h.previews.fileNotices(ctx, request.Project, asked, plan)
		if response, err = h.releases.Rollback(request.Project, asked, false); err == nil {
			response.Deploy.Notices = append(response.Deploy.Notices, notices...)
		}
	}
	if err == nil {
		target := h.projects.Definition(request.Project, response.Target)
		response.Deploy.Notices = append(response.Deploy.Notices, droppedFiles(h.blobs, running, target, nil)...)
	}
	return response, err
}

// withOnly returns the part of a project, which may be nil, that tells what some of its services mount.
func withOnly(project *tugv1.Project, services []string) *tugv1.Project {
	if project = proto.CloneOf(project); project != nil {
		project.Services = slices.DeleteFunc(project.Services, func(s *tugv1.Service) bool { return !slices.Contains(services, s.Name) })
	}
	return project
}

// lifeOf reads a request's optional time to live.
func lifeOf(ctx context.Context, ttl *durationpb.Duration) (preview.Terms, error) {
	life, err := durationOr("the time to live", ttl, 0, preview.MaxTTL)
	return preview.Terms{TTL: life, ByAdmin: authz.CallerOf(ctx).IsAdmin()}, err
}

// durationOr reads an optional duration, which must be positive and within the limit.
func durationOr(what string, given *durationpb.Duration, unset, limit time.Duration) (time.Duration, error) {
	if given == nil {
		return unset, nil
	}
	if d := given.AsDuration(); d > 0 && d <= limit {
		return d, nil
	}
	return 0, status.Errorf(codes.InvalidArgument, "%s must be above 0 and at most %.0fh", what, limit.Hours())
}

// releaseRequest returns the part of a request for a release that depends on its caller.
func releaseRequest(ctx context.Context, members *membership.Members, timeout time.Duration) release.Request {
	who := authz.CallerOf(ctx)
	request := release.Request{Author: who.Name, Timeout: timeout}
	if who.Limited() {
		request.Limited = who.Credential
		for _, address := range members.Now().Addresses {
			// The port after a controller's is its etcd's peer port.
			port := admission.PortOf(address)
			request.ControllerPorts = append(request.ControllerPorts, port, port+1)
		}
	}
	return request
}

// imagesCreated returns when the uploaded images were built, as far as that can be read.
func imagesCreated(stored *blobs.Store, services []*tugv1.Service) map[string]*timestamppb.Timestamp {
	times := map[string]*timestamppb.Timestamp{}
	for _, service := range services {
		for _, delivery := range service.Deliveries {
			if config, _ := stored.ImageConfig(delivery.ConfigDigest); config != nil {
				if created, err := time.Parse(time.RFC3339Nano, config.Created); err == nil {
					times[delivery.ConfigDigest] = timestamppb.New(created)
				}
			}
		}
	}
	return times
}
