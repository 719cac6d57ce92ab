package imagesource

import (
	"strings"

	"github.com/distribution/reference"

	"github.com/tugctl/tug/internal/model"
)

// OwnDomain starts the tags that tugctl and the agent keep for themselves. No registry can have its name.
const OwnDomain = "tug.invalid/"

// IsOwnName reports whether a reference is one of Tug's own, which must never go to a registry.
func IsOwnName(ref string) bool {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return false
	}
	name := reference.FamiliarName(named)
	return strings.HasPrefix(name, OwnDomain) || strings.HasPrefix(name, model.BuiltPrefix)
}
