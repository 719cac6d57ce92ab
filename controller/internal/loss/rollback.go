package loss

import (
	"errors"
	"fmt"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// CheckRollback refuses a rollback that would put an empty volume where a service has data now, as it would once the
// earlier release's volume has been deleted. Unlike a deploy, a rollback may drop a mount.
func (c Change) CheckRollback() error {
	var problems []error
	for _, was := range c.Was.GetServices() {
		now := model.Service(c.Now, was.GetName())
		for _, s := range c.stores(was) {
			if m := mountAt(now, s.path); m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME && c.loses(now, s) {
				problems = append(problems, fmt.Errorf("%s: it would start without its data at %s, since that release's volume %s "+
					"no longer has any; roll back to a later release, or deploy the old file with --leave-data %[1]s",
					was.GetName(), s.path, m.GetSource()))
			}
		}
	}
	return errors.Join(problems...)
}

// OldData names each service that a rollback takes from the volume with its data to one that it had before.
func (c Change) OldData() (notices []string) {
	for _, was := range c.Was.GetServices() {
		now := model.Service(c.Now, was.GetName())
		for _, s := range c.stores(was) {
			m := mountAt(now, s.path)
			if m.GetType() != tugv1.MountType_MOUNT_TYPE_VOLUME || s.mount.GetType() != m.GetType() || s.mountedBy(now) {
				continue
			}
			notices = append(notices, fmt.Sprintf("%s goes back to the data in the volume %s; what it has written since stays in the volume %s",
				was.GetName(), m.GetSource(), s.mount.GetSource()))
		}
	}
	return notices
}
