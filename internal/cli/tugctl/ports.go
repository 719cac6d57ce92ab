package tugctl

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// sharedSpace is not routed on the internet. VPNs such as Tailscale use it.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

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
func lastTarget(p *tugv1.Port) uint32    { return max(p.GetTarget(), p.GetTargetEnd()) }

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

// isPrivate reports whether the internet cannot reach the port's address.
func isPrivate(p *tugv1.Port) bool {
	ip, err := netip.ParseAddr(p.GetHostIp())
	return err == nil && (ip.IsLoopback() || ip.IsPrivate() || ip.IsLinkLocalUnicast() || sharedSpace.Contains(ip))
}

// publicEntry returns the `ports` entry that binds p to every interface.
func publicEntry(p *tugv1.Port) string {
	entry := "0.0.0.0:" + span(p.GetPublished(), p.GetPublishedEnd()) + ":" + span(p.GetTarget(), p.GetTargetEnd())
	if p.GetProtocol() != "tcp" {
		entry += "/" + p.GetProtocol()
	}
	return entry
}
