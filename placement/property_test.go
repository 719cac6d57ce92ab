package placement_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

var (
	nodeNames    = []string{"a", "b", "c", "d"}
	projectNames = []string{"blog", "shop"}
)

func pick(t *rapid.T, label string, choices ...string) string {
	return " " + rapid.SampledFrom(choices).Draw(t, label)
}

func drawNode(t *rapid.T, i int) *tugv1.Node {
	return parseNode(nodeNames[i] +
		pick(t, "address", fmt.Sprint("address=10.0.0.", i+1), fmt.Sprint("address=fd00::", i+1), "") +
		pick(t, "label", "label=ssd", "") + pick(t, "ingress", "", "", "ingress") + pick(t, "offline", "", "", "", "", "offline"))
}

func drawProject(t *rapid.T, name string) *tugv1.Project {
	var lines []string
	for _, service := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"api", "db", "web"}), 1, 3, rapid.ID).Draw(t, "services") {
		route := "route=" + service + "." + name + ".example.com:80"
		lines = append(lines, service+
			pick(t, "rule", "", "replicas=2", "replicas=5", "nodes=a", "nodes=b,a", "nodes=c,b replicas=3", "labels=ssd", "labels=ssd replicas=2", "global")+
			pick(t, "data", "", "", "volume=one", "volume=one:ro", "volume=two@a,b", "path=/srv")+
			pick(t, "ports", "", "", "port=8080:80", "port=0.0.0.0:8081:80", "port=8079-8081:79-81", "port=20000:90", route, route+" port=8080:80", route+" rolling")+
			pick(t, "networks", "", "", "network=back", "network=back network=default"))
	}
	return parseProject(name, lines...)
}

// TestProperties holds every promise through a random history of deploys,
// removals and changes to nodes.
func TestProperties(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld("10.208.0.0/16")
		for i := range nodeNames {
			w.setNode(drawNode(t, i))
		}
		t.Repeat(map[string]func(*rapid.T){
			"deploy": func(t *rapid.T) {
				w.checkDeploy(t, drawProject(t, rapid.SampledFrom(projectNames).Draw(t, "project")))
			},
			"change a node": func(t *rapid.T) {
				w.setNode(drawNode(t, rapid.IntRange(0, len(nodeNames)-1).Draw(t, "node")))
				for _, p := range values(w.projects) {
					w.checkFollow(t, p)
				}
			},
			"remove": func(t *rapid.T) {
				w.remove(rapid.SampledFrom(projectNames).Draw(t, "project"))
			},
			"": w.checkNoClash,
		})
	})
}

func mustEqual(t *rapid.T, promise string, want, got proto.Message) {
	if !proto.Equal(want, got) {
		t.Fatalf("%s: -want +got:\n%s", promise, cmp.Diff(want, got, protocmp.Transform()))
	}
}

func (w *world) checkDeploy(t *rapid.T, p *tugv1.Project) {
	state := w.states[p.GetName()]
	projectBefore, stateBefore := proto.CloneOf(p), proto.CloneOf(state)
	layout, notices, err := placement.Place(w.cluster, p, state)
	mustEqual(t, "the project is not modified", projectBefore, p)
	mustEqual(t, "the state is not modified", stateBefore, state)

	// A cluster with no history, filled in another order, gives the same answer.
	rebuilt := placement.NewCluster(w.pools)
	for _, s := range rapid.Permutation(values(w.states)).Draw(t, "project order") {
		rebuilt.SetProject(s)
	}
	for _, n := range rapid.Permutation(values(w.nodes)).Draw(t, "node order") {
		rebuilt.SetNode(n)
	}
	for _, s := range projectBefore.GetServices() {
		slices.Reverse(s.GetPlacement().GetNodes())
	}
	slices.Reverse(stateBefore.GetSettled().GetPins())
	slices.Reverse(stateBefore.GetSettled().GetReplicas())
	again, noticesAgain, errAgain := placement.Place(rebuilt, projectBefore, stateBefore)
	mustEqual(t, "input order does not matter", layout, again)
	if fmt.Sprint(notices, err) != fmt.Sprint(noticesAgain, errAgain) {
		t.Fatalf("input order changed %q, %v to %q, %v", notices, err, noticesAgain, errAgain)
	}
	if err != nil {
		return
	}

	w.checkStep(t, p, layout)
	checkRules(t, p, layout)
	w.settle(p, layout)
	// Once the old containers are gone, only their subnets and blocks go.
	followed := placement.Follow(w.cluster, p, w.states[p.GetName()])
	w.checkStep(t, p, followed)
	layout = withUsedPins(layout)
	layout.Subnets = followed.GetSubnets()
	mustEqual(t, "following an unchanged cluster changes nothing", layout, followed)

	// Neither a second deploy, nor other projects' load, moves anything.
	busy := &tugv1.Layout{}
	for i := range uint32(20) {
		busy.Replicas = append(busy.Replicas, &tugv1.Replica{Service: "load", Slot: i + 1, Node: layout.GetReplicas()[0].GetNode()})
	}
	w.cluster.SetProject(&tugv1.ProjectState{Name: "busy", Settled: busy})
	defer w.cluster.RemoveProject("busy")
	again, _, err = placement.Place(w.cluster, p, w.states[p.GetName()])
	if err != nil {
		t.Fatalf("the same project is refused: %v", err)
	}
	mustEqual(t, "a second deploy changes nothing", layout, again)
}

