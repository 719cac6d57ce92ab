// Package stats asks the nodes what is in use, or was, and sums up their answers. It stores nothing.
package stats

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// A Query is what one caller may see, and has asked for.
type Query struct {
	Projects []Project
	// Services, unless empty, are the only ones wanted.
	Services []string
	// Nodes names every node of the cluster.
	Nodes []string
	// Machines is which nodes' own figures are wanted.
	Machines Machines
	// Read sends a node an order, and hands over the parts of its answer. Trouble with the node is a problem.
	Read func(ctx context.Context, node string, order *tugv1.StatsOrder, handle func(*tugv1.SendStatsRequest) error) (problem string, err error)
}

// Machines chooses nodes.
type Machines int

const (
	// NoMachines is for a caller who is limited to projects.
	NoMachines Machines = iota
	// UsedMachines are those on which the query's projects have something.
	UsedMachines
	// AllMachines are all.
	AllMachines
)

// A Project is where one project is.
type Project struct {
	Name, ID string
	// Nodes have a plan of it.
	Nodes   []string
	Volumes []*tugv1.VolumeStatus
}

func (q Query) wants(service string) bool {
	return len(q.Services) == 0 || slices.Contains(q.Services, service)
}

// order returns what to ask a node, and whether the query is about anything that the node has now. The history is
// asked of every project, since its replicas may have been there before.
func (q Query) order(node string, since *timestamppb.Timestamp) (order *tugv1.StatsOrder, concerned bool) {
	order = &tugv1.StatsOrder{Since: since}
	for _, p := range q.Projects {
		ordered := q.dataOn(node, p)
		here := slices.Contains(p.Nodes, node) || len(ordered.Volumes)+len(ordered.Paths) > 0
		if concerned = concerned || here; here || since != nil {
			order.Projects = append(order.Projects, ordered)
		}
	}
	order.Node = q.Machines == AllMachines || q.Machines == UsedMachines && concerned
	return order, concerned || order.Node
}

func (q Query) dataOn(node string, p Project) *tugv1.StatsProject {
	ordered := &tugv1.StatsProject{Name: p.Name, Id: p.ID}
	for _, v := range p.Volumes {
		if v.Pin.GetNode() != node || len(q.Services) > 0 && !slices.ContainsFunc(v.Services, q.wants) {
			continue
		}
		switch volume.KindOf(v.Pin) {
		case volume.Named, volume.Anonymous:
			ordered.Volumes = append(ordered.Volumes, v.Pin.Volume)
		case volume.Directory:
			ordered.Paths = append(ordered.Paths, v.Pin.Path)
		case volume.HostPaths:
		}
	}
	return ordered
}

// ask asks the nodes at once, and waits for none longer than limit. It calls handle for one part at a time, with
// only what was ordered.
func (q Query) ask(
	ctx context.Context, limit time.Duration, since *timestamppb.Timestamp, handle func(node string, part *tugv1.SendStatsRequest),
) (gaps []*tugv1.StatsGap) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
		over   bool
	)
	// Each node has a problem until it has answered. Reading from one that is stuck may outlast the limit.
	problems := map[string]string{}
	for _, node := range q.Nodes {
		order, concerned := q.order(node, since)
		if !concerned && (since == nil || len(order.Projects) == 0) {
			continue
		}
		note := func(problem string) {
			mu.Lock()
			defer mu.Unlock()
			if concerned {
				problems[node] = problem
			}
		}
		note(fmt.Sprintf("%s did not answer within %s", node, limit))
		asking.Go(func() {
			told := ""
			problem, err := q.Read(ctx, node, order, func(part *tugv1.SendStatsRequest) error {
				if part.Problem != "" {
					told = fmt.Sprintf("on %s, %.300s", node, part.Problem)
				}
				mu.Lock()
				defer mu.Unlock()
				if !over {
					handle(node, onlyOrdered(part, order))
				}
				return nil
			})
			if err == nil {
				note(cmp.Or(problem, told))
			}
		})
	}
	go func() {
		asking.Wait()
		cancel()
	}()
	<-ctx.Done()

	mu.Lock()
	defer mu.Unlock()
	over = true
	for node, problem := range problems {
		if problem != "" {
			gaps = append(gaps, &tugv1.StatsGap{Node: node, Problem: problem})
		}
	}
	slices.SortFunc(gaps, func(a, b *tugv1.StatsGap) int { return strings.Compare(a.Node, b.Node) })
	return gaps
}

// onlyOrdered keeps a node from showing the caller what the caller may not see.
func onlyOrdered(part *tugv1.SendStatsRequest, order *tugv1.StatsOrder) *tugv1.SendStatsRequest {
	ordered := map[string]bool{}
	for _, p := range order.Projects {
		ordered[p.Name] = true
	}
	part.Replicas = slices.DeleteFunc(part.Replicas, func(r *tugv1.ReplicaStats) bool { return !ordered[r.Project] })
	part.Volumes = slices.DeleteFunc(part.Volumes, func(v *tugv1.VolumeStats) bool { return !ordered[v.Project] })
	part.Minutes = slices.DeleteFunc(part.Minutes, func(m *tugv1.StatsMinute) bool {
		if m.Node != nil {
			return !order.Node
		}
		return !ordered[m.Project]
	})
	if !order.Node {
		part.Node = nil
	}
	return part
}
