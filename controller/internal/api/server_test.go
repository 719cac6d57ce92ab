package api

import (
	"testing"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/internal/pki"
)

func TestEveryRPCHasARule(t *testing.T) {
	ca, err := pki.NewCA("test")
	if err != nil {
		t.Fatal(err)
	}
	server, err := NewServer(&leader.Leader{}, &store.Term{Store: &store.Store{CA: ca, ClusterID: "test"}}, nil, nil, nil, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop()
	for service, info := range server.GetServiceInfo() {
		for _, method := range info.Methods {
			if name := "/" + service + "/" + method.Name; !authz.HasRule(name) {
				t.Errorf("%s has no row in the rules of the package authz", name)
			}
		}
	}
}
