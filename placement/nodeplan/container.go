package nodeplan

import (
	"cmp"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/placeholder"
	"github.com/tugctl/tug/placement/endpoints"
	"github.com/tugctl/tug/placement/internal/hostports"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/storage"
)

// addContainer adds a container to its node's plan, with the secrets and data that it needs.
func addContainer(in Input, plan *tugv1.NodePlan, container *tugv1.Container, data storage.Recorded, hosts []*tugv1.HostEntry) {
	r, def := container.GetReplica(), in.Releases.Service(container)
	def = placeholder.FillService(in.State.Name, def, r, in.Nodes.Get(r.GetNode()).GetArchitecture())
	anonymous, volumes, paths := data.Needs(in.Releases.Project(container), r)
	cp := &tugv1.ContainerPlan{
		Key:         model.KeyOf(r).Proto(),
		Name:        model.ContainerName(in.State.Name, def.GetContainer(), r),
		Release:     container.GetRelease(),
		Attempt:     container.GetAttempt(),
		Spec:        def.GetContainer(),
		ImageId:     r.GetImageId(),
		PullPolicy:  def.GetPullPolicy(),
		ImageDigest: r.GetImageDigest(),
		Delivery:    delivery(in, container),
		DependsOn:   def.GetDependsOn(),
		Health:      def.GetHealth(),
		RunOnce:     model.IsJob(def),
		Done:        container.GetPhase() == tugv1.Phase_PHASE_DONE,
		Ports:       model.BoundPorts(container),
		LocalPorts:  hostports.LocalPorts(in.Releases.Project(container), def),
		ExtraHosts:  hosts,
		Anonymous:   anonymous,
		Gpus:        r.GetReserved().GetGpus(),
		Replaceable: !model.HasData(def) && len(anonymous) == 0,

		Run:            container.GetRun(),
		BindsMustExist: data.BindsMustExist(r),
	}
	if def.GetHealth().GetType() == tugv1.HealthType_HEALTH_TYPE_NONE {
		cp.Health = nil
	} else if routes := def.GetRoutes(); len(routes) > 0 {
		cp.ReadyPort = routes[0].GetPort()
	}
	for _, attachment := range def.GetContainer().GetNetworks() {
		cp.Endpoints = append(cp.Endpoints, &tugv1.Endpoint{
			Network: attachment.GetNetwork(),
			Address: replica.AddressOn(container, attachment.GetNetwork()),
			Aliases: aliases(in, container, def, attachment),
		})
	}

	// A restored controller takes all the data in a saved plan for used, and a stand-in creates none.
	if model.IsTriggered(def) && cp.Done {
		volumes = slices.DeleteFunc(volumes, func(v *tugv1.VolumePlan) bool { return !v.GetMustExist() })
		paths = slices.DeleteFunc(paths, func(p *tugv1.PathPlan) bool { return !p.GetMustExist() })
	}
	cp.FillFrom = fillFrom(in, container, cp)
	plan.Containers = append(plan.Containers, cp)
	addSecrets(in, plan, container)
	plan.Volumes, plan.Paths = append(plan.Volumes, volumes...), append(plan.Paths, paths...)
}

// aliases returns the names for which Docker's DNS gives a container. Docker would mix it with another project's
// containers on the node, so a container with an address on a shared network has only the names that lead to it there.
func aliases(in Input, c *tugv1.Container, def *tugv1.Service, attachment *tugv1.Attachment) []string {
	project, network := in.State.Name, attachment.GetNetwork()
	names := endpoints.Names(project, def, attachment)
	if len(in.Others(network)) == 0 || replica.AddressOn(c, network) == "" {
		return names
	}
	return slices.DeleteFunc(names, func(name string) bool {
		name = strings.ToLower(name)
		return in.State.Yields(network, name) || endpoints.ForeignLongName(project, name)
	})
}

// delivery returns the uploaded image for a container's node, or nil if the image is pulled.
// With none for the node's platform it is the first, which the node may be able to emulate.
func delivery(in Input, container *tugv1.Container) *tugv1.Delivery {
	deliveries := in.Releases.Service(container).GetDeliveries()
	if len(deliveries) == 0 {
		return nil
	}
	platform := model.Platform(in.Nodes.Get(container.GetReplica().GetNode()).Node)
	return deliveries[max(0, slices.IndexFunc(deliveries, func(d *tugv1.Delivery) bool { return d.GetPlatform() == platform }))]
}

// addSecrets gives a plan the values that one of its containers uses, in order of name and version.
func addSecrets(in Input, plan *tugv1.NodePlan, container *tugv1.Container) {
	for name := range in.Releases.Service(container).GetContainer().GetSecrets() {
		secret := model.Secret(in.Releases.Project(container), name)
		i, found := slices.BinarySearchFunc(plan.Secrets, secret, func(a, b *tugv1.Secret) int {
			return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetVersion(), b.GetVersion()))
		})
		if !found {
			plan.Secrets = slices.Insert(plan.Secrets, i, secret)
		}
	}
}
