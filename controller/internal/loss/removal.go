package loss

import (
	"fmt"
	"strings"

	"github.com/tugctl/tug/internal/model"
)

// CheckRemovals refuses what looks like another project of the same name: files other than those of the running
// release, which lack a service with data, or lack half of the services and do not run
// the other half's images. A deploy that gives no source is not checked.
func (c Change) CheckRemovals(wasSource, source string) error {
	if source == "" || source == wasSource {
		return nil
	}
	var removed []string
	hasData, alike := false, 0
	for _, was := range c.Was.GetServices() {
		if now := model.Service(c.Now, was.GetName()); now == nil {
			removed = append(removed, was.GetName())
			hasData = hasData || len(c.stores(was)) > 0
		} else if repository(now) == repository(was) {
			alike++
		}
	}
	if len(removed) == 0 || !hasData && (2*len(removed) < len(c.Was.GetServices()) || alike >= len(removed)) {
		return nil
	}
	origin := "may have been deployed from other files"
	if wasSource != "" {
		origin = "was deployed from " + wasSource
	}
	return fmt.Errorf("%s %s, and %s would remove %s; if this is another project, name it with -p, "+
		"and if they are meant to go, deploy with --remove-orphans, which keeps their data",
		c.Now.GetName(), origin, source, strings.Join(removed, ", "))
}
