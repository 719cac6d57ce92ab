package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/moby/buildkit/session/filesync"
	"github.com/tonistiigi/fsutil"
	fstypes "github.com/tonistiigi/fsutil/types"
)

// isRemote reports whether a context is a URL, which the daemon fetches itself.
func isRemote(context string) bool {
	return strings.Contains(context, "://") || strings.HasPrefix(context,
		"git@") || strings.HasPrefix(context, "github.com/")
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// contexts adds the build's sources to attrs, and returns the folders that the daemon may read.
// scratch is an empty folder that lasts as long as the build.
func (b build) contexts(
	ctx context.Context, attrs map[string]string, scratch string,
) (folders filesync.StaticDirSource, err error) {
	config, folders := b.service.Build, filesync.StaticDirSource{}
	name, dir := cmp.Or(config.Dockerfile, "Dockerfile"), resolve(b.project.WorkingDir, config.Context)
	if isRemote(config.Context) {
		attrs["context"], attrs["filename"] = config.Context, name
	} else if folders["context"], err = folder(dir); err != nil {
		return nil, fmt.Errorf("build.context: %w", err)
	}
	if !isRemote(config.Context) || config.DockerfileInline != "" || filepath.IsAbs(name) {
		attrs["dockerfilekey"], attrs["filename"] = "dockerfile", filepath.Base(name)
		if err := b.copyDockerfile(resolve(dir, name), scratch); err != nil {
			return nil, fmt.Errorf("build.dockerfile: %w", err)
		}
		if folders["dockerfile"], err = folder(scratch); err != nil {
			return nil, err
		}
	}
	for i, name := range slices.Sorted(maps.Keys(config.AdditionalContexts)) {
		source := config.AdditionalContexts[name]
		switch service, isService := strings.CutPrefix(source, types.ServicePrefix); {
		case isService:
			source, err = b.serviceContext(ctx, service)
		case strings.HasPrefix(source, "oci-layout://"):
			err = errors.New("an OCI layout cannot be read; load the image into Docker, and name it with docker-image://")
		case !isRemote(source):
			key := fmt.Sprint("additional-", i)
			folders[key], err = folder(resolve(b.project.WorkingDir, source))
			source = "local:" + key
		}
		if err != nil {
			return nil, fmt.Errorf("build.additional_contexts.%s: %w", name, err)
		}
		attrs["context:"+contextName(name)] = source
		attrs["frontend.caps"] = "moby.buildkit.frontend.contexts+forward"
	}
	return folders, nil
}

// contextName returns the short form in which a Dockerfile's names are looked up among the additional contexts.
func contextName(name string) string {
	short := strings.TrimPrefix(strings.TrimPrefix(name, "docker.io/library/"), "docker.io/")
	return strings.TrimSuffix(short, ":latest")
}

// serviceContext builds another service, and returns its image as a context.
func (b build) serviceContext(ctx context.Context, name string) (string, error) {
	b, err := b.ofService(name)
	if err != nil {
		return "", err
	}
	b.tempTag = b.docker.newTempTag()
	if _, err := b.run(ctx); err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return "docker-image://" + b.tempTag, nil
}

// ofService returns the build of a service whose image this build needs.
func (b build) ofService(name string) (build, error) {
	b.dependents = append(slices.Clone(b.dependents), b.service.Name)
	if slices.Contains(b.dependents, name) {
		return b, fmt.Errorf("the builds form a cycle: %s, %s", strings.Join(b.dependents, ", "), name)
	}
	var ok bool
	if b.service, ok = b.project.AllServices()[name]; !ok {
		return b, fmt.Errorf("there is no service %q", name)
	}
	return b, nil
}

// folder serves a folder's files as root's, as docker build does. BuildKit applies .dockerignore.
func folder(dir string) (fsutil.FS, error) {
	files, err := fsutil.NewFS(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("there is no folder %s", dir)
	} else if err != nil {
		return nil, err
	}
	return fsutil.NewFilterFS(files, &fsutil.FilterOpt{Map: func(_ string, stat *fstypes.Stat) fsutil.MapResult {
		stat.Uid, stat.Gid = 0, 0
		return fsutil.MapResultKeep
	}})
}
