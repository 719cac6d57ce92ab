package placement_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

var update = flag.Bool("update", false, "rewrite the results in testdata")

// TestScenarios replays the transcripts in testdata. A line that starts with
// ">" is the result of the command above it. The commands are:
//
//	cluster [POOL]...       start again with no nodes
//	node NAME KEY...        add or replace a node; see parseNode
//	node-rm NAME            remove a node
//	deploy PROJECT [-a]     the indented lines are services; see parseProject
//	release PROJECT keep|close   as deploy, for a project that comes from an earlier release
//	forget-ips PROJECT      take the IPs out of its file, and leave its bindings
//	follow PROJECT [-a]     -a prints addresses too
//	rm PROJECT              leave only its pins
//	purge PROJECT           leave nothing
//	hosts PROJECT [SERVICE.SLOT=unready|draining|stopping|done]...
//	names PROJECT NODE [SERVICE.SLOT=...]...   a node's resolvers, virtual addresses and DNS records
//	stable-addresses        give projects stable addresses from now on
//	share-networks          the same, and let projects know of each other
//	woken                   the projects that others have affected since the last time
//	plans PROJECT           each node's networks and routes
//	run PROJECT SERVICE [SLOT]
//	state PROJECT TEXT      merge protobuf text into its state
//	layout PROJECT TEXT     the same for its current layout
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			got := replay(t, string(want))
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

func replay(t *testing.T, script string) string {
	lines := slices.DeleteFunc(strings.Split(script, "\n"), func(line string) bool { return strings.HasPrefix(line, ">") })
	var w *world
	var transcript []string
	for len(lines) > 0 {
		end := 1
		for end < len(lines) && strings.HasPrefix(lines[end], " ") {
			end++
		}
		transcript = append(transcript, lines[:end]...)
		command, rest, _ := strings.Cut(lines[0], " ")
		args, body := strings.Fields(rest), lines[1:end]
		lines = lines[end:]

		var result []string
		switch command {
		case "", "#":
		case "cluster":
			if len(args) == 0 {
				args = []string{"10.208.0.0/12"}
			}
			w = newWorld(args...)
		case "node":
			w.setNode(parseNode(rest))
		case "node-rm":
			delete(w.nodes, args[0])
			w.cluster.RemoveNode(args[0])
		case "forget-ips":
			for _, s := range w.projects[args[0]].GetServices() {
				for _, port := range s.GetPorts() {
					port.HostIp = ""
				}
			}
		case "deploy", "release":
			p, open := parseProject(args[0], body...), placement.RefuseOpenPorts
			if command == "release" {
				open = map[string]placement.OpenPorts{"keep": placement.KeepOpenPorts, "close": placement.CloseOpenPorts}[args[1]]
				args = args[:1]
			}
			layout, notices, err := placement.PlaceWith(w.cluster, p, w.states[args[0]].record(), placement.Options{OpenPorts: open})
			if err = firstError(w.checkGuests(args[0], p), err); err != nil {
				result = prefixed("error: ", strings.Split(err.Error(), "\n"))
				break
			}
			w.settle(p, layout)
			result = append(describe(layout, len(args) > 1), prefixed("notice: ", append(notices, w.sharingNotices(p)...))...)
		case "follow":
			layout := follow(w.cluster, w.projects[args[0]], w.states[args[0]])
			w.settle(w.projects[args[0]], layout)
			result = describe(layout, len(args) > 1)
		case "rm":
			if err := w.checkGuests(args[0], nil); err != nil {
				result = []string{"error: " + err.Error()}
				break
			}
			w.remove(args[0])
		case "purge":
			delete(w.states, args[0])
			w.cluster.RemoveProject(args[0])
		case "hosts":
			result = w.hosts(args[0], args[1:])
		case "names":
			result = describeNames(w.plans(args[0], args[2:])[args[1]])
		case "stable-addresses":
			w.stable = true
		case "share-networks":
			w.shareNetworks()
		case "woken":
			result = []string{strings.Join(keys(w.woken), " ")}
			clear(w.woken)
		case "plans":
			result = describePlans(w.plans(args[0], nil))
		case "run":
			result = w.oneOff(args[0], args[1:])
		case "state":
			w.merge(args[0], stateText{rest: strings.TrimPrefix(rest, args[0])}.parse(t))
		case "layout":
			w.merge(args[0], stateText{current: strings.TrimPrefix(rest, args[0])}.parse(t))
		default:
			t.Fatalf("unknown command %q", command)
		}
		transcript = append(transcript, prefixed("> ", result)...)
	}
	return strings.Join(transcript, "\n")
}

func prefixed(prefix string, lines []string) (out []string) {
	for _, line := range lines {
		out = append(out, prefix+line)
	}
	return out
}

func slotName(k model.Keyed) string {
	return fmt.Sprintf("%s.%d", k.GetService(), k.GetSlot())
}

