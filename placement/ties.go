package placement

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// tie is something that exists on one node only, so that all who use it must meet there.
type tie struct {
	kind string // as in "a volume"
	what string // as in `the volume "data"`; unique in the project
	// sharer keeps apart the services that take one service's namespaces: each
	// needs a replica of that service, but not the same one.
	sharer string
}

func volumeTie(v *tugv1.Volume) tie {
	return tie{kind: "a volume", what: describeVolume(v)}
}

func folderTie(name string) tie {
	return tie{kind: "a folder", what: fmt.Sprintf("the folder %q", name)}
}

// enclosing returns one of a project's paths, and then each path that it lies within.
func enclosing(name string) []string {
	paths := []string{name}
	for outer := path.Dir(name); outer != paths[len(paths)-1] && model.Within(name, outer); outer = path.Dir(outer) {
		paths = append(paths, outer)
	}
	return paths
}

// findTies tells each service what it may have to share a node for.
func (pl *planner) findTies() {
	mounted := map[string]bool{}
	for _, s := range pl.services {
		for _, name := range s.folders {
			mounted[name] = true
		}
	}
	for _, s := range pl.services {
		for _, v := range s.volumes {
			s.ties = append(s.ties, volumeTie(v))
		}
		var folders []string
		for _, name := range s.folders {
			folders = append(folders, enclosing(name)...)
		}
		for _, name := range sortedSet(folders) {
			if mounted[name] {
				s.ties = append(s.ties, folderTie(name))
			}
		}
		for _, name := range model.SharesWith(s.GetContainer()) {
			if target := pl.byName[name]; target != nil {
				t := tie{"namespaces or mounts", "the namespaces or mounts of " + name, s.GetName()}
				s.ties, target.ties = append(s.ties, t), append(target.ties, t)
			}
		}
	}
}

// missingTarget returns a service whose namespaces or mounts s takes, and that is not on the node, or "".
func (pl *planner) missingTarget(s *service, node string) string {
	for _, name := range model.SharesWith(s.GetContainer()) {
		if target := pl.byName[name]; target == nil || target.on[node] == 0 {
			return name
		}
	}
	return ""
}

// checkTargets refuses a service that is on more nodes than one that it lives in.
func (pl *planner) checkTargets() {
	for _, s := range pl.services {
		if len(model.SharesWith(s.GetContainer())) == 0 {
			continue
		}
		why := reasons(pl.cluster.nodesNamed(sortedKeys(s.on)), func(n *node) string {
			if name := pl.missingTarget(s, n.GetName()); name != "" {
				return "would not run " + name + ", whose namespaces or mounts it takes"
			}
			return ""
		})
		if why != "" {
			pl.cannotPlace(group{s}, why+"; give both the same placement")
		}
	}
}

// groupByTies returns the services that must be on one and the same node.
func groupByTies(services []*service) []group {
	users := map[tie][]*service{}
	for _, s := range services {
		for _, t := range s.ties {
			users[t] = append(users[t], s)
		}
	}
	var groups []group
	grouped := map[*service]bool{}
	for _, first := range services {
		if grouped[first] {
			continue
		}
		grouped[first] = true
		g := group{first}
		for i := 0; i < len(g); i++ {
			for _, t := range g[i].ties {
				for _, s := range users[t] {
					if !grouped[s] {
						grouped[s] = true
						g = append(g, s)
					}
				}
				delete(users, t)
			}
		}
		slices.SortFunc(g, func(a, b *service) int { return cmp.Compare(a.GetName(), b.GetName()) })
		groups = append(groups, g)
	}
	return groups
}

// shares words the kinds of thing that hold a group together.
func (g group) shares() string {
	var kinds []string
	seen := map[tie]bool{}
	for _, s := range g {
		for _, t := range s.ties {
			if seen[t] {
				kinds = append(kinds, t.kind)
			}
			seen[t] = true
		}
	}
	return strings.Join(sortedSet(kinds), " and ")
}
