package adopt

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func parse[M proto.Message](t *testing.T, m M, text string) M {
	t.Helper()
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestMountsPointToComposesData(t *testing.T) {
	found := parse(t, &tugv1.ComposeProject{}, `name: "shop"
		volumes { key: "db" value: "shop_db" } volumes { key: "named" value: "legacy" }
		containers { service: "db" number: 1 working_dir: "/srv/shop"
			mounts { type: MOUNT_TYPE_ANONYMOUS source: "3f9a" target: "/cache" }
			mounts { type: MOUNT_TYPE_BIND source: "/srv/shop/uploads" target: "/uploads" }
			mounts { type: MOUNT_TYPE_BIND source: "/srv/shop/conf" target: "/conf" read_only: true } }
		containers { service: "dropped" number: 1 mounts { type: MOUNT_TYPE_ANONYMOUS source: "77aa" target: "/x" } }`)
	project := parse(t, &tugv1.Project{}, `name: "shop"
		volumes { name: "legacy" key: "named" } volumes { name: "tug_shop_a" key: "a" } volumes { name: "tug_shop_db" key: "db" }
		services { name: "db" container {
			mounts { type: MOUNT_TYPE_VOLUME source: "tug_shop_db" } mounts { type: MOUNT_TYPE_VOLUME source: "tug_shop_a" }
			mounts { type: MOUNT_TYPE_DATA source: "uploads" } mounts { type: MOUNT_TYPE_DATA source: "uploads/new" }
			mounts { type: MOUNT_TYPE_DATA source: "uploads2" } mounts { type: MOUNT_TYPE_DATA source: "conf" } } }`)

	got := Apply(project, Of("app1", found))
	if diff := cmp.Diff(parse(t, &tugv1.Project{}, `name: "shop"
		volumes { name: "legacy" key: "named" } volumes { name: "shop_db" key: "db" } volumes { name: "tug_shop_a" key: "a" }
		services { name: "db" container {
			mounts { type: MOUNT_TYPE_VOLUME source: "shop_db" } mounts { type: MOUNT_TYPE_VOLUME source: "tug_shop_a" }
			mounts { type: MOUNT_TYPE_BIND source: "/srv/shop/uploads" }
			mounts { type: MOUNT_TYPE_BIND source: "/srv/shop/uploads/new" create_host_path: true }
			mounts { type: MOUNT_TYPE_DATA source: "uploads2" } mounts { type: MOUNT_TYPE_DATA source: "conf" } } }`), got, protocmp.Transform()); diff != "" {
		t.Errorf("the project (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff(parse(t, &tugv1.Layout{}, `
		pins { volume: "legacy" node: "app1" used: true } pins { volume: "shop_db" node: "app1" used: true }
		pins { volume: "3f9a" service: "db" slot: 1 target: "/cache" node: "app1" used: true }
		pins { service: "db" slot: 1 node: "app1" used: true }`).Pins, Pins(got, "app1", found), protocmp.Transform()); diff != "" {
		t.Errorf("the pins (-want +got):\n%s", diff)
	}
}

func TestAFolderOfAServiceWithoutAContainerIsNotGuessedAt(t *testing.T) {
	found := parse(t, &tugv1.ComposeProject{}, `containers { service: "web" }`)
	project := parse(t, &tugv1.Project{}, `paths { name: "pg" } services { name: "db" container { mounts { type: MOUNT_TYPE_DATA source: "pg" } } }`)
	if service, path := Unlocated(project, found); service != "db" || path != "pg" {
		t.Errorf("got %q and %q", service, path)
	}
	project.Paths[0].Declared = true
	if _, path := Unlocated(project, found); path != "" {
		t.Errorf("the declared path %q is refused", path)
	}
}
