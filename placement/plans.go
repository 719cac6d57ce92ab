package placement

import (
	"cmp"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Plans projects a state onto nodes, by node name. A node has a plan if it has
// a container to run, routes to serve, a preparation or volumes to delete.
//
// releases holds every release that the state mentions, and reports each node's
// latest, by node name.
func Plans(c *Cluster, state *tugv1.ProjectState, releases map[uint64]*tugv1.Project, reports map[string]*tugv1.Report) map[string]*tugv1.NodePlan {
	pr := newProjection(state, releases)
	isReady := readiness(reports)
	names := newDirectory(c, pr, isReady)
	pr.addRoutes(c, isReady)
	for _, container := range state.GetContainers() {
		if container.GetPhase() != tugv1.Phase_PHASE_STOPPING {
			pr.addContainer(container, names)
		}
	}
	goal := cmp.Or(state.GetWanted(), state.GetSettled())
	for _, r := range goal.GetReplicas() {
		if r.GetConfigHash() == "" {
			pr.addFetch(r, releases[goal.GetReleases()[r.GetService()]])
		}
	}
	if state.GetRemoveVolumes() {
		for _, pin := range state.GetSettled().GetPins() {
			if pin.GetVolume() != "" && !pin.GetExternal() {
				plan := pr.planOf(pin.GetNode())
				plan.DeleteVolumes = append(plan.DeleteVolumes, pin.GetVolume())
			}
		}
	}

	for _, plan := range pr.plans {
		plan.Networks, plan.Volumes = uniqueNetworks(plan.Networks), uniqueVolumes(plan.Volumes)
		if prep := plan.GetPreparation(); prep != nil {
			prep.Networks, prep.Volumes = uniqueNetworks(prep.Networks), uniqueVolumes(prep.Volumes)
		}
	}
	return pr.plans
}

// onNode is a volume or a network on one node.
type onNode struct {
	name, node string
}

// projection is a state on its way to becoming plans.
type projection struct {
	state    *tugv1.ProjectState
	releases map[uint64]*tugv1.Project
	runOnce  map[uint64]map[string]bool // by release
	subnets  map[onNode]*tugv1.Subnet
	used     map[onNode]bool // volumes that have held data
	plans    map[string]*tugv1.NodePlan
}

func newProjection(state *tugv1.ProjectState, releases map[uint64]*tugv1.Project) *projection {
	pr := &projection{
		state: state, releases: releases,
		runOnce: map[uint64]map[string]bool{},
		subnets: map[onNode]*tugv1.Subnet{},
		used:    map[onNode]bool{},
		plans:   map[string]*tugv1.NodePlan{},
	}
	for _, layout := range []*tugv1.Layout{state.GetSettled(), state.GetWanted()} {
		for _, subnet := range layout.GetSubnets() {
			for node := range subnet.GetBlocks() {
				pr.subnets[onNode{subnet.GetNetwork(), node}] = subnet
			}
		}
		for _, pin := range layout.GetPins() {
			if pin.GetUsed() {
				pr.used[onNode{pin.GetVolume(), pin.GetNode()}] = true
			}
		}
	}
	return pr
}

func (pr *projection) planOf(node string) *tugv1.NodePlan {
	if pr.plans[node] == nil {
		pr.plans[node] = &tugv1.NodePlan{Project: pr.state.GetName()}
	}
	return pr.plans[node]
}

func (pr *projection) definition(container *tugv1.Container) *tugv1.Service {
	return model.Service(pr.releases[container.GetRelease()], container.GetReplica().GetService())
}

func (pr *projection) runsOnce(container *tugv1.Container) bool {
	release := container.GetRelease()
	if pr.runOnce[release] == nil {
		pr.runOnce[release] = model.RunOnce(pr.releases[release])
	}
	return pr.runOnce[release][container.GetReplica().GetService()]
}

func (pr *projection) addContainer(container *tugv1.Container, names *directory) {
	r, def := container.GetReplica(), pr.definition(container)
	cp := &tugv1.ContainerPlan{
		Key:         model.KeyOf(r).Proto(),
		Name:        model.ContainerName(pr.state.GetName(), def.GetContainer(), r),
		Revision:    container.GetRelease(),
		Attempt:     container.GetAttempt(),
		Spec:        def.GetContainer(),
		ImageId:     r.GetImageId(),
		PullPolicy:  def.GetPullPolicy(),
		DependsOn:   def.GetDependsOn(),
		Health:      def.GetHealth(),
		RunOnce:     pr.runsOnce(container),
		Done:        container.GetPhase() == tugv1.Phase_PHASE_DONE,
		Ports:       model.BoundPorts(container),
		Replaceable: !model.HasData(def),
	}
	if routes := def.GetRoutes(); len(routes) > 0 {
		cp.ReadyPort = routes[0].GetPort()
	}
	for _, attachment := range def.GetContainer().GetNetworks() {
		cp.Endpoints = append(cp.Endpoints, &tugv1.Endpoint{
			Network: attachment.GetNetwork(),
			Address: addressOn(container, attachment.GetNetwork()),
			Aliases: namesOn(pr.state.GetName(), def, attachment),
		})
	}
	cp.ExtraHosts = names.extraHosts(r, cp)

	plan := pr.planOf(r.GetNode())
	plan.Containers = append(plan.Containers, cp)
	networks, volumes := pr.needs(pr.releases[container.GetRelease()], def, r.GetNode())
	plan.Networks = append(plan.Networks, networks...)
	plan.Volumes = append(plan.Volumes, volumes...)
}

// addressOn returns the container's side of its slot's addresses on a network.
func addressOn(container *tugv1.Container, network string) string {
	for _, a := range container.GetReplica().GetAddresses() {
		if a.GetNetwork() != network {
			continue
		}
		if container.GetAlternate() {
			return a.GetAlternate()
		}
		return a.GetPrimary()
	}
	return ""
}

// addFetch relies on replicas coming in order of service.
func (pr *projection) addFetch(r *tugv1.Replica, p *tugv1.Project) {
	plan := pr.planOf(r.GetNode())
	if plan.Preparation == nil {
		plan.Preparation = &tugv1.Preparation{Attempt: pr.state.GetAttempt()}
	}
	prep := plan.Preparation
	if n := len(prep.Fetches); n > 0 && prep.Fetches[n-1].GetService() == r.GetService() {
		last := prep.Fetches[n-1]
		last.PreferId = cmp.Or(last.GetPreferId(), r.GetImageId())
		return
	}
	def := model.Service(p, r.GetService())
	prep.Fetches = append(prep.Fetches, &tugv1.Fetch{
		Service:    r.GetService(),
		Image:      def.GetContainer().GetImage(),
		PullPolicy: def.GetPullPolicy(),
		PreferId:   r.GetImageId(),
	})
	networks, volumes := pr.needs(p, def, r.GetNode())
	prep.Networks = append(prep.Networks, networks...)
	prep.Volumes = append(prep.Volumes, volumes...)
}

// needs returns the networks and volumes that a service uses on a node.
func (pr *projection) needs(p *tugv1.Project, def *tugv1.Service, node string) (networks []*tugv1.NetworkPlan, volumes []*tugv1.VolumePlan) {
	for _, attachment := range def.GetContainer().GetNetworks() {
		plan := &tugv1.NetworkPlan{Network: model.Network(p, attachment.GetNetwork())}
		if subnet := pr.subnets[onNode{attachment.GetNetwork(), node}]; subnet != nil {
			block := subnet.GetBlocks()[node]
			plan.Subnet, plan.Gateway, plan.IpRange = subnet.GetPrefix(), gatewayOf(block), block
		}
		networks = append(networks, plan)
	}
	for _, m := range def.GetContainer().GetMounts() {
		if m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME {
			volumes = append(volumes, &tugv1.VolumePlan{
				Volume:    model.Volume(p, m.GetSource()),
				MustExist: pr.used[onNode{m.GetSource(), node}],
			})
		}
	}
	return networks, volumes
}

func uniqueNetworks(plans []*tugv1.NetworkPlan) []*tugv1.NetworkPlan {
	return unique(plans, func(p *tugv1.NetworkPlan) string { return p.GetNetwork().GetName() })
}

func uniqueVolumes(plans []*tugv1.VolumePlan) []*tugv1.VolumePlan {
	return unique(plans, func(p *tugv1.VolumePlan) string { return p.GetVolume().GetName() })
}

// unique keeps the first item of each name, in name order.
func unique[T any](items []T, name func(T) string) []T {
	slices.SortStableFunc(items, func(a, b T) int { return strings.Compare(name(a), name(b)) })
	return slices.CompactFunc(items, func(a, b T) bool { return name(a) == name(b) })
}
