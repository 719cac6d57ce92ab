package image

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// helperPatience leaves a person time to unlock a keychain.
const helperPatience = time.Minute

// Logins returns the user's Docker logins for just these registries, in order of
// registry. A login that cannot be read is a notice, since the image may be public.
func Logins(ctx context.Context, environ []string, registries []string) (logins []*tugv1.Login, notices []string) {
	if len(registries) == 0 {
		return nil, nil
	}
	config, err := environment(environ).config()
	if err != nil {
		return nil, []string{fmt.Sprintf("going on without your Docker logins: %v", err)}
	}
	for _, registry := range slices.Compact(slices.Sorted(slices.Values(registries))) {
		if found, err := login(ctx, config, registry); err != nil {
			notices = append(notices, err.Error())
		} else if found != nil {
			logins = append(logins, found)
		}
	}
	return logins, notices
}

// login returns nil if the user has none for the registry.
func login(ctx context.Context, config *configfile.ConfigFile, registry string) (*tugv1.Login, error) {
	key := registry
	if registry == "docker.io" {
		key = "https://index.docker.io/v1/"
	}
	ctx, cancel := context.WithTimeoutCause(ctx, helperPatience, errors.New("its credential helper did not answer"))
	defer cancel()
	type answer struct {
		types.AuthConfig
		err error
	}
	// A helper cannot be interrupted, so one that hangs is left behind.
	answered := make(chan answer, 1)
	go func() {
		auth, err := config.GetAuthConfig(key)
		answered <- answer{auth, err}
	}()
	var a answer
	select {
	case a = <-answered:
	case <-ctx.Done():
		a.err = context.Cause(ctx)
	}
	switch {
	case a.err != nil:
		return nil, fmt.Errorf("going on without your Docker login for %s: %w", registry, a.err)
	case a.IdentityToken != "":
		return &tugv1.Login{Registry: registry, IdentityToken: a.IdentityToken}, nil
	case a.Password != "":
		return &tugv1.Login{Registry: registry, Username: a.Username, Password: a.Password}, nil
	}
	return nil, nil
}

// login returns the user's login for a registry, or nil. It tells notice why, if one cannot be read.
func (e environment) login(ctx context.Context, registry string, notice func(string)) *tugv1.Login {
	logins, notices := Logins(ctx, e, []string{registry})
	for _, line := range notices {
		notice(line)
	}
	if len(logins) == 0 {
		return nil
	}
	return logins[0]
}
