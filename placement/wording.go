package placement

import (
	"cmp"
	"fmt"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// mostListed keeps a message readable in a large cluster.
const mostListed = 8

// startOver is the mend for what cannot change while containers use a network.
const startOver = "run `tugctl rm`, which keeps volumes, and deploy again"

func (pl *planner) cannotPlace(g group, why string) {
	names := make([]string, len(g))
	for i, s := range g {
		names[i] = s.GetName()
	}
	what := "cannot be placed"
	if len(g) > 1 {
		what = "share " + g.shares() + ", and cannot be placed on one node"
	}
	pl.problems = append(pl.problems, fmt.Errorf("%s: %s: %s", strings.Join(names, ", "), what, why+g.gpuMend()))
}

// reasons lists why nodes refuse, or returns "" if none does. In a large cluster
// it gives each different reason once before it repeats any.
func reasons(nodes []*node, refuse func(*node) string) string {
	var all, distinct, repeated []string
	seen := map[string]bool{}
	for _, n := range nodes {
		why := refuse(n)
		if why == "" {
			continue
		}
		line := n.GetName() + " " + why
		all = append(all, line)
		if seen[why] {
			repeated = append(repeated, line)
		} else {
			distinct = append(distinct, line)
		}
		seen[why] = true
	}
	if len(all) <= mostListed {
		return strings.Join(all, "; ")
	}
	shown := append(distinct, repeated...)[:mostListed]
	return strings.Join(shown, "; ") + "; and " + plural(len(all)-mostListed, "more node")
}

func list(items []string) string {
	if len(items) > mostListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:mostListed], ", "), len(items)-mostListed)
	}
	return strings.Join(items, ", ")
}

func plural(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

func describeVolume(v *tugv1.Volume) string {
	return fmt.Sprintf("the volume %q", cmp.Or(v.GetKey(), v.GetName()))
}
