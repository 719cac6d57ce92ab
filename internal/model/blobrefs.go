package model

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// BlobRefs names the blobs that a project or a plan uses, by digest, perhaps repeatedly.
type BlobRefs struct {
	// Trees name further blobs: their files.
	Trees []string
	// Images is the configs and layers of deliveries.
	Images []string
}

// BlobRefsOf returns all that the projects ship or deliver.
func BlobRefsOf(projects ...*tugv1.Project) (refs BlobRefs) {
	for _, p := range projects {
		for _, s := range p.GetServices() {
			refs.add(s.GetContainer().GetMounts(), s.GetDeliveries()...)
		}
	}
	return refs
}

// BlobRefsOfPlan returns all that a node needs for a plan.
func BlobRefsOfPlan(plan *tugv1.NodePlan) (refs BlobRefs) {
	refs.add(plan.GetPreparation().GetMounts())
	for _, fetch := range plan.GetPreparation().GetFetches() {
		refs.add(nil, fetch.GetDelivery())
	}
	for _, part := range append([]*tugv1.NodePlan{plan}, plan.GetScratch()...) {
		for _, c := range part.GetContainers() {
			refs.add(c.GetSpec().GetMounts(), c.GetDelivery())
		}
	}
	return refs
}

func (r *BlobRefs) add(mounts []*tugv1.Mount, deliveries ...*tugv1.Delivery) {
	for _, m := range mounts {
		if m.GetTree() != "" {
			r.Trees = append(r.Trees, m.GetTree())
		}
	}
	for _, delivery := range deliveries {
		if delivery != nil {
			r.Images = append(append(r.Images, delivery.GetConfigDigest()), delivery.GetLayers()...)
		}
	}
}
