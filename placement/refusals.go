package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tugctl/tug/placement/internal/inventory"
	"github.com/tugctl/tug/placement/internal/phrase"
)

// cannotPlace refuses a group for which there is no node.
func cannotPlace(g group, why string) error {
	why += gpuFix(g)
	if slices.ContainsFunc(g, func(s *service) bool { return s.moving && s.everywhere() }) {
		why += "; it runs on every node that matches, so to move its data first give it a number of replicas or name its nodes"
	}
	if len(g) == 1 {
		return phrase.Notef(g[0].GetName(), "cannot be placed: %s", why)
	}
	names := make([]string, len(g))
	for i, s := range g {
		names[i] = s.GetName()
	}
	// This is no note, since merged with another group's it would say that all of them share something.
	return fmt.Errorf("%s: share %s, and cannot be placed on one node: %s", strings.Join(names, ", "), g.shares(), why)
}

// gpuFix is the fix for a file that, under Docker Compose, would share its GPUs or need none detected.
func gpuFix(g group) string {
	if slices.ContainsFunc(g, func(s *service) bool { return s.request.LackedCountedGPUs() }) {
		return "; a count takes GPUs for one replica alone, so to share them write `count: all` or device_ids, " +
			"and to declare one that `tugctl node ls` lacks start its agent with --gpu"
	}
	return ""
}

// moveByHand is how to keep data that has to leave its node, and that Tug does not move.
const moveByHand = "move the data by hand (scale the services that mount it to 0, copy it to the same name on the new node, " +
	"run `tugctl volume rm --forget` for it, which deletes nothing, and deploy again)"

// cannotLeave refuses to part a service from its data on some nodes.
func cannotLeave(s *service, d *data, nodes []*inventory.Node, why string) error {
	if s.moving {
		return phrase.Notef(s.GetName(), "cannot follow %s: %s; choose another node, or change its placement in the file "+
			"and use `tugctl deploy --move-data`", d.what, why)
	}
	fix := "let it run there"
	var names []string
	for _, n := range nodes {
		names = append(names, n.GetName())
		if !n.GetOnline() && s.allowed.Mismatch(n) == "" {
			fix = "bring the node back, restore a backup with `tugctl restore --node`, give up its data with `tugctl volume rm --forget`"
		} else if n.GetDraining() && s.allowed.Mismatch(n) == "" {
			fix = "end the drain with `tugctl node resume`"
		}
	}
	if s.count() > 1 && len(s.previous) > 1 {
		fix += ", leave that data behind by scaling down in one deploy and up in the next"
	}
	if d.ofImage {
		why += "; its image declares a VOLUME there"
		fix += ", free the service with a `tmpfs` at that path"
	}
	if !slices.ContainsFunc(nodes, func(n *inventory.Node) bool { return !n.GetOnline() }) {
		if d.foreign {
			fix += ", " + moveByHand
		} else {
			fix += ", take the data along with `tugctl deploy --move-data`"
		}
	}
	effect := "deletes the project's volumes"
	if d.foreign {
		effect = "forgets where this data is, and deletes the project's own volumes"
	}
	return phrase.Notef(s.GetName(), "cannot leave %s on %s: %s; %s, or start afresh with `tugctl rm --volumes`, which %s",
		d.what, phrase.List(names), why, fix, effect)
}
