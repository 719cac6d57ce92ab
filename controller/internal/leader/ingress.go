package leader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tugctl/tug/controller/internal/certs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// autoHostsOf returns the hosts of a plan whose certificates Tug gets, in order.
func autoHostsOf(plan *tugv1.NodePlan) (hosts []string) {
	for _, route := range plan.Routes {
		if route.Route.Tls == tugv1.TlsMode_TLS_MODE_AUTO {
			hosts = append(hosts, route.Route.Hosts[0])
		}
	}
	return slices.Compact(hosts)
}

func (p *project) autoHosts() (hosts []string) {
	for _, plan := range p.plans {
		hosts = append(hosts, autoHostsOf(plan)...)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func (l *Leader) addCertificates(plan *tugv1.NodePlan) {
	for _, host := range autoHostsOf(plan) {
		known := l.certs.Lookup(host)
		plan.Challenges = append(plan.Challenges, known.Challenges...)
		if known.Certificate != nil {
			plan.Certificates = append(plan.Certificates, known.Certificate)
		}
	}
}

// ownerOf returns the project that serves a host with an automatic certificate, or nil.
func (l *Leader) ownerOf(host string) *project {
	for _, p := range l.projects {
		if slices.Contains(p.State.Wanted.GetHosts(), host) || slices.Contains(p.State.Settled.GetHosts(), host) {
			return p
		}
	}
	return nil
}

// Changed sends a host's new certificate or challenges to its ingress nodes.
func (l *Leader) Changed(host string) {
	_ = l.locked(func() error {
		if p := l.ownerOf(host); p != nil {
			p.stale = true
			l.publish(p)
		}
		return nil
	})
}

// AwaitPlans waits until every working ingress node of a host has its latest plan in force.
func (l *Leader) AwaitPlans(ctx context.Context, host string) error {
	for {
		var changed <-chan struct{}
		err := l.locked(func() error {
			p, working := l.ownerOf(host), false
			if p == nil {
				return errors.New("no project has this host any more")
			}
			for name, plan := range p.plans {
				if l.nodes[name].record.Node.Online && p.Reports[name].GetIngressProblem() == "" && slices.Contains(autoHostsOf(plan), host) {
					if working = true; !p.acknowledged(name) {
						changed = p.changed
					}
				}
			}
			if !working {
				return errors.New("none of its ingress nodes is up")
			}
			return nil
		})
		if err != nil || changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *Leader) routeStatuses(p *project) []*tugv1.RouteStatus {
	byURL, pools := map[string]*tugv1.RouteStatus{}, poolsOf(p.current())
	for _, name := range slices.Sorted(maps.Keys(p.plans)) {
		for _, route := range p.plans[name].Routes {
			url := urlOf(route.Route, l.nodes[name].record.Node)
			order := route.Route.Hosts[0] + " " + route.Route.Path + " " + url
			if byURL[order] == nil {
				byURL[order] = &tugv1.RouteStatus{Url: url, Service: route.Service, Maintenance: route.Route.Maintenance, Pool: pools[route.Route.Hosts[0]+route.Route.Path]}
			}
			status := byURL[order]
			status.Nodes, status.Upstreams = append(status.Nodes, name), max(status.Upstreams, uint32(len(route.Upstreams)))
		}
	}
	return model.InKeyOrder(byURL)
}

// poolsOf returns the services of each pooled route, by host and path.
func poolsOf(p *tugv1.Project) map[string][]string {
	pools := map[string][]string{}
	for _, s := range p.GetServices() {
		for _, route := range s.Routes {
			for _, host := range route.Hosts {
				if route.Pooled {
					pools[host+route.Path] = append(pools[host+route.Path], s.Name)
				}
			}
		}
	}
	return pools
}

// urlOf prefers plain HTTP for a .localhost name, whose certificate no browser trusts unasked.
func urlOf(route *tugv1.Route, ingress *tugv1.Node) string {
	host, scheme, listen, usual := route.Hosts[0], "https", ingress.HttpsListen, uint16(443)
	if route.Tls == tugv1.TlsMode_TLS_MODE_OFF || strings.HasSuffix(host, ".localhost") {
		scheme, listen, usual = "http", ingress.HttpListen, 80
	}
	if at, err := netip.ParseAddrPort(listen); err == nil && at.Port() != usual {
		host = fmt.Sprintf("%s:%d", host, at.Port())
	}
	return scheme + "://" + host + strings.TrimSuffix(route.Path, "/")
}

// certificateStatuses counts a certificate as still on order while a live ingress
// node has yet to take it, so that a client that waits for it can use it at once.
func (l *Leader) certificateStatuses(p *project) []*tugv1.CertificateStatus {
	byHost := map[string]*tugv1.CertificateStatus{}
	for _, plan := range p.plans {
		for _, host := range autoHostsOf(plan) {
			byHost[host] = l.certs.Lookup(host).Status
		}
		for _, certificate := range plan.Certificates {
			if byHost[certificate.Host] == nil {
				byHost[certificate.Host] = certs.Describe(certificate.Host, certificate.Chain, time.Now())
			}
		}
	}
	for name, plan := range p.plans {
		for _, host := range autoHostsOf(plan) {
			if byHost[host].GetExpiresAt() != nil && l.sessionOf(name) != nil && p.Reports[name].GetIngressProblem() == "" && !p.presents[name][host] {
				byHost[host] = &tugv1.CertificateStatus{Host: host, Ordering: true}
			}
		}
	}
	return model.InKeyOrder(byHost)
}

// notePresented records the hosts for which a node's ingress has a certificate, once its latest plan is in force.
func (p *project) notePresented(node string) {
	if p.acknowledged(node) {
		p.presents[node] = map[string]bool{}
		for _, certificate := range p.plans[node].GetCertificates() {
			p.presents[node][certificate.Host] = true
		}
	}
}
