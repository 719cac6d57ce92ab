package validate

import (
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

func checkService(s scope, service *tugv1.Service, all index) {
	checkContainer(s, service.GetContainer(), all)
	// What only a start would refuse harms no one while there are no replicas, and a scale checks again.
	if p := service.GetPlacement(); p == nil || p.Replicas == nil || p.GetReplicas() > 0 {
		checkExecSizes(s, service.GetContainer(), all)
		checkRuntimeNames(s, service.GetContainer())
	}
	checkDeliveries(s.at("image"), service.GetDeliveries())
	checkPorts(s.at("ports"), service.GetPorts())
	checkPlacement(s.at("x-tug"), service.GetPlacement())
	checkNeeds(s, service.GetPlacement())
	checkServiceBackup(s, service.GetBackup())

	ordered(s.at("depends_on"), service.GetDependsOn(), (*tugv1.Dependency).GetService)
	for _, d := range service.GetDependsOn() {
		if all.services[d.GetService()] == nil {
			s.at("depends_on").failf("there is no service %q; define it, or remove the dependency", d.GetService())
		}
	}
	checkSharing(s, service)
	checkSingle(s, service)
	checkPreStart(s, service, all)
	if model.IsJob(service) {
		checkJob(s, service)
	}
	if service.GetHealth() != nil {
		checkHealth(s.at("x-tug.health"), service.GetHealth(), service.GetContainer().GetHealthcheck())
	}
	for _, route := range service.GetRoutes() {
		checkRoute(s.at("x-tug.ingress"), route)
	}
	if len(service.GetRoutes()) > 0 && !onManagedNetwork(service.GetContainer(), all) {
		s.at("x-tug.ingress").failf("the ingress reaches a service only on one of the project's own bridge networks; " +
			"join one, without network_mode")
	}
	if service.GetRollout().GetRolling() {
		for _, o := range obstacles(service, all) {
			s.at("x-tug.rollout").failf(`%s; %s, or use "recreate"`, o.cause, o.fix)
		}
	} else if service.GetRollout().GetParallelism() != 0 {
		s.at("x-tug.rollout.parallelism").failf(`only a rolling service has it; set strategy to "rolling", or remove it`)
	}
}

func checkPlacement(s scope, p *tugv1.Placement) {
	s.at("placement.nodes").set(nodeName, p.GetNodes())
	s.at("placement.labels").set(nodeLabel, p.GetLabels())
	constraints := s.of(s.owner).at("deploy.placement.constraints")
	constraints.set(nodeName, p.GetExcludedNodes())
	constraints.set(nodeLabel, p.GetExcludedLabels())
	switch {
	case p == nil || p.Replicas == nil:
	case p.GetGlobal():
		s.at("replicas").failf("a global service has one replica on each node; remove replicas or global")
	case p.GetReplicas() > 0 && uint64(p.GetReplicas()) < uint64(len(p.GetNodes())):
		s.at("replicas").failf("%d is fewer than the %d named nodes; raise it, or name fewer nodes", p.GetReplicas(), len(p.GetNodes()))
	}
}

// fewestReplicas counts one for a service whose number depends on the cluster.
func fewestReplicas(p *tugv1.Placement) uint64 {
	if p != nil && p.Replicas != nil {
		return uint64(p.GetReplicas())
	}
	return uint64(max(len(p.GetNodes()), 1))
}

func checkJob(s scope, service *tugv1.Service) {
	const why = "it is a job, by deploy.mode or because another service waits for it to complete"
	switch service.GetContainer().GetRestart() {
	case tugv1.RestartPolicy_RESTART_POLICY_ALWAYS, tugv1.RestartPolicy_RESTART_POLICY_UNLESS_STOPPED:
		s.at("restart").failf(`%s, but the policy would restart it after success; use "no" or "on-failure"`, why)
	}
	if len(service.GetRoutes()) > 0 {
		s.at("x-tug.ingress").failf("%s, so it cannot serve requests; route to another service", why)
	}
}

// checkCycles names one cycle for each service that closes any.
func checkCycles(s scope, services []*tugv1.Service, all index) {
	var path []string
	onPath, done := map[string]bool{}, map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		if done[name] {
			return
		}
		path, onPath[name] = append(path, name), true
		reported := false
		for _, d := range all.services[name].GetDependsOn() {
			if next := d.GetService(); !onPath[next] {
				visit(next)
			} else if !reported {
				reported = true
				cycle := strings.Join(path[slices.Index(path, next):], " -> ")
				s.of(next).at("depends_on").failf("%s -> %s is a cycle; remove one of its dependencies", cycle, next)
			}
		}
		path, onPath[name], done[name] = path[:len(path)-1], false, true
	}
	for _, service := range services {
		visit(service.GetName())
	}
}
