package nodeplan

import (
	"crypto/sha256"
	"encoding/hex"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/endpoints"
)

// addRoutes gives each ingress node its routes, with their password files and custom certificates.
func addRoutes(in Input, plans planSet, routing *endpoints.Routing, dialer *endpoints.Dialer) {
	hostless, ids := map[*tugv1.Route]*tugv1.Route{}, map[*tugv1.Secret]string{}
	for _, ingress := range in.Nodes.Named(in.Nodes.IngressNames()) {
		for _, r := range routing.On(ingress.GetName()) {
			// A route may have very many hosts, so they are copied only once.
			if hostless[r.Route] == nil {
				bare := proto.CloneOf(r.Route)
				bare.Hosts, bare.RedirectFrom, hostless[r.Route] = nil, nil, bare
			}
			route := proto.CloneOf(hostless[r.Route])
			route.Hosts = []string{r.Host}
			planned := &tugv1.RoutePlan{
				Route: route, Service: r.Service, Upstreams: dialer.Upstreams(ingress, r.Backends),
				RedirectTo: r.RedirectTo, Closed: !model.ServedOn(route, ingress.GetName()),
			}
			plan := plans.of(ingress.GetName())
			plan.Routes = append(plan.Routes, planned)
			if secret := model.Secret(in.Releases[r.AuthRelease], route.GetBasicAuth().GetSecret()); secret != nil && !planned.Closed {
				planned.HtpasswdId = addHtpasswd(plan, secret, ids)
			}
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

// addHtpasswd puts a password file in a plan, and returns its key there. ids remembers the keys.
func addHtpasswd(plan *tugv1.NodePlan, secret *tugv1.Secret, ids map[*tugv1.Secret]string) string {
	if ids[secret] == "" {
		sum := sha256.Sum256(secret.GetValue())
		ids[secret] = hex.EncodeToString(sum[:])
	}
	if plan.Htpasswds == nil {
		plan.Htpasswds = map[string][]byte{}
	}
	plan.Htpasswds[ids[secret]] = secret.GetValue()
	return ids[secret]
}
