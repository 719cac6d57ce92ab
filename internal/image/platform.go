package image

import (
	"cmp"
	"fmt"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

var architectures = map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}

// parsePlatform reads [OS/]ARCHITECTURE[/VARIANT].
func parsePlatform(text string) ocispec.Platform {
	text = strings.ToLower(text)
	if !strings.Contains(text, "/") {
		text = "linux/" + text
	}
	parts := append(strings.Split(text, "/"), "")
	return ocispec.Platform{OS: parts[0], Architecture: cmp.Or(architectures[parts[1]], parts[1]), Variant: parts[2]}
}

// platformName leaves out the variant, as a Delivery does.
func platformName(p ocispec.Platform) string {
	return p.OS + "/" + cmp.Or(architectures[p.Architecture], p.Architecture)
}

func checkPlatform(what string, have, want ocispec.Platform, mend string) error {
	if platformName(have) != platformName(want) {
		return fmt.Errorf("%s is for %s, but %s is needed; %s", what, platformName(have), platformName(want), mend)
	}
	return nil
}
