package loss

import (
	"fmt"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestARollbackDoesNotReturnToADeletedVolume(t *testing.T) {
	mounting := func(volumes ...string) *tugv1.Project {
		c := &tugv1.ContainerSpec{}
		for _, name := range volumes {
			c.Mounts = append(c.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: name, Target: "/data"})
		}
		return &tugv1.Project{Services: []*tugv1.Service{{Name: "db", Container: c}}}
	}
	c := Change{Was: mounting("new"), Pins: []*tugv1.Pin{{Volume: "new", Used: true}, {Volume: "kept", Used: true}}}
	for _, c.Now = range []*tugv1.Project{mounting("new"), mounting("kept"), mounting(), {}} {
		if err := c.CheckRollback(); err != nil {
			t.Errorf("a rollback to %v gives %v", c.Now, err)
		}
	}
	c.Now = mounting("deleted")
	if err := c.CheckRollback(); !strings.Contains(fmt.Sprint(err), "volume deleted no longer has any") {
		t.Errorf("a rollback to a deleted volume gives %v", err)
	}
}
