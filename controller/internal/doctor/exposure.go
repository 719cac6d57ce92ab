package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tugctl/tug/controller/internal/alerts"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
)

const (
	day = 24 * time.Hour
	// A node's certificate is renewed with half a year left, so one with a month left is stuck.
	nodeNotice = 30 * day
)

func checkCertificates(e *Evidence, r *report) string {
	var expiries []time.Time
	for _, n := range e.examined() {
		expiry := n.machine.CertificateExpiresAt.AsTime()
		if expiries = append(expiries, expiry); expiry.Sub(e.Now) < nodeNotice {
			r.warn(fmt.Sprintf("the certificate of the node %s has not been renewed, and ends on %s",
				n.Name, expiry.Format(time.DateOnly)),
				"see its clock, and its agent's log, which says why")
		}
	}
	for _, p := range e.Projects {
		for _, c := range p.Certificates {
			name := fmt.Sprintf("%s (project %s)", c.Host, p.Name)
			cause, fix := certificateProblem(c)
			expiry := c.ExpiresAt.AsTime()
			switch {
			case c.ExpiresAt == nil && c.Ordering && c.Problem == "":
				r.warn(name+" is waiting for its first certificate", "look again in a minute")
			case c.ExpiresAt == nil || !expiry.After(e.Now):
				r.broken(name+" has no valid certificate: "+cmp.Or(cause, "none has been issued, or it has expired"), fix)
			case c.Problem != "":
				r.warn(fmt.Sprintf("the certificate of %s ends on %s, and was not renewed: %s",
					name, expiry.Format(time.DateOnly), cause), fix)
			case alerts.EndsSoon(c, e.Now):
				r.warn(fmt.Sprintf("the certificate of %s ends on %s", name, expiry.Format(time.DateOnly)), fix)
			default:
				expiries = append(expiries, expiry)
			}
		}
	}
	if len(expiries) == 0 {
		if len(r.findings) == 0 {
			r.skip("no node answers, and no host has a certificate")
		}
		return ""
	}
	return fmt.Sprintf("%s of nodes and hosts; the first ends on %s", english.Plural(len(expiries),
		"certificate"), slices.MinFunc(expiries, time.Time.Compare).Format(time.DateOnly))
}

// certificateProblem splits a host's problem, which is "HOST: CAUSE; FIX". Without one, the fix is the likeliest.
func certificateProblem(c *tugv1.CertificateStatus) (cause, fix string) {
	cause = strings.TrimPrefix(c.Problem, c.Host+": ")
	if i := strings.LastIndex(cause, "; "); i >= 0 {
		return cause[:i], cause[i+len("; "):]
	}
	return cause, "point the host's DNS at an ingress node with ports 80 and 443 open or, " +
		"if the certificate is your own, deploy a new one"
}

// checkBinds goes by what Docker has bound, not by what the files ask for.
func checkBinds(e *Evidence, r *report) string {
	for _, p := range e.Projects {
		ports, nodes := map[string][]string{}, map[string][]string{}
		for _, replica := range p.Replicas {
			for _, port := range replica.Status.GetPorts() {
				if ip, err := netip.ParseAddr(port.HostIp); err == nil &&
					(ip.IsLoopback() || ip.IsLinkLocalUnicast() || model.IsPrivate(ip)) {
					continue
				}
				ports[replica.Service] = append(ports[replica.Service],
					net.JoinHostPort(port.HostIp, fmt.Sprint(port.Published))+"/"+port.Protocol)
				nodes[replica.Service] = append(nodes[replica.Service], replica.Node)
			}
		}
		distinct := func(names []string) string { return list(slices.Compact(slices.Sorted(slices.Values(names)))) }
		for _, service := range slices.Sorted(maps.Keys(ports)) {
			r.warn(fmt.Sprintf("%s (project %s) is open on %s of %s, and Docker bypasses the host's firewall",
				service, p.Name, distinct(ports[service]), distinct(nodes[service])),
				"unless it is meant for the world, give its `ports` entry a private address or 127.0.0.1, "+
					"or serve it through x-tug.ingress")
		}
	}
	return "no container's port is published on a public address, or on every interface"
}
