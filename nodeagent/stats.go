package nodeagent

import (
	"context"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/files"
	"github.com/tugctl/tug/nodeagent/internal/stats"
)

func (a *agent) newCollector(shipped *files.Store) *stats.Collector {
	cfg := stats.Config{
		Dir: a.dir.StatsFolder(), Containers: a.engine.Containers, Volumes: a.engine.Volumes, Directory: shipped.Directory,
		Plans: a.projects.Plans, Folders: func() []string { return dataFolders(a.cfg, a.engine) }, Log: a.log,
	}
	if a.ingress != nil {
		cfg.Requests = a.accessReader().Counts
	}
	return stats.New(cfg)
}

// sendStats answers an order.
func (o *orders) sendStats(ctx context.Context, client tugv1.StatsSourceServiceClient, order *tugv1.StatsOrder) {
	first := &tugv1.SendStatsRequest{Id: order.GetId()}
	streamAnswer(ctx, client.SendStats, first, func(ctx context.Context, send func(*tugv1.SendStatsRequest) error) error {
		return o.stats.Send(ctx, order, send)
	})
}
