package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Push pushes local images as target, with the user's login, and returns REPOSITORY@DIGEST.
// Several images, one for each platform, are pushed as TAG-ARCHITECTURE, and target
// is then an index of them. progress may be nil.
func (d *Docker) Push(ctx context.Context, refs []string, target string, progress func(line string)) (string, error) {
	named, err := reference.ParseNormalizedNamed(target)
	if err != nil || !isTag(target) {
		return "", fmt.Errorf("cannot push as %q, which is not of the form HOST/NAME:TAG, in lower case", target)
	}
	if len(refs) == 0 {
		return "", fmt.Errorf("there is no image to push as %s", target)
	}
	api, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	p := push{api: api, target: reference.TagNameOnly(named), say: newOutput(progress).say}
	p.login = d.env.login(ctx, reference.Domain(named), p.say)
	pushed, err := p.all(ctx, refs)
	if err != nil {
		var mend string
		if refused.MatchString(err.Error()) {
			mend = "; check your login with docker login " + reference.Domain(named)
		}
		return "", fmt.Errorf("cannot push %s: %w%s", target, err, mend)
	}
	return reference.FamiliarName(named) + "@" + pushed.String(), nil
}

var (
	refused = regexp.MustCompile(`(?i)unauthorized|denied|credentials|authenticat|authoriz`)
	// receipt is the one account of a push that both image stores give.
	receipt = regexp.MustCompile(`: digest: (sha256:[0-9a-f]{64}) size: (\d+)$`)
)

type push struct {
	api    *client.Client
	target reference.Named
	login  *tugv1.Login
	say    func(string)
}

func (p push) auth() registry.AuthConfig {
	return registry.AuthConfig{
		Username: p.login.GetUsername(), Password: p.login.GetPassword(), IdentityToken: p.login.GetIdentityToken(),
		ServerAddress: reference.Domain(p.target),
	}
}

func (p push) all(ctx context.Context, refs []string) (digest.Digest, error) {
	if p.login.GetPassword() != "" {
		// With a wrong password, Docker would try the push again for most of a minute.
		if _, err := p.api.RegistryLogin(ctx, p.auth()); err != nil && strings.Contains(strings.ToLower(err.Error()), "unauthorized") {
			return "", err
		}
	}
	if len(refs) == 1 {
		manifest, err := p.one(ctx, refs[0], p.target.String())
		return manifest.Digest, err
	}
	var manifests []ocispec.Descriptor
	for _, ref := range refs {
		found, err := p.api.ImageInspect(ctx, ref)
		if err != nil {
			return "", err
		}
		manifest, err := p.one(ctx, ref, p.target.String()+"-"+found.Architecture+found.Variant)
		if err != nil {
			return "", err
		}
		manifest.Platform = &ocispec.Platform{OS: found.Os, Architecture: found.Architecture, Variant: found.Variant}
		manifests = append(manifests, manifest)
	}
	return p.index(ctx, manifests)
}

// one has Docker push an image, and returns the digest and size of its manifest.
func (p push) one(ctx context.Context, ref, tag string) (manifest ocispec.Descriptor, err error) {
	auth, err := registry.EncodeAuthConfig(p.auth())
	if err != nil {
		return manifest, err
	}
	if _, absent := p.api.ImageInspect(ctx, tag); absent != nil {
		// Left in place, the tag would keep each release's image for ever.
		defer p.untag(ctx, tag)
	}
	if err := p.api.ImageTag(ctx, ref, tag); err != nil {
		return manifest, err
	}
	stream, err := p.api.ImagePush(ctx, tag, image.PushOptions{RegistryAuth: auth})
	if err != nil {
		return manifest, err
	}
	defer stream.Close()
	messages, said := json.NewDecoder(stream), map[string]string{}
	for {
		var m struct {
			ID, Status  string
			ErrorDetail *struct{ Message string }
		}
		switch err := messages.Decode(&m); {
		case errors.Is(err, io.EOF) && manifest.Digest != "":
			return manifest, nil
		case err != nil:
			return manifest, fmt.Errorf("your Docker broke off: %w", err)
		case m.ErrorDetail != nil:
			return manifest, errors.New(printable(m.ErrorDetail.Message))
		}
		if match := receipt.FindStringSubmatch(m.Status); match != nil {
			manifest.Digest = digest.Digest(match[1])
			manifest.Size, _ = strconv.ParseInt(match[2], 10, 64)
		}
		if strings.HasPrefix(m.Status, "Retrying in") {
			m.Status = "Retrying"
		}
		if m.Status != "" && m.Status != "Preparing" && m.Status != "Waiting" && m.Status != said[m.ID] {
			said[m.ID] = m.Status
			p.say(strings.TrimPrefix(m.ID+": "+m.Status, ": "))
		}
	}
}

func (p push) untag(ctx context.Context, tag string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	// Removing an image's last tag would delete it.
	if found, err := p.api.ImageInspect(ctx, tag); err == nil && len(found.RepoTags) > 1 {
		_, _ = p.api.ImageRemove(ctx, tag, image.RemoveOptions{})
	}
}
