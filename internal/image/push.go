package image

import (
	"context"
	"crypto/rand"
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

// CheckPush returns why a push to the target's registry is bound to fail, so that no build is made for it.
// With a wrong password, Docker would also try a push again for most of a minute.
func (d *Docker) CheckPush(ctx context.Context, target Target) error {
	p, err := d.newPush(ctx, target, nil)
	if err != nil {
		return err
	}
	if p.login == nil && reference.Domain(target.repository) == dockerHub {
		return p.explain(errors.New("there are no credentials for Docker Hub"))
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// A login takes another way through Docker than a push, so other failures prove nothing.
	if _, err := p.api.RegistryLogin(ctx, p.auth()); err != nil && hopeless.MatchString(err.Error()) {
		return p.explain(err)
	}
	return nil
}

// StillPushed reports whether the target's registry still has an image that Push returned.
func (d *Docker) StillPushed(ctx context.Context, target Target, pinned string) bool {
	p, err := d.newPush(ctx, target, nil)
	if err != nil || !strings.HasPrefix(pinned, target.String()+"@") {
		return false
	}
	auth, err := registry.EncodeAuthConfig(p.auth())
	if err == nil {
		_, err = p.api.DistributionInspect(ctx, pinned, auth)
	}
	return err == nil
}

// Push pushes images by their IDs, with the user's login, and returns REPOSITORY@DIGEST.
// With several images, one for each platform, that is an index of them. progress may be nil.
func (d *Docker) Push(ctx context.Context, ids []string, target Target, progress func(line string)) (string, error) {
	if len(ids) == 0 {
		return "", fmt.Errorf("there is no image to push to %s", target)
	}
	p, err := d.newPush(ctx, target, progress)
	if err != nil {
		return "", err
	}
	pushed, err := p.all(ctx, ids)
	if err != nil {
		return "", p.explain(err)
	}
	return target.String() + "@" + pushed.String(), nil
}

func (d *Docker) newPush(ctx context.Context, target Target, progress func(string)) (push, error) {
	api, err := d.connect(ctx)
	if err != nil {
		return push{}, err
	}
	p := push{docker: d, api: api, target: target, say: newOutput(progress).say}
	p.login = d.env.login(ctx, reference.Domain(target.repository), p.say)
	return p, nil
}

func (p push) explain(err error) error {
	var fix string
	if refused.MatchString(err.Error()) {
		fix = "; check your login with docker login " + reference.Domain(p.target.repository)
	}
	return fmt.Errorf("cannot push to %s: %w%s", p.target, err, fix)
}

var (
	refused  = regexp.MustCompile(`(?i)unauthorized|denied|forbidden|credentials|authenticat|authoriz`)
	hopeless = regexp.MustCompile(`(?i)unauthorized|no basic auth credentials|no such host|connection refused`)
	// pushedLine is the only report of a push's result that both image stores give.
	pushedLine = regexp.MustCompile(`: digest: (sha256:[0-9a-f]{64}) size: (\d+)$`)
)

type push struct {
	api    *client.Client
	docker *Docker
	target Target
	login  *tugv1.Login
	say    func(string)
}

func (p push) auth() registry.AuthConfig {
	return registry.AuthConfig{
		Username: p.login.GetUsername(), Password: p.login.GetPassword(), IdentityToken: p.login.GetIdentityToken(),
		ServerAddress: reference.Domain(p.target.repository),
	}
}

func (p push) all(ctx context.Context, ids []string) (digest.Digest, error) {
	var manifests []ocispec.Descriptor
	for _, id := range ids {
		found, err := p.api.ImageInspect(ctx, id)
		if err != nil {
			return "", err
		}
		manifest, err := p.one(ctx, digest.Digest(found.ID))
		if err != nil || len(ids) == 1 {
			return manifest.Digest, err
		}
		manifest.Platform = &ocispec.Platform{OS: found.Os, Architecture: found.Architecture, Variant: found.Variant}
		manifests = append(manifests, manifest)
	}
	return p.index(ctx, manifests)
}

// one returns the digest and size of an image's manifest, once the registry has it. It never writes to a tag twice.
func (p push) one(ctx context.Context, id digest.Digest) (ocispec.Descriptor, error) {
	auth, err := registry.EncodeAuthConfig(p.auth())
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	tag := p.target.tag(id)
	if there, err := p.api.DistributionInspect(ctx, tag, auth); err == nil {
		// The classic store forgets which manifest it has made of an image.
		if d := there.Descriptor; d.Digest == id || p.docker.noted("pushed", id.String(), d.Digest.String()) {
			p.say("the registry has this image already")
			return ocispec.Descriptor{Digest: d.Digest, Size: d.Size}, nil
		}
		tag += "-" + strings.ToLower(rand.Text()[:8])
	}
	manifest, err := p.send(ctx, id.String(), tag, auth)
	if err == nil {
		p.docker.note("pushed", id.String(), manifest.Digest.String())
	}
	return manifest, err
}

// send has Docker push an image under a tag.
func (p push) send(ctx context.Context, ref, tag, auth string) (manifest ocispec.Descriptor, err error) {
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
		if match := pushedLine.FindStringSubmatch(m.Status); match != nil {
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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	// Removing an image's last tag would delete it.
	if found, err := p.api.ImageInspect(ctx, tag); err == nil && len(found.RepoTags) > 1 {
		_, _ = p.api.ImageRemove(ctx, tag, image.RemoveOptions{})
	}
}
