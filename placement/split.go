package placement

import (
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// checkSplit refuses to spread a service to a node where something that holds its data would start empty.
func (pl *planner) checkSplit(s *service) {
	if ownsPerNode(s) {
		return
	}
	for _, d := range s.data {
		sharesWithGlobal := slices.ContainsFunc(pl.services, func(other *service) bool {
			return other.GetPlacement().GetGlobal() && slices.ContainsFunc(other.ties, func(t tie) bool { return t.what == d.what })
		})
		if d.splitFix == "" || d.ofImage && d.retired && !d.inUse || sharesWithGlobal {
			continue
		}
		empty := slices.DeleteFunc(sortedKeys(s.on), func(name string) bool { return s.ran[name] > 0 || slices.Contains(d.copies, name) })
		if len(empty) > 0 {
			pl.problems = append(pl.problems, fmt.Errorf("%s: %s has data on %s, and would start empty on %s; keep the service on %[3]s, or %[5]s",
				s.GetName(), d.what, list(d.copies), list(empty), d.splitFix))
			return
		}
	}
}

func ownsPerNode(s *service) bool {
	return s.GetPlacement().GetGlobal() || s.GetPlacement().GetPerNode()
}

const (
	perNodeVolume  = "if each node is to have its own, set the volume's x-tug.per_node: true"
	perNodeService = "if each node is to have its own, set the service's x-tug.per_node: true"
)

// volumeSplitFix returns "" for a volume that may be on any number of nodes. Tug does not make an
// external one, and one with a driver or a device may well be the same storage on every node.
func volumeSplitFix(v *tugv1.Volume) string {
	elsewhere := v.GetExternal() || v.GetDriver() != "" && v.GetDriver() != "local" || v.GetDriverOpts()["device"] != ""
	if v.GetPerNode() || elsewhere {
		return ""
	}
	return perNodeVolume
}
