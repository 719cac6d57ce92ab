package placement_test

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// world is a cluster in which every accepted layout comes true at once.
type world struct {
	pools    []netip.Prefix
	cluster  *placement.Cluster
	nodes    map[string]*tugv1.Node
	projects map[string]*tugv1.Project
	states   map[string]*tugv1.ProjectState
}

func newWorld(pools ...string) *world {
	w := &world{nodes: map[string]*tugv1.Node{}, projects: map[string]*tugv1.Project{}, states: map[string]*tugv1.ProjectState{}}
	for _, pool := range pools {
		w.pools = append(w.pools, netip.MustParsePrefix(pool))
	}
	w.cluster = placement.NewCluster(w.pools)
	return w
}

func (w *world) setNode(n *tugv1.Node) {
	w.nodes[n.GetName()] = n
	w.cluster.SetNode(n)
}

func (w *world) setState(s *tugv1.ProjectState) {
	w.states[s.GetName()] = s
	w.cluster.SetProject(s)
}

// settle runs a layout as release 1.
func (w *world) settle(p *tugv1.Project, layout *tugv1.Layout) {
	state := &tugv1.ProjectState{Name: p.GetName(), Settled: proto.CloneOf(layout)}
	state.Settled.Releases = map[string]uint64{}
	for _, r := range state.Settled.GetReplicas() {
		r.ConfigHash = "0123456789"
		state.Settled.Releases[r.GetService()] = 1
		state.Containers = append(state.Containers, &tugv1.Container{Replica: r, Release: 1, Phase: tugv1.Phase_PHASE_RUNNING})
	}
	for _, pin := range state.Settled.GetPins() {
		pin.Used = true
	}
	w.projects[p.GetName()] = p
	w.setState(state)
}

// remove leaves only the project's pins.
func (w *world) remove(name string) {
	delete(w.projects, name)
	w.setState(&tugv1.ProjectState{Name: name, Removed: true, Settled: &tugv1.Layout{Pins: w.states[name].GetSettled().GetPins()}})
}

func keys[K cmp.Ordered, V any](m map[K]V) []K {
	return slices.Sorted(maps.Keys(m))
}

// parseNode reads "NAME [address=IP] [label=L]... [route=PREFIX]... [ingress] [offline]".
func parseNode(line string) *tugv1.Node {
	words := strings.Fields(line)
	n := &tugv1.Node{Name: words[0], Online: true}
	for _, word := range words[1:] {
		switch key, value, _ := strings.Cut(word, "="); key {
		case "address":
			n.Address = value
		case "label":
			n.Labels = append(n.Labels, value)
		case "route":
			n.Routes = append(n.Routes, value)
		case "ingress":
			n.Ingress = true
		case "offline":
			n.Online = false
		default:
			panic("unknown node key " + key)
		}
	}
	return n
}

// parseProject reads a line for each service: its name, then the keys below. A
// volume is "volume=KEY[@NODE,...]", or "external=NAME". A route is
// "route=HOST:PORT[@NODE,...]". A network is "network=KEY[:ALIAS,...]".
func parseProject(name string, lines ...string) *tugv1.Project {
	p := &tugv1.Project{Name: name, NetworkMode: tugv1.NetworkMode_NETWORK_MODE_PUBLISHED}
	services, volumes, networks := map[string]*tugv1.Service{}, map[string]*tugv1.Volume{}, map[string]*tugv1.Network{}
	split := func(list string) []string { return strings.FieldsFunc(list, func(r rune) bool { return r == ',' }) }
	for _, line := range lines {
		words := strings.Fields(line)
		spec := &tugv1.ContainerSpec{Image: words[0] + ":1"}
		s := &tugv1.Service{Name: words[0], Container: spec, Placement: &tugv1.Placement{}}
		services[s.Name] = s
		join := func(key string, aliases []string) {
			n := &tugv1.Network{Key: key, Name: strings.TrimSuffix("tug_"+name+"_"+key, "_default")}
			networks[n.Name] = n
			spec.Networks = append(spec.Networks, &tugv1.Attachment{Network: n.Name, Aliases: aliases})
		}
		for _, word := range words[1:] {
			key, value, _ := strings.Cut(word, "=")
			value, on, _ := strings.Cut(value, "@")
			before, after, _ := strings.Cut(value, ":")
			switch key {
			case "nodes":
				s.Placement.Nodes = split(value)
			case "labels":
				s.Placement.Labels = split(value)
			case "global":
				s.Placement.Global = true
			case "replicas":
				s.Placement.Replicas = new(number(value))
			case "rolling":
				s.Rollout = &tugv1.Rollout{Rolling: true}
			case "port":
				s.Ports = append(s.Ports, parsePort(value))
			case "route":
				s.Routes = append(s.Routes, &tugv1.Route{Hosts: []string{before}, Port: number(after), Nodes: split(on)})
			case "volume", "external":
				v := &tugv1.Volume{Key: before, Name: "tug_" + name + "_" + before, Nodes: split(on)}
				if key == "external" {
					v.Name, v.External = before, true
				}
				volumes[v.Name] = cmp.Or(volumes[v.Name], v)
				spec.Mounts = append(spec.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: v.Name, ReadOnly: after == "ro"})
			case "path":
				spec.Mounts = append(spec.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: before, ReadOnly: after == "ro"})
			case "network":
				join(before, split(after))
			case "host":
				spec.ExtraHosts = append(spec.ExtraHosts, &tugv1.HostEntry{Name: before, Address: after})
			case "needs":
				s.DependsOn = append(s.DependsOn, &tugv1.Dependency{Service: value})
			case "after":
				s.DependsOn = append(s.DependsOn, &tugv1.Dependency{Service: value, Condition: tugv1.Condition_CONDITION_COMPLETED})
			default:
				panic("unknown service key " + key)
			}
		}
		if len(spec.Networks) == 0 {
			join("default", nil)
		}
	}
	p.Services, p.Volumes, p.Networks = values(services), values(volumes), values(networks)
	return p
}

func values[V any](m map[string]V) []V {
	var ordered []V
	for _, key := range keys(m) {
		ordered = append(ordered, m[key])
	}
	return ordered
}

func number(text string) uint32 {
	n, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 32)
	if err != nil {
		panic(err)
	}
	return uint32(n)
}

var portSyntax = regexp.MustCompile(`^(?:(?:(?:\[(.*)\]|([\d.]+)):)?(\d*)-?(\d*):)?(\d+)-?(\d*)/?(\w*)$`)

// parsePort reads Compose's short syntax.
func parsePort(text string) *tugv1.Port {
	m := portSyntax.FindStringSubmatch(text)
	return &tugv1.Port{
		HostIp: m[1] + m[2], Published: number(m[3]), PublishedEnd: number(m[4]),
		Target: number(m[5]), TargetEnd: number(m[6]), Protocol: cmp.Or(m[7], "tcp"),
	}
}

func formatPort(p *tugv1.Port) string {
	ports := func(first, last uint32) string {
		switch {
		case first == 0:
			return ""
		case last == 0:
			return fmt.Sprint(first)
		}
		return fmt.Sprintf("%d-%d", first, last)
	}
	ip := p.GetHostIp()
	if strings.Contains(ip, ":") {
		ip = "[" + ip + "]"
	}
	text := fmt.Sprintf("%s:%s:%s/%s", ip, ports(p.GetPublished(), p.GetPublishedEnd()), ports(p.GetTarget(), p.GetTargetEnd()), p.GetProtocol())
	return strings.TrimSuffix(text, "/tcp")
}
