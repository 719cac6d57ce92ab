package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/distribution/reference"
	"github.com/docker/docker/client"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/identity"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/internal/imagesource"
)

// outputGrace is how long a build's output may go on after its result.
const outputGrace = 3 * time.Second

// build is one run of BuildKit.
type build struct {
	docker   *Docker
	api      *client.Client
	buildkit *buildkit
	project  *types.Project
	service  types.ServiceConfig
	platform string
	pull     bool
	output   *output
	// tempTag is a tag of the result that no other build has.
	tempTag string
	// dependents are the services that wait for this one's image as a context.
	dependents []string
}

// Build builds a service for a platform, and returns the image's ID, which unlike a
// tag no other build can move. The image stays until Close. progress, which may be nil, gets one line at a time.
// An error has the cause and the last lines of output, and leaves naming the service to the caller.
func (d *Docker) Build(
	ctx context.Context, project *types.Project, service types.ServiceConfig,
	platform string, pull bool, progress func(line string),
) (ref string, err error) {
	b, err := d.newBuild(ctx, project, service, platform, pull)
	if err != nil {
		return "", err
	}
	defer b.buildkit.conn.Close()
	b.output, b.tempTag = newOutput(progress), d.newTempTag()
	if ref, err = b.runUntilStable(ctx); err != nil && ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	return ref, err
}

// newBuild returns a build that says nothing and has no temporary tag. The caller must close its connection to BuildKit.
func (d *Docker) newBuild(ctx context.Context, project *types.Project, service types.ServiceConfig, platform string, pull bool) (build, error) {
	api, err := d.connect(ctx)
	if err != nil {
		return build{}, err
	}
	builder, err := dialBuildKit(ctx, api, d.version)
	if err != nil {
		return build{}, cmp.Or(context.Cause(ctx), err)
	}
	return build{
		docker: d, api: api, buildkit: builder,
		project: project, service: service, platform: platform, pull: pull, output: newOutput(nil),
	}, nil
}

// run builds, and returns the image's ID. The containerd store takes a local base image
// even if that is for another platform, and then the right one is pulled.
func (b build) run(ctx context.Context) (id string, err error) {
	id, err = b.once(ctx)
	if wrong, ok := errors.AsType[wrongBaseError](err); ok && !b.pull {
		b.pull = true
		if id, err = b.once(ctx); err != nil && !errors.Is(err, wrong) {
			return "", fmt.Errorf("%w; pulling it failed: %w", wrong, err)
		}
	}
	return id, err
}

func (b build) once(ctx context.Context) (id string, err error) {
	if b.service.Build == nil {
		return "", errors.New("it has no build key")
	}
	if err := refusals(b.service.Build, b.platform, b.api.ClientVersion()); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp("", "tug-build-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	request, err := b.request(ctx)
	if err != nil {
		return "", err
	}
	folders, err := b.contexts(ctx, request.FrontendAttrs, scratch)
	if err != nil {
		return "", err
	}
	session, err := b.session(ctx, folders)
	if err != nil {
		return "", err
	}
	defer session.Close()
	request.Ref, request.Session = identity.NewID(), session.ID()

	if earlier := b.latest(ctx); earlier != "" {
		b.docker.mu.Lock()
		b.docker.superseded = append(b.docker.superseded, earlier)
		b.docker.mu.Unlock()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		if err := session.Run(ctx, b.buildkit.dialSession); err != nil {
			cancel(fmt.Errorf("cannot send the context to your Docker: %w", err))
		}
	}()
	if id, err = b.solve(ctx, request); err != nil {
		return "", cmp.Or(context.Cause(ctx), err)
	}
	return id, nil
}

func (b build) solve(ctx context.Context, request *control.SolveRequest) (id string, err error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan struct{})
	var wrongBase error
	go func() {
		defer close(ended)
		stream, err := b.buildkit.Status(watching, &control.StatusRequest{Ref: request.Ref})
		for err == nil {
			var update *control.StatusResponse
			update, err = stream.Recv()
			b.output.add(update)
			wrongBase = cmp.Or(wrongBase, checkBase(update.GetWarnings(), b.service.Build.Target))
		}
	}()
	result, err := b.buildkit.Solve(ctx, request)
	defer time.AfterFunc(outputGrace, stop).Stop()
	<-ended
	if wrongBase != nil {
		return "", wrongBase
	}
	if err != nil {
		return "", b.output.failure(status.Convert(err).Message(), b.platform)
	}
	return result.ExporterResponse["containerimage.digest"], nil
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

func plainName(name string) string {
	return cmp.Or(strings.Trim(notInNames.ReplaceAllString(strings.ToLower(name), "-"), "-"), "0")
}

// tag names the service's latest build for the platform. No registry can have that host,
// and on a machine that is also a node the name is clear of the agent's.
func (b build) tag() string {
	return fmt.Sprintf("%s%s/%s:%s",
		imagesource.OwnDomain, plainName(b.project.Name), plainName(b.service.Name), plainName(b.platform))
}

// latest returns the ID of the image that has that tag, if any.
func (b build) latest(ctx context.Context) string {
	found, _ := b.api.ImageInspect(ctx, b.tag())
	return found.ID
}

// tags returns all the names of the result: Tug's own, and those that Compose would give it.
func (b build) tags() ([]string, error) {
	tags := []string{b.tag(), b.tempTag}
	for _, tag := range b.service.Build.Tags {
		if !isTag(tag) {
			return nil, fmt.Errorf("build.tags: %q is not of the form NAME or NAME:TAG, in lower case", tag)
		}
		tags = append(tags, tag)
	}
	if name := b.service.Image; isTag(name) && !imagesource.IsOwnName(name) {
		tags = append(tags, name)
	}
	return slices.Compact(slices.Sorted(slices.Values(tags))), nil
}

func isTag(name string) bool {
	named, err := reference.ParseNormalizedNamed(name)
	_, digested := named.(reference.Digested)
	return err == nil && !digested
}
