package image

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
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
	asking := buildid.AppendToOutgoingContext(ctx, request.Ref)
	for _, use := range images {
		config, err := b.imageConfig(asking, use, b.pulls())
		// A build pulls an image whose local copy is for another platform.
		if err == nil && config.Architecture != parsePlatform(use.platform).Architecture {
			config, err = b.imageConfig(asking, use, true)
		}
		if err != nil {
			return nil, fmt.Errorf("the image %s: %s", use.ref, status.Convert(cmp.Or(context.Cause(ctx), err)).Message())
		}
		if len(config.Config.OnBuild) > 0 {
			return nil, fmt.Errorf("the image %s has ONBUILD", use.ref)
		}
		digests = append(digests, config.digest.String())
	}
	return digests, nil
}

// pulls reports whether the build prefers a registry's images to local ones. It cannot if it needs
// another service's image, which Docker would then look for in a registry.
func (b build) pulls() bool {
	for _, source := range b.service.Build.AdditionalContexts {
		if strings.HasPrefix(source, types.ServicePrefix) {
			return false
		}
	}
	return b.pull || b.service.Build.Pull
}

// resolvedConfig is as much of an image's config as decides whether it can be an input.
type resolvedConfig struct {
	Architecture string
	Config       struct{ OnBuild []string }
	digest       digest.Digest
}

func (b build) imageConfig(ctx context.Context, use imageUse, pull bool) (config resolvedConfig, err error) {
	named, err := reference.ParseNormalizedNamed(use.ref)
	if err != nil {
		return config, err
	}
	platform := parsePlatform(use.platform)
	request := &gateway.ResolveImageConfigRequest{
		Ref:      reference.TagNameOnly(named).String(),
		Platform: &pb.Platform{OS: platform.OS, Architecture: platform.Architecture, Variant: platform.Variant},
	}
	if pull {
		request.ResolveMode = "pull"
	}
	found, err := gateway.NewLLBBridgeClient(b.buildkit.conn).ResolveImageConfig(ctx, request)
	if err != nil {
		return config, err
	}
	config.digest = digest.FromBytes(found.Config)
	err = json.Unmarshal(found.Config, &config)
	return config, err
}
