package logs

import (
	"fmt"
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/model"
)

// A View is where a project's logs are at one moment.
type View struct {
	Owner *tugv1.LogOwner
	// Nodes has, by name, the cluster's nodes that run the project or have lately.
	Nodes map[string]*NodeView
	// Services has the project's services and jobs, and those that it has lately had, in name order.
	Services []string
	// OpenRuns has the IDs of the jobs' runs that have not ended.
	OpenRuns []string
	// Gone means that the project has been removed, and has no container left.
	Gone bool
	// Changed is closed when the view may be out of date.
	Changed <-chan struct{}
}

// A NodeView is one node's part of a View.
type NodeView struct {
	// Ran has when each service last ran on the node. The node is believed about no other service.
	Ran map[string]time.Time
	// Containers are those that the node has reported to have started, without those of an earlier project of the name.
	Containers []Container
	// History changes whenever one of the project's containers comes to the node, starts, exits or leaves.
	History []byte
	Online  bool
	// KeepsNone means that its agent is too old to keep logs, or to list them.
	KeepsNone bool
}

// progress changes whenever the node is worth asking again.
func (v *NodeView) progress() string { return fmt.Sprint(v.Online, v.KeepsNone, string(v.History)) }

// A Container is one that the controller knows of.
type Container struct {
	Log *tugv1.ContainerLog
	// MayBeGone means that the node is free to remove it.
	MayBeGone bool
}

// ViewOf returns the view of a project. node returns nil for a node that has been removed.
func ViewOf(d *state.Draft, record *tugv1.LogRecord, node func(string) *tugv1.Node) View {
	v := ViewOfRemoved(record, d.World.Now, node)
	v.Gone = d.State.Removed && len(d.State.Containers) == 0
	for _, c := range d.State.Containers {
		n, status := v.add(node(c.Replica.Node), c.Replica.Service, d.World.Now), d.LastStatus(c)
		if n == nil {
			continue
		}
		n.History = fmt.Appendln(n.History, c.Replica.ConfigHash, status.GetId(), status.GetState(), status.GetCrashes(), status.GetStartedAt().AsTime())
		neverCreated := c.Phase == tugv1.Phase_PHASE_DONE && status.GetId() == ""
		if status == nil || status.State == tugv1.ContainerState_CONTAINER_STATE_PENDING || neverCreated || d.IsLeftOver(c) {
			continue
		}
		n.Containers = append(n.Containers, Container{
			Log:       &tugv1.ContainerLog{Id: status.Id, Key: status.Key, Release: c.Release, Run: c.Run.GetId()},
			MayBeGone: c.Phase == tugv1.Phase_PHASE_STOPPING || c.Run != nil,
		})
	}
	for _, job := range d.State.Jobs {
		for _, open := range job.Runs {
			v.OpenRuns = append(v.OpenRuns, open.Run.GetId())
		}
	}
	// A run may come and go between two views.
	for _, n := range v.Nodes {
		n.History = fmt.Appendln(n.History, d.State.Release, d.State.RunSerial, len(v.OpenRuns))
	}
	for service := range d.State.Services {
		v.Services = append(v.Services, service)
	}
	for _, r := range d.State.GetActive().GetNext() {
		v.Services = append(v.Services, r.Service)
	}
	v.sortServices()
	return v
}

// ViewOfRemoved returns the view of a project of which only its logs are left.
func ViewOfRemoved(record *tugv1.LogRecord, now time.Time, node func(string) *tugv1.Node) View {
	v := View{Owner: record.Owner, Nodes: map[string]*NodeView{}, Gone: true}
	for _, site := range record.Sites {
		if left := site.LeftAt.AsTime(); now.Sub(left) <= model.LogRetention {
			if n := v.add(node(site.Node), site.Service, left); n != nil {
				n.History = fmt.Appendln(n.History, left)
			}
		}
	}
	v.sortServices()
	return v
}

// Has reports whether the project has, or has lately had, a service or a hook of it.
func (v *View) Has(service string) bool {
	return slices.ContainsFunc(v.Services, func(name string) bool { return isPartOf(service, name) })
}

func (v *View) add(node *tugv1.Node, service string, ran time.Time) *NodeView {
	if v.Services = append(v.Services, service); node == nil {
		return nil
	}
	if v.Nodes[node.Name] == nil {
		v.Nodes[node.Name] = &NodeView{
			Ran: map[string]time.Time{}, Online: node.Online, KeepsNone: compat.Exceeds(listMessage(&tugv1.ListLogsOrder{}), node.Level),
		}
	}
	v.Nodes[node.Name].Ran[service] = ran
	return v.Nodes[node.Name]
}

func (v *View) sortServices() {
	slices.Sort(v.Services)
	v.Services = slices.Compact(v.Services)
}