func describe(layout *tugv1.Layout, addresses bool) (lines []string) {
	for _, r := range layout.GetReplicas() {
		line := slotName(r) + " on " + r.GetNode() + describeGPUs(r)
		for _, b := range r.GetBindings() {
			line += " " + formatPort(b.GetPort())
			if b.GetAlternatePublished() != 0 {
				line += fmt.Sprintf(" (or %d)", b.GetAlternatePublished())
			}
		}
		for _, a := range r.GetAddresses() {
			if addresses && a.GetPrimary() != "" {
				line += " at " + a.GetPrimary() + "," + a.GetAlternate()
			}
			if addresses && a.GetNetworkRevision() != "" {
				line += " revision " + a.GetNetworkRevision()
			}
		}
		lines = append(lines, line)
	}
	for _, s := range layout.GetStranded() {
		lines = append(lines, s.GetService()+" stays on "+s.GetNode()+": "+s.GetReason())
	}
	for _, pin := range layout.GetPins() {
		what := pin.GetVolume()
		if pin.GetPath() != "" {
			what = "path " + pin.GetPath()
		} else if what == "" {
			what = fmt.Sprintf("%s.%d", pin.GetService(), pin.GetSlot())
		}
		if pin.GetExternal() {
			what += " (external)"
		}
		lines = append(lines, "pin "+what+" on "+pin.GetNode())
	}
	for _, subnet := range layout.GetSubnets() {
		line := "subnet " + subnet.GetNetwork() + " " + subnet.GetPrefix()
		for _, node := range keys(subnet.GetBlocks()) {
			line += " " + node + "=" + subnet.GetBlocks()[node]
		}
		if subnet.GetVni() != 0 {
			line += fmt.Sprint(" vni ", subnet.GetVni())
		}
		if subnet.GetGatewayNode() != "" {
			line += " gateway on " + subnet.GetGatewayNode()
		}
		if addresses {
			lines = append(lines, line)
		}
	}
	return lines
}

// plans returns a project's plans, with every container ready but for the exceptions.
func (w *world) plans(project string, exceptions []string) map[string]*tugv1.NodePlan {
	view := w.view(project, exceptions)
	return placement.Plans(w.cluster, view.State, view.Releases, view.Reports)
}

func (w *world) view(project string, exceptions []string) placement.Project {
	state := running(project, w.states[project].current)
	state.StableAddresses, state.YieldedNames = w.states[project].StableAddresses, w.states[project].YieldedNames
	reports := map[string]*tugv1.Report{}
	for name := range w.nodes {
		reports[name] = &tugv1.Report{}
	}
	for _, r := range state.current.GetReplicas() {
		container := &tugv1.Container{Replica: r, Release: 1, Phase: tugv1.Phase_PHASE_RUNNING}
		status := &tugv1.ContainerStatus{Key: model.KeyOf(r).Proto(), State: tugv1.ContainerState_CONTAINER_STATE_READY}
		switch is := func(how string) bool { return slices.Contains(exceptions, slotName(r)+"="+how) }; {
		case is("unready"):
			status.State = tugv1.ContainerState_CONTAINER_STATE_UNHEALTHY
		case is("draining"):
			container.Phase = tugv1.Phase_PHASE_DRAINING
		case is("stopping"):
			container.Phase = tugv1.Phase_PHASE_STOPPING
		case is("done"):
			container.Phase, status.State = tugv1.Phase_PHASE_DONE, tugv1.ContainerState_CONTAINER_STATE_DONE
		}
		state.Containers = append(state.Containers, container)
		if report := reports[r.GetNode()]; report != nil {
			report.Containers = append(report.Containers, status)
		}
	}
	return placement.Project{State: state.record(), Releases: map[uint64]*tugv1.Project{1: w.projects[project]}, Reports: reports}
}

func describePlans(plans map[string]*tugv1.NodePlan) (lines []string) {
	for _, node := range keys(plans) {
		for _, n := range plans[node].GetNetworks() {
			line := node + ": " + n.GetNetwork().GetName()
			if n.GetSubnet() != "" {
				line += " via " + n.GetGateway()
			}
			if n.GetVni() != 0 {
				line += fmt.Sprint(" vni ", n.GetVni())
			}
			if n.GetMtu() != 0 {
				line += fmt.Sprint(" mtu ", n.GetMtu())
			}
			for _, peer := range n.GetPeers() {
				line += ", " + peer.GetAddress()
				if peer.GetEncrypt() {
					line += " (encrypted)"
				}
				line += " has"
				for _, neighbour := range peer.GetNeighbours() {
					line += strings.TrimSuffix(" "+neighbour.GetAddress()+"="+neighbour.GetMacAddress(), "=")
				}
			}
			lines = append(lines, line)
		}
		for _, route := range plans[node].GetRoutes() {
			line := node + ": " + route.GetRoute().GetHosts()[0] + " ->"
			for _, upstream := range route.GetUpstreams() {
				line += " " + upstream.GetAddress()
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// hosts lists each container's extra_hosts.
func (w *world) hosts(project string, exceptions []string) (lines []string) {
	plans := w.plans(project, exceptions)
	for _, node := range keys(plans) {
		for _, container := range plans[node].GetContainers() {
			line := slotName(container.GetKey()) + " on " + node + ":"
			for _, e := range container.GetExtraHosts() {
				line += " " + e.GetName() + ":" + e.GetAddress()
			}
			lines = append(lines, line)
		}
	}
	return lines
}
