package compose

import (
	"cmp"
	"math"

	"github.com/compose-spec/compose-go/v2/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// reservation returns what each replica takes of its node. Only a count reserves GPUs:
// `all` and device_ids name devices that services may share, as they do under Compose.
func reservation(p place, s *types.ServiceConfig, spec *tugv1.ContainerSpec) *tugv1.Reservation {
	reserved := cmp.Or(cmp.Or(s.Deploy, &types.DeployConfig{}).Resources.Reservations, &types.Resource{})
	r := &tugv1.Reservation{Memory: uint64(max(spec.GetResources().GetMemoryReservation(), 0))}
	if cpus := float64(reserved.NanoCPUs.Value()); cpus >= 0 {
		r.Millicores = uint64(min(math.Round(cpus*1000), math.MaxInt64/2))
	} else {
		p.at("deploy.resources.reservations.cpus").failf("%g is not a number of CPUs; use zero or more", cpus)
	}

	var vendor string
	for _, request := range spec.GetDeviceRequests() {
		if !model.CountsGPUs(request) {
			continue
		}
		r.Gpus = uint32(clamp32(int64(r.Gpus) + int64(request.Count)))
		if vendor != "" && request.Driver != "" && request.Driver != vendor {
			p.at("gpus").failf("a service can count the GPUs of only one driver; give device_ids for the other")
		}
		vendor = cmp.Or(vendor, request.Driver)
	}
	if vendor != "" {
		r.GpuKinds = []*tugv1.GpuKind{{Vendor: vendor}}
	}
	return unlessEmpty(r)
}
