package controller

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/compat"
)

// Only the node can tell whether someone has filled the folder by hand.
func TestDataIsNotShippedOverOnAnAgentThatCannotCheckIt(t *testing.T) {
	t.Parallel()
	cfg, etcd := externalEtcd(t)
	c := start(t, cfg)
	node := c.join(t, "app1")
	connectAt := func(level uint32) {
		node.Addresses = c.admin.Addresses
		_, err := connect(t, node, &tugv1.Node{Architecture: "amd64", Level: level, Version: "v0"})
		must(t, err)
	}
	connectAt(1)
	shop := newShipment("shop")
	asData := proto.CloneOf(shop.project)
	mount, path := asData.Services[0].Container.Mounts[0], asData.Paths[0]
	mount.Type, mount.Tree, path.Kind = tugv1.MountType_MOUNT_TYPE_DATA, "", tugv1.PathKind_PATH_KIND_DATA
	_, err := c.operator.Deploy(t.Context(), &tugv1.DeployRequest{Project: asData})
	must(t, err)
	c.stop()

	// The path's kind is recorded once a container has started with it.
	const key = "/tug/v1/projects/shop/state"
	stored, err := etcd.Get(t.Context(), key)
	must(t, err)
	state := &tugv1.ProjectState{}
	must(t, protojson.Unmarshal(stored.Kvs[0].Value, state))
	state.Paths = map[string]tugv1.PathKind{path.Name: path.Kind}
	_, err = etcd.Put(t.Context(), key, protojson.Format(state))
	must(t, err)

	c = start(t, cfg)
	must(t, blob.Upload(t.Context(), c.operator, shop.blobs, nil))
	request := &tugv1.DeployRequest{Project: shop.project}
	connectAt(1)
	if _, err := c.operator.Deploy(t.Context(), request); !strings.Contains(fmt.Sprint(err), "the agent of app1 is tugd v0, which cannot check") {
		t.Fatalf("a deploy to an old agent gives %v", err)
	}
	connectAt(compat.Level)
	_, err = c.operator.Deploy(t.Context(), request)
	must(t, err)
}
