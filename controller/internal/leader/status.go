package leader

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/status"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// statusReader describes projects. It changes nothing.
type statusReader struct {
	drafts   *drafter
	nodes    *nodes.Registry
	holds    *restore.Holds
	certs    *certs.Provisioner
	catalog  *backupCatalog
	previews *previews
}

func (r *statusReader) project(p *project) *tugv1.ProjectStatus {
	described := status.Project(r.drafts.of(p))
	described.Routes, described.Certificates = r.routes(p), r.certificates(p)
	described.Warnings = append(described.Warnings, status.ClearLinks(p.plans, r.nodes.Node)...)
	described.BackupNotes = backups.Notes(&p.Project, r.catalog.input(p.State.Name), r.drafts.now())
	r.previews.describe(p, described)
	if r.holds.Paused(&p.Project) {
		described.WaitingFor = []string{"it is left as its nodes run it, because the cluster was restored and " +
			r.holds.Difference(p.expected()) + "; deploy it, or run `tugctl controller confirm`"}
		return described
	}
	for _, name := range slices.Sorted(maps.Keys(p.plans)) {
		if err := nodes.CheckPlan(r.nodes.Node(name), p.plans[name]); err != nil {
			described.WaitingFor = append(described.WaitingFor, err.Error())
		}
	}
	if r.nodes.Outage() && r.nodes.Len() > 1 && slices.ContainsFunc(described.Replicas, (*tugv1.ReplicaStatus).GetNodeOffline) {
		described.WaitingFor = append(described.WaitingFor,
			"most nodes fell silent at once, so none is taken for lost; `tugctl node drain` moves a node's replicas anyway")
	}
	return described
}

// volumes describes the data of some projects, in order of project, name and node.
func (r *statusReader) volumes(projects []*project) (volumes []*tugv1.VolumeStatus) {
	for _, p := range projects {
		volumes = append(volumes, status.Volumes(r.drafts.of(p))...)
	}
	slices.SortFunc(volumes, func(a, b *tugv1.VolumeStatus) int {
		return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pin.Node, b.Pin.Node))
	})
	return volumes
}

func (r *statusReader) routes(p *project) []*tugv1.RouteStatus {
	byURL, pools := map[string]*tugv1.RouteStatus{}, poolsOf(p.Current())
	for _, name := range slices.Sorted(maps.Keys(p.plans)) {
		for _, route := range p.plans[name].Routes {
			if route.Closed {
				continue
			}
			url := urlOf(route.Route, r.nodes.Node(name))
			order := route.Route.Hosts[0] + " " + route.Route.Path + " " + url
			if byURL[order] == nil {
				byURL[order] = &tugv1.RouteStatus{
					Url: url, Service: route.Service, Maintenance: route.Route.Maintenance,
					Pool:      pools[route.Route.Hosts[0]+route.Route.Path],
					BasicAuth: route.Route.BasicAuth != nil, Allow: route.Route.Allow,
				}
				if route.RedirectTo != "" {
					byURL[order].RedirectTo = urlOf(&tugv1.Route{Hosts: []string{route.RedirectTo}, Tls: route.Route.Tls}, r.nodes.Node(name))
				}
			}
			row := byURL[order]
			row.Nodes = append(row.Nodes, name)
			row.Upstreams = max(row.Upstreams, uint32(len(route.Upstreams)))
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

// certificates counts a certificate as still on order while a live ingress
// node has yet to take it, so that a client that waits for it can use it at once.
func (r *statusReader) certificates(p *project) []*tugv1.CertificateStatus {
	byHost := map[string]*tugv1.CertificateStatus{}
	for _, plan := range p.plans {
		for _, host := range autoHostsOf(plan) {
			byHost[host] = r.certs.Lookup(host).Status
		}
		for _, certificate := range plan.Certificates {
			if byHost[certificate.Host] == nil {
				byHost[certificate.Host] = certs.Describe(certificate.Host, certificate.Chain, time.Now())
			}
		}
	}
	for name, plan := range p.plans {
		for _, host := range autoHostsOf(plan) {
			if byHost[host].GetExpiresAt() != nil && r.nodes.Session(name) != nil &&
				p.Reports[name].GetIngressProblem() == "" && !p.loadedCerts[name][host] {
				byHost[host] = &tugv1.CertificateStatus{Host: host, Ordering: true, DnsChallenge: byHost[host].DnsChallenge}
			}
		}
	}
	return model.InKeyOrder(byHost)
}