func withUsedPins(layout *tugv1.Layout) *tugv1.Layout {
	layout = proto.CloneOf(layout)
	for _, pin := range layout.GetPins() {
		pin.Used = true
	}
	return layout
}

func (w *world) checkFollow(t *rapid.T, p *tugv1.Project) {
	state := w.states[p.GetName()]
	before := proto.CloneOf(state)
	layout := placement.Follow(w.cluster, p, state)
	placement.Plans(w.cluster, state, map[uint64]*tugv1.Project{1: p}, nil)
	mustEqual(t, "the state is not modified", before, state)

	now := nodesBySlot(layout)
	for name, node := range nodesBySlot(state.GetSettled()) {
		if now[name] != node {
			t.Fatalf("%s went from %s to %q", name, node, now[name])
		}
	}
	w.checkStep(t, p, layout)
	w.settle(p, layout)
}

func nodesBySlot(layout *tugv1.Layout) map[string]string {
	nodes := map[string]string{}
	for _, r := range layout.GetReplicas() {
		nodes[slotName(r)] = r.GetNode()
	}
	return nodes
}

// checkStep compares a layout with the state that it follows.
func (w *world) checkStep(t *rapid.T, p *tugv1.Project, layout *tugv1.Layout) {
	old := w.states[p.GetName()].GetSettled()
	hasPin := func(pins []*tugv1.Pin, want *tugv1.Pin) bool {
		return slices.ContainsFunc(pins, func(pin *tugv1.Pin) bool { return proto.Equal(pin, want) })
	}
	for _, pin := range old.GetPins() {
		if !hasPin(layout.GetPins(), pin) {
			t.Fatalf("lost the pin %v", pin)
		}
	}

	owners, addresses := map[string]string{}, map[string]string{}
	for _, r := range old.GetReplicas() {
		for _, a := range r.GetAddresses() {
			owners[a.GetPrimary()], addresses[slotName(r)+a.GetNetwork()] = slotName(r), a.GetPrimary()
		}
	}
	wasOn, pins := nodesBySlot(old), withUsedPins(layout).GetPins()
	for _, r := range layout.GetReplicas() {
		name, from := slotName(r), wasOn[slotName(r)]
		for _, m := range model.Service(p, r.GetService()).GetContainer().GetMounts() {
			pinOn := func(node string) *tugv1.Pin {
				if m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME {
					return &tugv1.Pin{Volume: m.GetSource(), Node: node, Used: true}
				}
				return &tugv1.Pin{Service: r.GetService(), Slot: r.GetSlot(), Node: node, Used: true}
			}
			if !hasPin(pins, pinOn(r.GetNode())) {
				t.Fatalf("%s has no pin for %s", name, m.GetSource())
			}
			if from != r.GetNode() && hasPin(old.GetPins(), pinOn(from)) {
				t.Fatalf("%s left %s on %s for %s", name, m.GetSource(), from, r.GetNode())
			}
		}
		for _, a := range r.GetAddresses() {
			if owner := owners[a.GetPrimary()]; owner != "" && owner != name {
				t.Fatalf("%s took %s from %s", name, a.GetPrimary(), owner)
			}
			if was := addresses[name+a.GetNetwork()]; was != "" && was != a.GetPrimary() {
				t.Fatalf("%s went from %s to %s", name, was, a.GetPrimary())
			}
		}
		ranThere := slices.ContainsFunc(old.GetReplicas(), func(o *tugv1.Replica) bool {
			return o.GetService() == r.GetService() && o.GetNode() == r.GetNode()
		})
		if !ranThere && !w.nodes[r.GetNode()].GetOnline() {
			t.Fatalf("%s is new on %s, which is offline", name, r.GetNode())
		}
	}
}

