package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// Docker passes a registry's answer on only as text.
var (
	refused = regexp.MustCompile(`(?i)unauthorized|forbidden|(^|: )denied\b|access denied|no basic auth credentials|authorization failed|authentication required`)
	// Some registries say this to those who may not see an image.
	unknown = regexp.MustCompile(`(?i)not found|(manifest|name) unknown`)
)

// obtain returns the preferred image if the node has it. Otherwise it returns
// what the digest, or else the tag, stands for, having pulled it if need be.
func (s *Store) obtain(ctx context.Context, r Request) (Image, error) {
	_, written, _ := strings.Cut(r.Reference, "@")
	target, digest := r.Reference, cmp.Or(r.Digest, written)
	if digest != "" {
		target = repositoryOf(r.Reference) + "@" + digest
	}
	tagged, err := s.engine.FindImage(ctx, r.Reference)
	if err != nil {
		return Image{}, err
	}
	// find goes by the reference where it can, since `docker ps` shows what a container was created from.
	find := func(name string) (img engine.Image, suits bool, err error) {
		if img = tagged; name != r.Reference && name != tagged.ID {
			img, err = s.engine.FindImage(ctx, name)
		}
		if img.ID == tagged.ID {
			img = tagged
		}
		return img, img.ID != "" && s.engine.Suits(ctx, img, r.Platform), err
	}
	if r.PreferID != "" {
		if img, suits, err := find(r.PreferID); suits || err != nil {
			return identify(img, r.Reference, digest), err
		}
	}
	img, present, err := find(target)
	if err != nil || present && (digest != "" || r.Policy != tugv1.PullPolicy_PULL_POLICY_ALWAYS) {
		return identify(img, r.Reference, digest), err
	}

	what := strings.TrimSuffix(target+" for "+r.Platform, " for ")
	if r.Policy == tugv1.PullPolicy_PULL_POLICY_NEVER {
		return Image{}, MissingError{fmt.Errorf("the image %s is not on the node, and pull_policy is never; load it there, or allow a pull", what)}
	}
	pulled, err := s.pull(ctx, r, target)
	if err == nil {
		return pulled, nil
	}
	if err = fmt.Errorf("cannot pull %s: %w", what, err); present || errors.Is(err, engine.ErrUnavailable) {
		return Image{}, err
	}
	return Image{}, MissingError{err}
}

// identify picks, of an image's digests in the reference's repository, the likely one or else the first.
func identify(img engine.Image, ref, likely string) Image {
	found, own := Image{Image: img, Identity: img.ID}, repositoryOf(ref)
	for _, name := range slices.Sorted(slices.Values(img.Digests)) {
		if _, digest, _ := strings.Cut(name, "@"); repositoryOf(name) == own && (found.Digest == "" || digest == likely) {
			found.Digest = digest
		}
	}
	return found
}

// pull pulls a tag or a digest, and records what that has added to the node.
func (s *Store) pull(ctx context.Context, r Request, target string) (Image, error) {
	named, err := reference.ParseNormalizedNamed(target)
	if err != nil {
		return Image{}, err
	}
	before, err := s.engine.ImageIDs(ctx)
	if err != nil {
		return Image{}, err
	}
	s.log.Info("pulling", "project", r.Project, "image", target)
	digest, err := s.tryLogins(ctx, r, target)
	if err != nil {
		return Image{}, err
	}
	// The image is on the node now, and belongs in the ledger even if no one waits for it.
	img, err := s.engine.FindImage(context.WithoutCancel(ctx), target)
	if err != nil || img.ID == "" {
		return Image{}, cmp.Or(err, errors.New("it is not on the node after its pull"))
	}
	s.record(func(l *ledger) {
		l.use(r, img.ID)
		if brought := !before[img.ID]; brought || l.Images[img.ID].Brought {
			l.add(img.ID, entry{ID: img.ID, Brought: brought, Names: []string{reference.FamiliarString(reference.TagNameOnly(named))}})
		}
	})
	s.save()
	return identify(img, r.Reference, digest), nil
}

// tryLogins pulls with each of the registry's logins, and then with none, until one is let in.
func (s *Store) tryLogins(ctx context.Context, r Request, target string) (digest string, err error) {
	registry := model.Registry(target)
	logins := slices.DeleteFunc(slices.Clone(r.Logins), func(l *tugv1.Login) bool { return l.GetRegistry() != registry })
	var refusal, absence error
	for _, login := range append(logins, nil) {
		switch digest, err = s.engine.PullImage(ctx, target, r.Platform, login); {
		case err == nil:
			return digest, nil
		case refused.MatchString(err.Error()):
			refusal = cmp.Or(refusal, err)
		case !unknown.MatchString(err.Error()):
			return "", err
		case login != nil || refusal == nil:
			absence = cmp.Or(absence, err)
		}
	}
	if absence != nil {
		return "", absence
	}
	if !strings.Contains(refusal.Error(), "unauthorized") {
		refusal = fmt.Errorf("unauthorized: %w", refusal)
	}
	mend := fmt.Sprintf("run `docker login %s` and deploy again, or store a login with `tugctl registry login %[1]s`", registry)
	if len(logins) > 0 {
		return "", fmt.Errorf("%s refused the login (%w); %s", registry, refusal, mend)
	}
	return "", fmt.Errorf("there is no login for %s (%w); if the image exists and is private, %s", registry, refusal, mend)
}
