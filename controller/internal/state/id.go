package state

import (
	"strconv"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const idBase = 36

// NewID returns the ID of a project whose first release is created now.
func NewID(now time.Time) string { return strconv.FormatInt(now.UnixNano(), idBase) }

// IsLeftOver reports whether a container belongs to a removed project that had this one's name.
func (p *Project) IsLeftOver(c *tugv1.Container) bool {
	began, err := strconv.ParseInt(p.State.Id, idBase, 64)
	return err == nil && p.Releases[c.Release].GetCreatedAt().AsTime().UnixNano() < began
}
