package engine

import (
	"slices"
	"testing"

	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestOwnMountsAreLabelledUnderSELinux(t *testing.T) {
	dir := t.TempDir()
	recipe := Recipe{
		HostsFile: dir, Paths: map[string]string{"/conf": dir, "/data": dir, "/key": dir, "/own": dir},
		Plan: &tugv1.ContainerPlan{Spec: &tugv1.ContainerSpec{Mounts: []*tugv1.Mount{
			{Type: tugv1.MountType_MOUNT_TYPE_SHIPPED, Target: "/conf", ReadOnly: true},
			{Type: tugv1.MountType_MOUNT_TYPE_DATA, Target: "/data"},
			{Type: tugv1.MountType_MOUNT_TYPE_SECRET, Target: "/key"},
			{Type: tugv1.MountType_MOUNT_TYPE_DATA, Target: "/own", Selinux: "Z"},
			{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: "/etc", Target: "/node"},
		}}},
	}
	c, err := client.NewClientWithOpts()
	if err != nil {
		t.Fatal(err)
	}
	for option, want := range map[string][]string{
		"name=selinux":  {dir + ":/conf:ro,z", dir + ":/data:rw,z", dir + ":/key:ro,z", dir + ":/own:rw,Z", dir + ":/etc/hosts:rw,z"},
		"name=apparmor": {dir + ":/own:rw,Z"},
	} {
		d := &Daemon{client: c, security: securityOf(system.Info{SecurityOptions: []string{option}})}
		if short, long, err := d.mounts(recipe); err != nil || !slices.Equal(short, want) || len(short)+len(long) != 6 {
			t.Errorf("with %s: %v, %v, %v", option, short, long, err)
		}
	}
}

func TestARemappedRootIsFound(t *testing.T) {
	info := system.Info{DockerRootDir: "/var/lib/docker/231072.296608"}
	if got := securityOf(info).root; got != (User{}) {
		t.Errorf("without userns-remap, root is %v", got)
	}
	info.SecurityOptions = []string{"name=seccomp,profile=builtin", "name=userns"}
	if got := securityOf(info).root; got != (User{UID: 231072, GID: 296608}) {
		t.Errorf("root is %v", got)
	}
}
