package project

import (
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/health"
)

const (
	// A container is replaced after firstPatience of ill health. Each replacement doubles that.
	firstPatience = 10 * time.Second
	lastPatience  = 5 * time.Minute
	// curedAfter is the age at which a ready container's replacements are forgotten.
	curedAfter = 10 * time.Minute
)

// weighHealth follows a planned container's health, and condemns one that has
// been unhealthy for too long. It reports whether the history has changed.
func (c *container) weighHealth(now time.Time) (changed bool) {
	h := &c.history
	before := h.illness
	c.ready = c.state() == tugv1.ContainerState_CONTAINER_STATE_READY
	switch {
	case c.ready:
		h.illness = illness{Veteran: true, Replacements: h.Replacements}
		if now.Sub(c.docker.StartedAt) >= curedAfter {
			h.Replacements = 0
		}
	case c.condemned():
	case !c.ill():
		h.IllSince = time.Time{}
	case h.IllSince.IsZero():
		h.IllSince = now
	case c.replaceable() && !now.Before(c.replaceAt()):
		_, h.Replaced = c.verdict()
		h.Condemned, h.IllSince = c.id, time.Time{}
		h.Replacements++
	}
	return h.illness != before
}

// ill reports whether the container's check has run out of retries. Pausing it is someone's choice.
func (c *container) ill() bool {
	if !c.running() {
		return false
	}
	verdict, _ := c.verdict()
	return verdict == health.Unhealthy
}

func (c *container) condemned() bool { return c.id != "" && c.history.Condemned == c.id }

// replaceable also heeds a volume that the image declares, of which the plan
// knows nothing, since a new container would get an empty one.
func (c *container) replaceable() bool {
	return c.plan.GetReplaceable() && !slices.ContainsFunc(c.docker.Volumes, func(name string) bool {
		return !slices.ContainsFunc(c.plan.GetSpec().GetMounts(), func(m *tugv1.Mount) bool { return m.GetSource() == name })
	})
}

func (c *container) patience() time.Duration {
	return doubled(firstPatience, lastPatience, c.history.Replacements+1)
}

func (c *container) replaceAt() time.Time { return c.history.IllSince.Add(c.patience()) }

// outlook ends the diagnosis of an unhealthy container.
func (c *container) outlook() string {
	switch {
	case c.condemned():
		return "; it is being replaced"
	case c.replaceable():
		return fmt.Sprintf("; it is replaced if that lasts %v", c.patience())
	case c.plan.GetReplaceable():
		return "; it is not replaced, since its image declares a volume"
	default:
		return ""
	}
}
