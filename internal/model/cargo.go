package model

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Cargo names the blobs that travel with something, by digest, perhaps repeatedly.
type Cargo struct {
	// Trees name further blobs: their files.
	Trees []string
	// Images is the configs and layers of deliveries.
	Images []string
}

// CargoOf returns all that the projects ship or deliver.
func CargoOf(projects ...*tugv1.Project) (cargo Cargo) {
	for _, p := range projects {
		for _, s := range p.GetServices() {
			cargo.add(s.GetContainer().GetMounts(), s.GetDeliveries()...)
		}
	}
	return cargo
}

// CargoOfPlan returns all that a node needs for a plan.
func CargoOfPlan(plan *tugv1.NodePlan) (cargo Cargo) {
	cargo.add(plan.GetPreparation().GetMounts())
	for _, fetch := range plan.GetPreparation().GetFetches() {
		cargo.add(nil, fetch.GetDelivery())
	}
	for _, c := range plan.GetContainers() {
		cargo.add(c.GetSpec().GetMounts(), c.GetDelivery())
	}
	return cargo
}

func (c *Cargo) add(mounts []*tugv1.Mount, deliveries ...*tugv1.Delivery) {
	for _, m := range mounts {
		if m.GetTree() != "" {
			c.Trees = append(c.Trees, m.GetTree())
		}
	}
	for _, delivery := range deliveries {
		if delivery != nil {
			c.Images = append(append(c.Images, delivery.GetConfigDigest()), delivery.GetLayers()...)
		}
	}
}
