package image

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/moby/patternmatcher/ignorefile"
	"github.com/opencontainers/go-digest"
)

// inputs is all that goes into an image, with digests in the place of files and images.
type inputs struct {
	// Settings are BuildKit's, such as the platform, target, arguments and labels.
	Settings     map[string]string
	Entitlements []string
	Dockerfile   []byte
	Context      string
	// Contexts are the additional ones, by name.
	Contexts map[string]string
	Images   []string
	Secrets  map[string][]byte
	SSH      []string
}

// AlwaysBuilds reports whether a build asks for a fresh result, even if its inputs are unchanged.
func AlwaysBuilds(config *types.BuildConfig) bool {
	return config.NoCache || len(config.NoCacheFilter) > 0 || config.Pull
}

// Inputs returns a digest of all that Build would read, which is the same on any machine and in any clone.
// Its error says why that cannot be known. It pulls no layer.
func (d *Docker) Inputs(ctx context.Context, project *types.Project, service types.ServiceConfig, platform string, pull bool) (string, error) {
	b, err := d.newBuild(ctx, project, service, platform, pull)
	if err != nil {
		return "", err
	}
	defer b.buildkit.conn.Close()
	sum, err := b.inputs(ctx)
	if err != nil {
		return "", errors.New(printable(err.Error()))
	}
	return sum, nil
}

func (b build) inputs(ctx context.Context) (string, error) {
	config := b.service.Build
	switch {
	case config == nil:
		return "", fmt.Errorf("%s has no build key", b.service.Name)
	case isRemote(config.Context):
		return "", errors.New("its context is a URL")
	case len(b.dependents) > 0 && AlwaysBuilds(config):
		return "", fmt.Errorf("it needs %s, which is always built", b.service.Name)
	}
	if err := refusals(config, b.platform, b.api.ClientVersion()); err != nil {
		return "", err
	}
	request, err := b.request(ctx)
	if err != nil {
		return "", err
	}
	in := inputs{Settings: request.FrontendAttrs, Entitlements: request.Entitlements, Secrets: map[string][]byte{}}
	// These say where to look, and what is found there counts.
	delete(in.Settings, "image-resolve-mode")
	delete(in.Settings, "cache-from")
	for _, use := range config.Secrets {
		if in.Secrets[cmp.Or(use.Target, use.Source)], err = b.secret(use.Source); err != nil {
			return "", err
		}
	}
	for _, key := range config.SSH {
		in.SSH = append(in.SSH, key.ID)
	}
	slices.Sort(in.SSH)
	if err := b.addSources(ctx, &in); err != nil {
		return "", err
	}
	text, err := json.Marshal(in)
	return digest.FromBytes(text).String(), err
}

// addSources adds the Dockerfile, and the files and images that it reads.
func (b build) addSources(ctx context.Context, in *inputs) error {
	config := b.service.Build
	dir := resolve(b.project.WorkingDir, config.Context)
	dockerfile, ignore, err := b.readDockerfile(resolve(dir, cmp.Or(config.Dockerfile, "Dockerfile")))
	if err == nil && ignore == nil {
		ignore, err = readIfPresent(filepath.Join(dir, ".dockerignore"))
	}
	if err != nil {
		return err
	}
	in.Dockerfile = dockerfile
	daemon, err := b.api.ServerVersion(ctx)
	if err != nil {
		return err
	}
	reads, err := readsOf(dockerfile, b.args(), b.platform, daemon.Os+"/"+daemon.Arch)
	if err != nil {
		return err
	}
	if len(reads.paths) > 0 {
		ignored, err := ignorefile.ReadAll(bytes.NewReader(ignore))
		if err != nil {
			return err
		}
		if in.Context, err = b.hashFolder(ctx, dir, reads.paths, ignored); err != nil {
			return err
		}
	}
	if in.Contexts, err = b.additionalInputs(ctx, &reads); err != nil {
		return err
	}
	in.Images, err = b.resolveImages(ctx, reads.images)
	return err
}

// additionalInputs returns the digests of the additional contexts, and puts those that are images in the place of their names.
func (b build) additionalInputs(ctx context.Context, reads *reads) (sums map[string]string, err error) {
	sums = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(b.service.Build.AdditionalContexts)) {
		source := b.service.Build.AdditionalContexts[name]
		named := func(use imageUse) bool { return contextName(use.ref) == contextName(name) }
		ref, isImage := strings.CutPrefix(source, "docker-image://")
		if isImage {
			// It may also take the place of a stage.
			reads.images = append(reads.images, imageUse{name, b.platform})
			for i := range reads.images {
				if named(reads.images[i]) {
					reads.images[i].ref = ref
				}
			}
			sums[name] = source
			continue
		}
		reads.images = slices.DeleteFunc(reads.images, named)
		switch service, isService := strings.CutPrefix(source, types.ServicePrefix); {
		case isService:
			var other build
			if other, err = b.ofService(service); err == nil {
				sums[name], err = other.inputs(ctx)
			}
		case isRemote(source):
			err = fmt.Errorf("the context %s is a URL", name)
		default:
			sums[name], err = b.hashFolder(ctx, resolve(b.project.WorkingDir, source), []string{"."}, nil)
		}
		if err != nil {
			return nil, err
		}
	}
	return sums, nil
}
