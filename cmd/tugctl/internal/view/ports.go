package view

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/model"
)

// The host ports from which placement gives the ingress a way to a container.
const (
	firstSparePort = 20000
	lastSparePort  = 29999
)

// printPorts says where each published port answers, and how to open one for which the file, which may be nil,
// names no IP.
func printPorts(out, log *terminal.Printer, project *tugv1.ProjectStatus, file *tugv1.Project) {
	var (
		rows   [][]string
		closed []*tugv1.Port
	)
	routed := routedServices(project)
	for _, r := range project.GetReplicas() {
		if client.IsLeaving(r) {
			continue
		}
		for _, port := range shownPorts(r, routed) {
			rows = append(rows, []string{r.GetService(), formatPort(port), "on " + r.GetNode() + dialHint(r, port)})
			if isPrivate(port) && namesNoIP(model.Service(file, r.GetService()), port) {
				closed = append(closed, port)
			}
		}
	}
	out.Table("  ", rows)
	if len(closed) > 0 {
		log.Linef("To open a port to the world, write it in the file as %q. Docker then bypasses the host's firewall.",
			publicEntry(closed[0]))
	}
}

// dialHint says where to dial a port that is bound to every interface.
func dialHint(r *tugv1.ReplicaStatus, p *tugv1.Port) string {
	bound, _ := netip.ParseAddr(p.GetHostIp())
	node, err := netip.ParseAddr(r.GetNodeAddress())
	if err != nil || !bound.IsUnspecified() || bound.Is4() != node.Is4() {
		return ""
	}
	return ", at " + net.JoinHostPort(node.String(), span(p.GetPublished(), p.GetPublishedEnd()))
}

// shownPorts leaves out a routed service's spare ports, which only the ingress dials.
func shownPorts(r *tugv1.ReplicaStatus, routed map[string]bool) []*tugv1.Port {
	return mergePorts(slices.DeleteFunc(slices.Clone(r.GetStatus().GetPorts()), func(p *tugv1.Port) bool {
		spare := firstSparePort <= p.GetPublished() && p.GetPublished() <= lastSparePort
		return spare && routed[r.GetService()] && p.GetProtocol() == "tcp"
	}))
}

// mergePorts joins the ranges that Docker reports port by port.
func mergePorts(ports []*tugv1.Port) []*tugv1.Port {
	var merged []*tugv1.Port
	for _, p := range slices.SortedFunc(slices.Values(ports), comparePorts) {
		if len(merged) > 0 {
			last := merged[len(merged)-1]
			if last.GetHostIp() == p.GetHostIp() && last.GetProtocol() == p.GetProtocol() &&
				lastPublished(last)+1 == p.GetPublished() && lastTarget(last)+1 == p.GetTarget() {
				last.PublishedEnd, last.TargetEnd = lastPublished(p), lastTarget(p)
				continue
			}
		}
		merged = append(merged, proto.CloneOf(p))
	}
	return merged
}

func comparePorts(a, b *tugv1.Port) int {
	return cmp.Or(cmp.Compare(a.GetHostIp(), b.GetHostIp()), cmp.Compare(a.GetProtocol(), b.GetProtocol()),
		cmp.Compare(a.GetPublished(), b.GetPublished()))
}

func lastPublished(p *tugv1.Port) uint32 { return max(p.GetPublished(), p.GetPublishedEnd()) }

func lastTarget(p *tugv1.Port) uint32 { return max(p.GetTarget(), p.GetTargetEnd()) }

func span(first, last uint32) string {
	if last > first {
		return fmt.Sprintf("%d-%d", first, last)
	}
	return fmt.Sprint(first)
}

// formatPort writes a port as `docker ps` does.
func formatPort(p *tugv1.Port) string {
	host := net.JoinHostPort(p.GetHostIp(), span(p.GetPublished(), p.GetPublishedEnd()))
	return fmt.Sprintf("%s->%s/%s", host, span(p.GetTarget(), p.GetTargetEnd()), p.GetProtocol())
}

func formatPorts(ports []*tugv1.Port) string {
	texts := make([]string, len(ports))
	for i, port := range ports {
		texts[i] = formatPort(port)
	}
	return strings.Join(texts, ", ")
}

// namesNoIP reports whether a bound port comes from one of a service's `ports` entries that names no IP.
func namesNoIP(s *tugv1.Service, bound *tugv1.Port) bool {
	return slices.ContainsFunc(s.GetPorts(), func(entry *tugv1.Port) bool {
		return entry.GetHostIp() == "" && entry.GetProtocol() == bound.GetProtocol() &&
			entry.GetTarget() <= bound.GetTarget() && bound.GetTarget() <= lastTarget(entry)
	})
}

// isPrivate reports whether the internet cannot reach the port's address.
func isPrivate(p *tugv1.Port) bool {
	ip, err := netip.ParseAddr(p.GetHostIp())
	return err == nil && (ip.IsLoopback() || ip.IsLinkLocalUnicast() || model.IsPrivate(ip))
}

// publicEntry returns the `ports` entry that binds p to every interface.
func publicEntry(p *tugv1.Port) string {
	entry := "0.0.0.0:" + span(p.GetPublished(), p.GetPublishedEnd()) + ":" + span(p.GetTarget(), p.GetTargetEnd())
	if p.GetProtocol() != "tcp" {
		entry += "/" + p.GetProtocol()
	}
	return entry
}

// Ports lists a container's published ports as `docker ps` does.
func Ports(r *tugv1.ReplicaStatus) string { return formatPorts(mergePorts(r.GetStatus().GetPorts())) }
