package stats

import (
	"cmp"
	"context"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/usage"
)

// nowLimit is how long a node has to measure. It takes half a second if no one has asked just before.
const nowLimit = 2 * time.Second

// Now returns what is in use.
func (q Query) Now(ctx context.Context) *tugv1.GetStatsResponse {
	all := &tugv1.GetStatsResponse{}
	var replicas []*tugv1.ReplicaStats
	all.Gaps = q.ask(ctx, nowLimit, nil, func(node string, part *tugv1.SendStatsRequest) {
		for _, r := range part.Replicas {
			if r.Node = node; q.wants(r.Service) {
				replicas = append(replicas, r)
			}
		}
		for _, v := range part.Volumes {
			v.Node, all.Volumes = node, append(all.Volumes, v)
		}
		if part.Node != nil {
			part.Node.Node, all.Nodes = node, append(all.Nodes, part.Node)
		}
	})
	slices.SortFunc(all.Volumes, func(a, b *tugv1.VolumeStats) int {
		return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Node, b.Node))
	})
	slices.SortFunc(all.Nodes, func(a, b *tugv1.NodeStats) int { return cmp.Compare(a.Node, b.Node) })
	all.Services = byService(replicas)
	return all
}

func byService(replicas []*tugv1.ReplicaStats) (services []*tugv1.ServiceStats) {
	slices.SortFunc(replicas, func(a, b *tugv1.ReplicaStats) int {
		return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Slot, b.Slot),
			cmp.Compare(a.Node, b.Node), cmp.Compare(a.Container, b.Container))
	})
	var s *tugv1.ServiceStats
	for _, r := range replicas {
		if s == nil || s.Project != r.Project || s.Service != r.Service {
			s = &tugv1.ServiceStats{Project: r.Project, Service: r.Service, Usage: &tugv1.Usage{}, Limits: &tugv1.UsageLimits{}}
			services = append(services, s)
		}
		usage.Add(s.Usage, r.Usage)
		s.Limits.Cpu = addLimit(s.Limits.Cpu, r.Limits.GetCpu(), len(s.Replicas))
		s.Limits.Memory = addLimit(s.Limits.Memory, r.Limits.GetMemory(), len(s.Replicas))
		s.Replicas = append(s.Replicas, r)
	}
	return services
}

// addLimit adds to the sum of count limits. One replica without a limit leaves the service without.
func addLimit[T float32 | uint64](sum, limit T, count int) T {
	if limit == 0 || sum == 0 && count > 0 {
		return 0
	}
	return sum + limit
}
