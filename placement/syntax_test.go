package placement_test

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// parseNode reads "NAME [address=IP] [has=IP]... [label=L]... [route=PREFIX]... [mtu=N] [rootless] [balancer] [ingress] [offline|lost] [draining]
// [version=V] [key] [always] [refused]".
// Only a node with "balancer" has service addresses and a resolver.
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
			n.RoutedPrefixes = append(n.RoutedPrefixes, value)
		case "has":
			n.Addresses = append(n.Addresses, value)
		case "mtu":
			n.Mtu = number(value)
		case "arch":
			n.Architecture = value
		case "cpu", "mem", "gpu":
			parseCapacity(n, key, value)
		case "key":
			n.WireguardKey = fmt.Appendf(nil, "%-32s", n.Name)
		case "always":
			n.AlwaysEncrypted = true
		case "refused":
			n.WireguardRefusal = "has the address of another; fix that"
		case "version":
			n.Version = value
		case "rootless":
			n.OverlayProblem = "its agent is not root"
		case "balancer":
			n.Level = 2
		case "ingress":
			n.Ingress = true
		case "offline":
			n.Online = false
		case "lost":
			n.Online, n.Lost = false, true
		case "draining":
			n.Draining = true
		default:
			panic("unknown node key " + key)
		}
	}
	return n
}

// parseProject reads a line for each service: its name, then the keys below. A
// volume is "volume=KEY[@NODE,...]", or "external=NAME". A route is
// "route=HOST:PORT[@NODE,...]", which "guarded" and "from=HOST,..." may follow. A network is "network=KEY[:ALIAS,...][@IP]".
//
// Before them, "+overlay" leaves the published mode, and "+network" declares a
// network; see parseNetwork.
func parseProject(name string, lines ...string) *tugv1.Project {
	p := &tugv1.Project{Name: name, NetworkMode: tugv1.NetworkMode_NETWORK_MODE_PUBLISHED}
	services, volumes, networks := map[string]*tugv1.Service{}, map[string]*tugv1.Volume{}, map[string]*tugv1.Network{}
	split := func(list string) []string { return strings.FieldsFunc(list, func(r rune) bool { return r == ',' }) }
	for _, line := range lines {
		words := strings.Fields(line)
		switch words[0] {
		case "+overlay":
			p.NetworkMode = tugv1.NetworkMode_NETWORK_MODE_OVERLAY
			continue
		case "+network":
			networks[words[1]] = parseNetwork(name, words[1], words[2:])
			continue
		}
		spec := &tugv1.ContainerSpec{Image: words[0] + ":1"}
		s := &tugv1.Service{Name: words[0], Container: spec, Placement: &tugv1.Placement{}}
		services[s.Name] = s
		join := func(key string, aliases []string, address string) {
			networks[key] = cmp.Or(networks[key], parseNetwork(name, key, nil))
			spec.Networks = append(spec.Networks, &tugv1.Attachment{Network: networks[key].Name, Aliases: aliases, Ipv4Address: address})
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
			case "not":
				s.Placement.ExcludedNodes = split(value)
			case "without":
				s.Placement.ExcludedLabels = split(value)
			case "prefer":
				s.Placement.PreferredLabels = split(value)
			case "arch":
				s.Placement.Architectures = split(value)
			case "cpu", "mem", "gpus", "kind":
				parseReservation(s.Placement, key, value)
			case "most":
				s.Placement.MaxPerNode = number(value)
			case "name":
				spec.ContainerName = value
			case "placeholders":
				spec.Placeholders = true
			case "hostname":
				spec.Hostname = value
			case "network_mode":
				spec.NetworkMode = value
			case "pid":
				spec.Pid = value
			case "data":
				spec.Mounts = append(spec.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_DATA, Source: value})
			case "ship":
				spec.Mounts = append(spec.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_SHIPPED, Source: before, ReadOnly: after == "ro", Lasting: after != "ro"})
			case "anonymous":
				spec.Mounts = append(spec.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_ANONYMOUS, Target: value})
			case "own":
				spec.Mounts = append(spec.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_ANONYMOUS, Source: before, Target: after})
			case "stable":
				port := parsePort(value)
				port.HostIp, port.Lasting = "0.0.0.0", true
				s.Ports = append(s.Ports, port)
			case "pool":
				s.Routes = append(s.Routes, &tugv1.Route{Hosts: []string{before}, Port: number(after), Pooled: true})
			case "tmpfs":
				spec.Tmpfs = map[string]string{value: ""}
			case "per_node":
				s.Placement.PerNode = true
			case "global":
				s.Placement.Global = true
			case "replicas":
				s.Placement.Replicas = new(number(value))
			case "dnsrr":
				s.DnsRoundRobin = true
			case "rolling":
				s.Rollout = &tugv1.Rollout{Rolling: true}
			case "port":
				s.Ports = append(s.Ports, parsePort(value))
			case "route":
				s.Routes = append(s.Routes, &tugv1.Route{Hosts: []string{before}, Port: number(after), Nodes: split(on)})
			case "guarded":
				s.Routes[len(s.Routes)-1].Allow = []string{"10.0.0.0/8"}
			case "from":
				s.Routes[len(s.Routes)-1].RedirectFrom = split(value)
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
				join(before, split(after), on)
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
		if len(spec.Networks) == 0 && spec.NetworkMode == "" {
			join("default", nil, "")
		}
	}
	p.Services, p.Volumes, p.Networks = values(services), values(volumes), values(networks)
	slices.SortFunc(p.Networks, func(a, b *tugv1.Network) int { return strings.Compare(a.Name, b.Name) })
	model.SetKinds(p)
	return p
}

// parseNetwork reads "[name=N] [external] [internal] [isolated] [driver=D] [label=L] [binding=IP] [subnet=PREFIX [range=PREFIX] [gateway=IP] [aux=IP]...]".
func parseNetwork(project, key string, words []string) *tugv1.Network {
	n := &tugv1.Network{Key: key, Name: strings.TrimSuffix("tug_"+project+"_"+key, "_default")}
	pool := &tugv1.AddressPool{AuxAddresses: map[string]string{}}
	for _, word := range words {
		switch key, value, _ := strings.Cut(word, "="); key {
		case "name":
			n.Name = value
		case "external":
			n.External = true
		case "internal":
			n.Internal = true
		case "driver":
			n.Driver = value
		case "label":
			n.Labels = map[string]string{value: ""}
		case "isolated":
			n.DriverOpts = map[string]string{"com.docker.network.bridge.gateway_mode_ipv4": "isolated"}
		case "binding":
			n.DriverOpts = map[string]string{"com.docker.network.bridge.host_binding_ipv4": value}
		case "subnet":
			pool.Subnet, n.Pools = value, []*tugv1.AddressPool{pool}
		case "range":
			pool.IpRange = value
		case "gateway":
			pool.Gateway = value
		case "aux":
			pool.AuxAddresses[value] = value
		default:
			panic("unknown network key " + key)
		}
	}
	return n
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
