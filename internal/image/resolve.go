package image

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/distribution/reference"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/client/buildid"
	gateway "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/identity"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc/status"
)

// resolveImages returns the digests of the images' configs, which are the same in every image store.
// It asks BuildKit, so that the local images, mirrors and logins that count are those that a build would use.
func (b build) resolveImages(ctx context.Context, images []imageUse) (digests []string, err error) {
	if len(images) == 0 {
		return nil, nil
	}
	session, err := b.session(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(session.Run(ctx, b.buildkit.dialSession)) }()
	// A build with nothing to solve answers questions until it is cancelled.
	request := &control.SolveRequest{Ref: identity.NewID(), Session: session.ID(), Cache: &control.CacheOptions{}, Internal: true}
	go func() {
		_, err := b.buildkit.Solve(ctx, request)
		cancel(err)
	}()
	for _, use := range images {
		config, err := b.imageConfig(buildid.AppendToOutgoingContext(ctx, request.Ref), use)
		if err != nil {
			return nil, fmt.Errorf("the image %s: %s", use.ref, status.Convert(cmp.Or(context.Cause(ctx), err)).Message())
		}
		var parsed struct{ Config struct{ OnBuild []string } }
		if err := json.Unmarshal(config, &parsed); err != nil || len(parsed.Config.OnBuild) > 0 {
			return nil, cmp.Or(err, fmt.Errorf("the image %s has ONBUILD", use.ref))
		}
		digests = append(digests, digest.FromBytes(config).String())
	}
	return digests, nil
}

func (b build) imageConfig(ctx context.Context, use imageUse) ([]byte, error) {
	named, err := reference.ParseNormalizedNamed(use.ref)
	if err != nil {
		return nil, err
	}
	platform := parsePlatform(use.platform)
	request := &gateway.ResolveImageConfigRequest{
		Ref:      reference.TagNameOnly(named).String(),
		Platform: &pb.Platform{OS: platform.OS, Architecture: platform.Architecture, Variant: platform.Variant},
	}
	if b.pull || b.service.Build.Pull {
		request.ResolveMode = "pull"
	}
	found, err := gateway.NewLLBBridgeClient(b.buildkit.conn).ResolveImageConfig(ctx, request)
	return found.GetConfig(), err
}
