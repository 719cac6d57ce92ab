package nodeplan

import (
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/endpoints"
)

// addRoutes gives each ingress node the routes that it serves, with their custom certificates.
func addRoutes(in Input, plans planSet, routes []*endpoints.Route, dialer *endpoints.Dialer) {
	for _, r := range routes {
		route := proto.CloneOf(r.Route)
		route.Hosts, route.RedirectFrom = []string{r.Host}, nil
		for _, ingress := range in.Nodes.Serving(route) {
			plan := plans.of(ingress.GetName())
			upstreams := dialer.Upstreams(ingress, r.Backends)
			plan.Routes = append(plan.Routes, &tugv1.RoutePlan{
				Route: route, Service: r.Service, Upstreams: upstreams, RedirectTo: r.RedirectTo,
				Htpasswd: model.Secret(in.Releases[r.Release], route.GetBasicAuth().GetSecret()).GetValue(),
			})
			covered := len(plan.Certificates) > 0 && plan.Certificates[len(plan.Certificates)-1].GetHost() == r.Host
			if p := in.Releases[r.Release]; route.GetTls() == tugv1.TlsMode_TLS_MODE_CUSTOM && !covered {
				plan.Certificates = append(plan.Certificates, &tugv1.Certificate{
					Host:  r.Host,
					Chain: model.Secret(p, route.GetCertSecret()).GetValue(),
					Key:   model.Secret(p, route.GetKeySecret()).GetValue(),
				})
			}
		}
	}
}
