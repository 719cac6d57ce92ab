package model

import (
	"github.com/distribution/reference"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Registry returns the host from which an image is pulled, as Login.registry has it.
func Registry(image string) string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return ""
	}
	return reference.Domain(named)
}

// Platform returns a node's platform, as Delivery.platform has it.
func Platform(n *tugv1.Node) string { return "linux/" + n.GetArchitecture() }
