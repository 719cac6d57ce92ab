package api

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/internal/pki"
)

func TestEveryRPCHasARule(t *testing.T) {
	ca, err := pki.NewCA("test")
	if err != nil {
		t.Fatal(err)
	}
	server, err := NewServer(nil, &store.Term{Store: &store.Store{CA: ca, ClusterID: "test"}}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop()
	for service, info := range server.GetServiceInfo() {
		for _, method := range info.Methods {
			if name := "/" + service + "/" + method.Name; rules[name].who == 0 {
				t.Errorf("%s has no row in rules", name)
			}
		}
	}
}

func TestEveryRuleFitsItsRPC(t *testing.T) {
	for name, rule := range rules {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:], "/", ".")))
		if err != nil {
			t.Errorf("%s has a rule, and is no RPC", name)
			continue
		}
		request := found.(protoreflect.MethodDescriptor).Input()
		if (rule.scope == oneProject || rule.scope == insideProject) && projectPath(request) == nil {
			t.Errorf("%s is about one project, and %s names none", name, request.Name())
		}
	}
}
