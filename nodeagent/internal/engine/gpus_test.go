package engine

import (
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/google/go-cmp/cmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestGPUsAnswerTheRequestsThatCount(t *testing.T) {
	gpu := func(vendor, id string) *tugv1.Gpu { return &tugv1.Gpu{Id: id, Kind: &tugv1.GpuKind{Vendor: vendor}} }
	plan := &tugv1.ContainerPlan{
		Spec: &tugv1.ContainerSpec{DeviceRequests: []*tugv1.DeviceRequest{
			{Driver: "other", Count: 1, Capabilities: []string{"tpu"}},
			{Count: 1, Capabilities: []string{"gpu", "video"}, Options: map[string]string{"a": "b"}},
		}},
		Gpus: []*tugv1.Gpu{gpu("nvidia", "GPU-1"), gpu("amd", "0"), gpu("nvidia", "GPU-2")},
	}
	_, requests := devices(plan.Spec)
	want := []container.DeviceRequest{
		{Driver: "other", Count: 1, Capabilities: [][]string{{"tpu"}}},
		{Driver: "nvidia", DeviceIDs: []string{"GPU-1", "GPU-2"}, Capabilities: [][]string{{"gpu", "video"}}, Options: map[string]string{"a": "b"}},
		{Driver: "amd", DeviceIDs: []string{"0"}, Capabilities: [][]string{{"gpu"}}},
	}
	if diff := cmp.Diff(want, withGPUs(requests, plan)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
