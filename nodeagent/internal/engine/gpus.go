package engine

import (
	"github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// withGPUs names a plan's GPUs in requests, which start with those of its spec. Docker's drivers
// have the vendors' names, and would answer a bare count with the same first devices for every container.
func withGPUs(requests []container.DeviceRequest, plan *tugv1.ContainerPlan) []container.DeviceRequest {
	left := plan.GetGpus()
	var kept []container.DeviceRequest
	// A driver's later request overrides its earlier one, so each vendor gets only one.
	byVendor := map[string]int{}
	give := func(like container.DeviceRequest, gpus []*tugv1.Gpu) {
		for _, gpu := range gpus {
			vendor := gpu.GetKind().GetVendor()
			if _, found := byVendor[vendor]; !found {
				byVendor[vendor] = len(kept)
				kept = append(kept, container.DeviceRequest{Driver: vendor, Capabilities: like.Capabilities, Options: like.Options})
			}
			request := &kept[byVendor[vendor]]
			request.DeviceIDs = append(request.DeviceIDs, gpu.GetId())
		}
	}
	written := plan.GetSpec().GetDeviceRequests()
	for i, request := range requests {
		if i < len(written) && model.CountsGPUs(written[i]) && request.Count <= len(left) {
			give(request, left[:request.Count])
			left = left[request.Count:]
		} else {
			kept = append(kept, request)
		}
	}
	give(container.DeviceRequest{Capabilities: [][]string{{"gpu"}}}, left)
	return kept
}
