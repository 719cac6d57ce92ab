package transfer

import (
	"fmt"
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/volume"
)

// renameNodes has the project name the new nodes in the place of the old ones, which may never return.
func (r *restorer) renameNodes() error {
	for _, item := range r.Items {
		if from := state.Source(item); from != item.To {
			if err := r.renameNode(r.survey.groupOf(item.Pins[0]), item.To); err != nil {
				return err
			}
		}
	}
	return nil
}

// renameNode renames a group's node for the group, and for whatever has no data there and could not be placed otherwise.
func (r *restorer) renameNode(g *group, to string) error {
	removed, lost := r.survey.d.World.Node(g.node) == nil, r.survey.d.World.Lost(g.node)
	others := slices.DeleteFunc(r.survey.groups(), func(other *group) bool { return other.node != g.node || other.has(g.pins[0]) })
	var renamed []string
	var refusal error
	// isOf reports whether the owner of the nodes is part of a group.
	rename := func(nodes []string, owner string, isOf func(*group) bool) []string {
		stranded := removed || lost && len(nodes) == 1
		if !slices.Contains(nodes, g.node) || !isOf(g) && !stranded || slices.Contains(nodes, to) && !removed {
			return nodes
		}
		if i := slices.IndexFunc(others, isOf); i >= 0 && !isOf(g) {
			if removed && !r.takes(others[i]) {
				refusal = fmt.Errorf("%s is on %s too, which has been removed; restore it as well, or give it up with "+
					"`tugctl volume rm --forget %[1]s`", volume.Name(others[i].pins[0]), g.node)
			}
			return nodes
		}
		renamed = append(renamed, owner)
		return state.Union(slices.DeleteFunc(nodes, func(node string) bool { return node == g.node }), []string{to})
	}
	for _, service := range r.Project.Services {
		if p := service.Placement; p != nil {
			p.Nodes = rename(p.Nodes, service.Name, func(g *group) bool { return slices.Contains(g.services, service.Name) })
		}
	}
	for _, v := range r.Project.Volumes {
		v.Nodes = rename(v.Nodes, "the volume "+v.Key, func(g *group) bool {
			return slices.ContainsFunc(g.pins, func(pin *tugv1.Pin) bool { return pin.Volume == v.Name })
		})
	}
	if len(renamed) > 0 {
		r.Notices = append(r.Notices, fmt.Sprintf("the file keeps %s on %s; name %s there before the next deploy",
			english.List(renamed, len(renamed)), g.node, to))
	}
	return refusal
}

// takes reports whether the restore takes some of a group's data, and so all of it, to another node.
func (r *restorer) takes(g *group) bool {
	return slices.ContainsFunc(r.Items, func(item *tugv1.TransferItem) bool { return item.To != g.node && g.has(item.Pins[0]) })
}
