package image

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"path"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	dockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
	dockerIndex    = "application/vnd.docker.distribution.manifest.list.v2+json"
)

// index puts an index of pushed manifests at the target. Docker's API cannot
// make one, so this alone goes to the registry from the user's machine.
func (p push) index(ctx context.Context, manifests []ocispec.Descriptor) (digest.Digest, error) {
	tag, err := name.NewTag(p.target.String())
	if err != nil {
		return "", err
	}
	login := authn.Anonymous
	if p.login != nil {
		login = authn.FromConfig(authn.AuthConfig{Username: p.login.Username, Password: p.login.Password, IdentityToken: p.login.IdentityToken})
	}
	registry, err := transport.NewWithContext(ctx, tag.Registry, login, http.DefaultTransport, []string{tag.Scope(transport.PushScope)})
	if err != nil {
		return "", err
	}
	// call returns the media type of the answer.
	call := func(method, manifest string, header http.Header, body []byte) (string, error) {
		at := url.URL{Scheme: tag.Scheme(), Host: tag.RegistryStr(), Path: path.Join("/v2", tag.RepositoryStr(), "manifests", manifest)}
		request, err := http.NewRequestWithContext(ctx, method, at.String(), bytes.NewReader(body))
		if err != nil {
			return "", err
		}
		request.Header = header
		answer, err := (&http.Client{Transport: registry, Timeout: patience}).Do(request)
		if err != nil {
			return "", err
		}
		defer answer.Body.Close()
		return answer.Header.Get("Content-Type"), transport.CheckError(answer, http.StatusOK, http.StatusCreated, http.StatusAccepted)
	}

	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: dockerIndex, Manifests: manifests}
	for i, manifest := range manifests {
		accept := http.Header{"Accept": {dockerManifest, ocispec.MediaTypeImageManifest}}
		if manifests[i].MediaType, err = call(http.MethodHead, manifest.Digest.String(), accept, nil); err != nil {
			return "", err
		}
		if manifests[i].MediaType != dockerManifest {
			index.MediaType = ocispec.MediaTypeImageIndex
		}
	}
	body, err := json.Marshal(index)
	if err != nil {
		return "", err
	}
	_, err = call(http.MethodPut, tag.TagStr(), http.Header{"Content-Type": {index.MediaType}}, body)
	return digest.FromBytes(body), err
}
