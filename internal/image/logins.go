package image

import (
	"context"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/dockerconfig"
)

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
		if found, err := dockerconfig.Login(ctx, config, registry); err != nil {
			notices = append(notices, fmt.Sprintf("going on without your Docker login for %s: %v", registry, err))
		} else if found != nil {
			logins = append(logins, found)
		}
	}
	return logins, notices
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
