package validate

import tugv1 "github.com/tugctl/tug/gen/tug/v1"

// refuseUnbuilt refuses what the model can say but a cluster cannot yet do.
func refuseUnbuilt(s scope, p *tugv1.Project) {
	refuse := func(s scope, key string, set bool) {
		if set {
			s.at("x-tug").at(key).failf("not supported yet; remove it")
		}
	}
	refuse(s, "rollback", p.GetAutoRollback())
	for _, service := range p.GetServices() {
		s := s.of(service.GetName())
		refuse(s, "health", service.GetHealth() != nil)
		refuse(s, "ingress", len(service.GetRoutes()) > 0)
		refuse(s, "rollout", service.GetRollout().GetRolling() || service.GetRollout().GetDrain() != nil)
	}
}
