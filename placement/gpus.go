package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// leastGPUMemory is the percentage of its nominal memory that a card must report.
// Error correction takes up to a sixteenth, and the driver a little more.
const leastGPUMemory = 93

var modelSeparators = strings.NewReplacer("-", "", "_", "")

// accepts reports whether a GPU is of a kind that the service asks for.
func (s *service) accepts(gpu *tugv1.Gpu) bool {
	kinds, has := s.reservation().GetGpuKinds(), gpu.GetKind()
	return len(kinds) == 0 || slices.ContainsFunc(kinds, func(want *tugv1.GpuKind) bool {
		return (want.GetVendor() == "" || want.GetVendor() == has.GetVendor()) &&
			(want.GetModel() == "" || modelSeparators.Replace(want.GetModel()) == modelSeparators.Replace(has.GetModel())) &&
			(want.GetInterface() == "" || want.GetInterface() == has.GetInterface()) &&
			has.GetMemory()*100 >= want.GetMemory()*leastGPUMemory
	})
}

// keptGPUs returns those of a slot's GPUs that go on serving it, even if their node no longer lists them.
func (s *service) keptGPUs(held *slotUsage) (kept []*tugv1.Gpu) {
	for _, gpu := range held.gpus {
		if len(kept) < int(s.reservation().GetGpus()) && s.accepts(gpu) {
			kept = append(kept, gpu)
		}
	}
	return kept
}

// compareGPUs puts the smallest first, which leaves the large ones to those who need them.
func compareGPUs(a, b *tugv1.Gpu) int {
	return cmp.Or(
		cmp.Compare(a.GetKind().GetMemory(), b.GetKind().GetMemory()), strings.Compare(a.GetKind().GetVendor(), b.GetKind().GetVendor()),
		cmp.Compare(len(a.GetId()), len(b.GetId())), strings.Compare(a.GetId(), b.GetId()),
	)
}

// freeGPUs returns the GPUs of n that would do for s, that nobody has, and that are not among those spoken for.
func (pl *planner) freeGPUs(s *service, n *node, spokenFor []*tugv1.Gpu) (free []*tugv1.Gpu) {
	for _, gpu := range n.GetCapacity().GetGpus() {
		d := device{n.GetName(), model.KeyOfGPU(gpu)}
		holders := pl.cluster.reserved.gpus[d.node][d.GPUKey]
		elsewhere := len(holders) > 1 || len(holders) == 1 && holders[pl.project.GetName()] == nil
		if !elsewhere && pl.room.held.gpus[d] == nil && !pl.room.given[d] && !slices.Contains(spokenFor, gpu) && s.accepts(gpu) {
			free = append(free, gpu)
		}
	}
	slices.SortFunc(free, compareGPUs)
	return free
}

// lacksGPUs words why n, with so many free, cannot give s the GPUs that it needs.
func (pl *planner) lacksGPUs(s *service, n *node, free, need int) string {
	s.lackedGPUs = true
	var kinds []string
	for _, kind := range s.reservation().GetGpuKinds() {
		kinds = append(kinds, model.DescribeGPU(kind))
	}
	what := strings.TrimSpace(strings.Join(sortedSet(kinds), " or ") + " GPU")
	why := fmt.Sprintf("has %s of the %d reserved", plural(free, "free "+what), need)
	switch {
	case !slices.ContainsFunc(n.GetCapacity().GetGpus(), s.accepts):
		return "has no " + what
	case free == 0:
		why = "has no free " + what
	}
	if slices.ContainsFunc(pl.room.retiredGPUs[n.GetName()], s.accepts) {
		why += untilReleased
	}
	return why
}

// gpuMend is the way out for a file that, under Docker Compose, would share its GPUs or need none detected.
func (g group) gpuMend() string {
	if slices.ContainsFunc(g, func(s *service) bool {
		return s.lackedGPUs && slices.ContainsFunc(s.GetContainer().GetDeviceRequests(), model.CountsGPUs)
	}) {
		return "; a count takes GPUs for one replica alone, so to share them write `count: all` or device_ids, " +
			"and to declare one that `tugctl node ls` lacks start its agent with --gpu"
	}
	return ""
}
