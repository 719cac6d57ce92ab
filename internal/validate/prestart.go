package validate

import (
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// checkPreStart checks what holds for a pre_start hook besides all that holds for any job.
func checkPreStart(s scope, hook *tugv1.Service, all index) {
	for _, d := range hook.GetDependsOn() {
		if other := all.services[d.GetService()]; model.IsHook(other) && model.SlotOwner(other) != model.SlotOwner(hook) {
			s.at("depends_on").failf("%s is a hook; depend on its service, %s", d.GetService(), model.SlotOwner(other))
		}
	}
	if !model.IsHook(hook) {
		return
	}
	service, spec := all.services[hook.GetPreStart().GetService()], hook.GetContainer()
	if service == nil || model.IsHook(service) || service.GetTriggers() != nil {
		s.failf("it is a hook of %q, which is not one of the project's services", hook.GetPreStart().GetService())
		return
	}
	settings := &tugv1.Service{
		Ports: hook.GetPorts(), Placement: hook.GetPlacement(), Health: hook.GetHealth(), Rollout: hook.GetRollout(), Triggers: hook.GetTriggers(),
	}
	if !model.IsJob(hook) || proto.Size(settings) > 0 || spec.GetContainerName() != "" {
		s.failf("a hook is a job with no ports, placement, health, rollout, triggers or container_name")
	}
	for _, name := range model.SharesWith(spec) {
		if !slices.Contains(model.SharesWith(service.GetContainer()), name) {
			s.failf("it takes the namespaces or mounts of %s, which a hook may only if its service does; remove that", name)
		}
	}
	for _, m := range spec.GetMounts() {
		same := func(own *tugv1.Mount) bool {
			return own.GetType() == m.GetType() && own.GetTarget() == m.GetTarget() && own.GetSource() == m.GetSource()
		}
		if m.GetType() == tugv1.MountType_MOUNT_TYPE_ANONYMOUS && !slices.ContainsFunc(service.GetContainer().GetMounts(), same) {
			s.at("volumes").failf("only the hook would have the anonymous volume at %q; mount it in %s, or use a tmpfs",
				m.GetTarget(), service.GetName())
		}
	}
	fixed := func(a *tugv1.Attachment) bool { return a.GetIpv4Address()+a.GetIpv6Address()+a.GetMacAddress() != "" }
	if model.IsReplicaHook(hook) && slices.ContainsFunc(spec.GetNetworks(), fixed) {
		s.at("networks").failf("a hook with per_replica runs more than once, so it can have no fixed address; remove it")
	}
}