// checkRules holds a layout to the file's counts, named nodes and shared volumes.
func checkRules(t *rapid.T, p *tugv1.Project, layout *tugv1.Layout) {
	nodesOf := map[string][]string{}
	for _, r := range layout.GetReplicas() {
		nodesOf[r.GetService()] = append(nodesOf[r.GetService()], r.GetNode())
	}
	within := func(some, all []string) bool {
		return !slices.ContainsFunc(some, func(node string) bool { return !slices.Contains(all, node) })
	}
	mounters := map[string][][]string{}
	for _, s := range p.GetServices() {
		nodes, rule := nodesOf[s.GetName()], s.GetPlacement()
		if len(nodes) == 0 || rule.Replicas != nil && len(nodes) != int(rule.GetReplicas()) {
			t.Fatalf("%s has %d replicas under the rule %v", s.GetName(), len(nodes), rule)
		}
		if named := rule.GetNodes(); len(named) > 0 && !(within(nodes, named) && within(named, nodes)) {
			t.Fatalf("%s is on %v under the rule %v", s.GetName(), nodes, rule)
		}
		for _, m := range s.GetContainer().GetMounts() {
			v := model.Volume(p, m.GetSource())
			if len(v.GetNodes()) > 0 && !within(nodes, v.GetNodes()) {
				t.Fatalf("%s is on %v, where %v may not be", s.GetName(), nodes, v)
			}
			for _, others := range mounters[v.GetName()] {
				if v != nil && !within(nodes, others) && !within(others, nodes) {
					t.Fatalf("%s is shared between %v and %v", v.GetName(), nodes, others)
				}
			}
			mounters[v.GetName()] = append(mounters[v.GetName()], nodes)
		}
	}
}

// checkNoClash finds any host port, subnet or address that is given out twice.
func (w *world) checkNoClash(t *rapid.T) {
	sockets := map[string][]netip.Addr{}
	var subnets, parts []netip.Prefix
	claim := func(held *[]netip.Prefix, prefix netip.Prefix) {
		if slices.ContainsFunc(*held, prefix.Overlaps) {
			t.Fatalf("%s overlaps one of %v", prefix, *held)
		}
		*held = append(*held, prefix)
	}
	for _, state := range values(w.states) {
		byName := map[string]*tugv1.Subnet{}
		for _, subnet := range state.GetSettled().GetSubnets() {
			byName[subnet.GetNetwork()] = subnet
			claim(&subnets, netip.MustParsePrefix(subnet.GetPrefix()))
			for _, block := range subnet.GetBlocks() {
				claim(&parts, netip.MustParsePrefix(block))
			}
		}
		for _, r := range state.GetSettled().GetReplicas() {
			for _, a := range r.GetAddresses() {
				subnet := byName[a.GetNetwork()]
				for _, address := range []string{a.GetPrimary(), a.GetAlternate()} {
					claim(&parts, netip.MustParsePrefix(address+"/32"))
					if subnet.GetBlocks()[r.GetNode()] == "" || !netip.MustParsePrefix(subnet.GetPrefix()).Contains(netip.MustParseAddr(address)) {
						t.Fatalf("%v does not fit %v", r, subnet)
					}
				}
			}
			for _, b := range r.GetBindings() {
				p, ports := b.GetPort(), []uint32{b.GetAlternatePublished()}
				for port := p.GetPublished(); port <= max(p.GetPublished(), p.GetPublishedEnd()); port++ {
					ports = append(ports, port)
				}
				address := netip.MustParseAddr(p.GetHostIp())
				for _, port := range slices.DeleteFunc(ports, func(port uint32) bool { return port == 0 }) {
					socket := strings.Join([]string{r.GetNode(), fmt.Sprint(port), p.GetProtocol()}, "/")
					for _, held := range sockets[socket] {
						if held == address || held.Is4() == address.Is4() && (held.IsUnspecified() || address.IsUnspecified()) {
							t.Fatalf("%s is bound on both %s and %s", socket, held, address)
						}
					}
					sockets[socket] = append(sockets[socket], address)
				}
			}
		}
	}
}
