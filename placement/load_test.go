package placement

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// TestTheLoadIndexAgreesWithAScan changes nodes and projects in any order, so that replicas
// are also counted on nodes that have left or have yet to join.
func TestTheLoadIndexAgreesWithAScan(t *testing.T) {
	names := rapid.StringMatching("[a-p]")
	projects := rapid.SampledFrom([]string{"blog", "shop"})
	rapid.Check(t, func(t *rapid.T) {
		c, loads := NewCluster(nil), map[string]map[string]int{}
		t.Repeat(map[string]func(*rapid.T){
			"set nodes": func(t *rapid.T) {
				for _, name := range rapid.SliceOfN(names, 1, 8).Draw(t, "nodes") {
					c.SetNode(&tugv1.Node{Name: name})
				}
			},
			"remove a node": func(t *rapid.T) { c.RemoveNode(names.Draw(t, "node")) },
			"set a project": func(t *rapid.T) {
				project, layout := projects.Draw(t, "project"), &tugv1.Layout{}
				loads[project] = map[string]int{}
				for i, name := range rapid.SliceOf(names).Draw(t, "replicas") {
					layout.Replicas = append(layout.Replicas, &tugv1.Replica{Slot: uint32(i), Node: name})
					loads[project][name]++
				}
				c.SetProject(&tugv1.ProjectState{Name: project, Settled: layout})
			},
			"remove a project": func(t *rapid.T) {
				project := projects.Draw(t, "project")
				delete(loads, project)
				c.RemoveProject(project)
			},
			"": func(t *rapid.T) {
				pl := &planner{cluster: c, load: map[string]int{}}
				for range 3 {
					for _, name := range rapid.SliceOf(names).Draw(t, "shifted") {
						pl.shiftLoad(name, rapid.IntRange(-1, 1).Draw(t, "by"))
					}
					checkOrder(t, pl, func(n *node) int { return loads["blog"][n.Name] + loads["shop"][n.Name] + pl.load[n.Name] })
					checkBest(t, pl, rapid.MapOf(names, rapid.IntRange(-3, 2)).Draw(t, "tiers"))
				}
			},
		})
	})
}

// checkOrder stops at any point, as the callers of leastLoaded do.
func checkOrder(t *rapid.T, pl *planner, load func(*node) int) {
	want := slices.SortedStableFunc(slices.Values(pl.cluster.ordered), func(a, b *node) int { return cmp.Compare(load(a), load(b)) })
	most := rapid.IntRange(1, len(want)+1).Draw(t, "most")
	var got []*node
	for n := range pl.leastLoaded {
		if got = append(got, n); len(got) == most {
			break
		}
	}
	if want = want[:min(most, len(want))]; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// checkBest takes 0 as the plain tier, and -1 as that of a node that does not fit.
func checkBest(t *rapid.T, pl *planner, tiers map[string]int) {
	tierOf, fits := func(n *node) int { return tiers[n.Name] }, func(n *node) bool { return tiers[n.Name] != -1 }
	favoured := slices.DeleteFunc(sortedKeys(tiers), func(name string) bool { return tiers[name] >= 0 })
	if got, want := pl.bestOfAll(favoured, 0, tierOf, fits), pl.best(pl.cluster.ordered, tierOf, fits); got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}
