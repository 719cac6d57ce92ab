package model

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// IsJob reports whether a service runs to completion, instead of staying up.
func IsJob(s *tugv1.Service) bool { return s.GetKind() == tugv1.ServiceKind_SERVICE_KIND_JOB }

// IsTriggered reports whether a service is a job that runs on a schedule or on request, and never in a deploy.
func IsTriggered(s *tugv1.Service) bool { return s.GetTriggers() != nil }

// IsServer reports whether a service's ports, routes or health check show that it is meant to stay up.
func IsServer(s *tugv1.Service) bool {
	spec := s.GetContainer()
	return len(s.GetPorts())+len(s.GetRoutes())+len(spec.GetExpose()) > 0 || s.GetHealth() != nil || spec.GetHealthcheck() != nil
}

// JobPolicy returns what a restart policy means for a job, which is never restarted after success.
func JobPolicy(policy tugv1.RestartPolicy) tugv1.RestartPolicy {
	if policy == tugv1.RestartPolicy_RESTART_POLICY_ALWAYS || policy == tugv1.RestartPolicy_RESTART_POLICY_UNLESS_STOPPED {
		return tugv1.RestartPolicy_RESTART_POLICY_ON_FAILURE
	}
	return policy
}

// SetKinds makes a job, in place, of each service that another waits for to complete. Older clients and stored
// definitions say so only in depends_on, so it is called wherever a project is loaded or received.
func SetKinds(p *tugv1.Project) {
	awaited := awaitedServices(p)
	for _, s := range p.GetServices() {
		if s != nil && awaited[s.GetName()] {
			s.Kind = tugv1.ServiceKind_SERVICE_KIND_JOB
		}
	}
}

// HasStandaloneJob reports whether the project has a job that SetKinds could not restore, since no service waits for it.
func HasStandaloneJob(p *tugv1.Project) bool {
	awaited := awaitedServices(p)
	return slices.ContainsFunc(p.GetServices(), func(s *tugv1.Service) bool { return IsJob(s) && !awaited[s.GetName()] })
}

func awaitedServices(p *tugv1.Project) map[string]bool {
	awaited := map[string]bool{}
	for _, s := range p.GetServices() {
		for _, d := range s.GetDependsOn() {
			if d.GetCondition() == tugv1.Condition_CONDITION_COMPLETED {
				awaited[d.GetService()] = true
			}
		}
	}
	return awaited
}
