package api

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// watchInterval is the least time between two reads for one watcher, since each takes the leader's lock.
const watchInterval = 200 * time.Millisecond

// projectHandler shows projects and their releases, and removes projects.
type projectHandler struct {
	projects *leader.Projects
}

func (h *projectHandler) GetProject(
	_ context.Context, request *tugv1.GetProjectRequest,
) (*tugv1.GetProjectResponse, error) {
	view, err := h.projects.View(request.Project)
	return &tugv1.GetProjectResponse{Project: view.Status}, err
}

func (h *projectHandler) ListProjects(
	ctx context.Context, _ *tugv1.ListProjectsRequest,
) (*tugv1.ListProjectsResponse, error) {
	projects, held, err := h.projects.List()
	who := authz.CallerOf(ctx)
	return &tugv1.ListProjectsResponse{
		Projects: authz.Visible(who, projects, (*tugv1.ProjectStatus).GetName),
		Held:     authz.Visible(who, held, (*tugv1.Held).GetProject),
	}, err
}

func (h *projectHandler) WatchProjects(
	request *tugv1.WatchProjectsRequest, stream grpc.ServerStreamingServer[tugv1.WatchProjectsResponse],
) error {
	ctx := stream.Context()
	for sent := (*tugv1.WatchProjectsResponse)(nil); ; {
		// Taken before the read, so that no change falls between them.
		changed, err := h.projects.NextChange(request.Project)
		if err != nil {
			return err
		}
		next, err := h.describe(ctx, request.Project)
		if err != nil && (sent == nil || !errors.Is(err, errdefs.NotFound)) {
			return err
		}
		if !proto.Equal(next, sent) {
			if err := stream.Send(next); err != nil {
				return err
			}
			sent = next
		}
		pause := time.After(watchInterval)
		select {
		case <-changed:
			<-pause
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

// describe returns a project, or with "" all that the caller may list. With an error it returns an empty list.
func (h *projectHandler) describe(ctx context.Context, project string) (*tugv1.WatchProjectsResponse, error) {
	if project == "" {
		list, err := h.ListProjects(ctx, &tugv1.ListProjectsRequest{})
		return &tugv1.WatchProjectsResponse{Projects: list.GetProjects(), Held: list.GetHeld()}, err
	}
	view, err := h.projects.View(project)
	if err != nil {
		return &tugv1.WatchProjectsResponse{}, err
	}
	return &tugv1.WatchProjectsResponse{Projects: []*tugv1.ProjectStatus{view.Status}}, nil
}

func (h *projectHandler) RemoveProject(
	request *tugv1.RemoveProjectRequest, stream grpc.ServerStreamingServer[tugv1.RemoveProjectResponse],
) error {
	who := authz.CallerOf(stream.Context())
	var limited *tugv1.Credential
	if who.Limited() {
		limited = who.Credential
	}
	var err error
	if refusal := who.CheckDeleteData(request.Volumes); refusal != nil {
		err = h.projects.RemovePreview(who.Name, limited, request.Project, refusal)
	} else {
		err = h.projects.Remove(who.Name, limited, request.Project, request.Volumes)
	}
	if err != nil {
		return err
	}
	var sent []string
	err = watchProject(stream.Context(), h.projects, request.Project, func(view leader.View) (bool, error) {
		switch waits := view.Status.WaitingFor; {
		case !view.Status.Removed:
			return true, status.Errorf(codes.Aborted, "%s was deployed again before it was gone", request.Project)
		case view.Vacated:
			return true, stream.Send(&tugv1.RemoveProjectResponse{Kept: view.Status.Pins})
		case !slices.Equal(waits, sent):
			sent = waits
			return false, stream.Send(&tugv1.RemoveProjectResponse{WaitingFor: waits})
		}
		return false, nil
	})
	if errors.Is(err, errdefs.NotFound) {
		return stream.Send(&tugv1.RemoveProjectResponse{})
	}
	return err
}

func (h *projectHandler) ListReleases(
	_ context.Context, request *tugv1.ListReleasesRequest,
) (*tugv1.ListReleasesResponse, error) {
	view, err := h.projects.View(request.Project)
	newestFirst := func(a, b *tugv1.Release) int { return cmp.Compare(b.Number, a.Number) }
	return &tugv1.ListReleasesResponse{Releases: slices.SortedFunc(maps.Values(view.Releases), newestFirst)}, err
}

func (h *projectHandler) WatchRelease(
	request *tugv1.WatchReleaseRequest, stream grpc.ServerStreamingServer[tugv1.WatchReleaseResponse],
) error {
	var sent *tugv1.WatchReleaseResponse
	return watchProject(stream.Context(), h.projects, request.Project, func(view leader.View) (bool, error) {
		next := &tugv1.WatchReleaseResponse{Release: view.Releases[request.Release], Project: view.Status}
		if next.Release == nil {
			return true, status.Errorf(codes.NotFound, "%s has no release %d", request.Project, request.Release)
		}
		if proto.Equal(next, sent) {
			return false, nil
		}
		sent = next
		return next.Release.State != tugv1.ReleaseState_RELEASE_STATE_DEPLOYING, stream.Send(next)
	})
}

// watchProject calls see with a project, now and after each change, until see is done or fails.
func watchProject(
	ctx context.Context, projects *leader.Projects, project string, see func(leader.View) (done bool, err error),
) error {
	for {
		view, err := projects.View(project)
		if err != nil {
			return err
		}
		if done, err := see(view); done || err != nil {
			return err
		}
		select {
		case <-view.Changed:
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
