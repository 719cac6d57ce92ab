package controller

import (
	"fmt"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
)

func TestAnOldIngressGetsNoRouteAroundAGuard(t *testing.T) {
	t.Parallel()
	cfg, _ := externalEtcd(t)
	c := start(t, cfg)
	for name, level := range map[string]uint32{"new": compat.Level, "old": 1} {
		_, err := connect(t, c.join(t, name), &tugv1.Node{Ingress: true, Level: compat.Level, IngressLevel: level})
		must(t, err)
	}
	for guardedHost, refused := range map[string]bool{"*.example.com": true, "a.example.com": true, "example.org": false} {
		request := plainProject("shop", func(s *tugv1.Service) {
			s.Placement = &tugv1.Placement{Replicas: new(uint32(0))}
			s.Routes = []*tugv1.Route{
				{Hosts: []string{"*.example.com"}, Path: "/", Port: 80, Tls: tugv1.TlsMode_TLS_MODE_OFF},
				{
					Hosts: []string{guardedHost}, Path: "/admin", Port: 80, Tls: tugv1.TlsMode_TLS_MODE_OFF,
					Nodes: []string{"new"}, Allow: []string{"10.0.0.0/8"},
				},
			}
		})
		request.DryRun, request.SkipNodes = true, true
		_, err := c.operator.Deploy(t.Context(), request)
		if (err != nil) != refused || refused && !strings.Contains(fmt.Sprint(err), "the ingress of old is older") {
			t.Errorf("with a guard on %s, a deploy gives %v", guardedHost, err)
		}
	}
}
