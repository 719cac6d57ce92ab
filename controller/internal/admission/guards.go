package admission

import (
	"slices"
	"strings"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/internal/model"
)

// checkSilentIngress refuses new guards while an ingress runs that cannot be told of them.
// Its old routes would lead to the new containers.
func (c *Checker) checkSilentIngress(p *state.Project) error {
	var silent []string
	for node := range c.Nodes.All() {
		if model.Silent(node) && p.NeedsNewGuards(node) {
			silent = append(silent, node.Name)
		}
	}
	if len(silent) == 0 {
		return nil
	}
	slices.Sort(silent)
	return errdefs.Refused.Errorf("the ingress on %s would go on serving without the new guards, since its agent is silent; "+
		"start the agent, or shut the node down", strings.Join(silent, ", "))
}
