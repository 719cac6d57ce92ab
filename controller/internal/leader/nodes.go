package leader

import (
	"log/slog"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/status"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/placement"
)

// nodeWriter changes the nodes' records, and queues the projects that a change affects.
type nodeWriter struct {
	term     *term
	nodes    *nodes.Registry
	cluster  *placement.Cluster
	projects *projectTable
	queue    *workQueue
	// changed announces each change of a record.
	changed wait.Broadcast
}

// put adds a record to a batch. It records the events only if the node changes, so that a repeated call leaves none.
func (w *nodeWriter) put(batch *store.Batch, record *tugv1.NodeRecord, list ...*tugv1.Event) {
	was, _ := w.nodes.Record(record.Node.Name) // It is nil for a node that is joining.
	if proto.Equal(was, record) {
		return
	}
	w.queue.invalidate(w.projects.affectedBy(was.GetNode(), record.Node)...)
	w.nodes.Put(record)
	w.cluster.SetNode(record.Node)
	w.changed.Notify()
	batch.PutNode(record)
	w.term.record(batch, append(list, events.OfLiveness(was.GetNode(), record.Node)...)...)
}

// save is put with a batch of its own.
func (w *nodeWriter) save(record *tugv1.NodeRecord, list ...*tugv1.Event) error {
	batch := w.term.newBatch()
	w.put(batch, record, list...)
	return w.term.commit(batch)
}

// remove forgets a node, and revokes its key.
func (w *nodeWriter) remove(record *tugv1.NodeRecord, event *tugv1.Event) error {
	batch := w.term.newBatch()
	batch.RevokeNode(record)
	if err := w.term.commit(batch, event); err != nil {
		return err
	}
	w.nodes.Remove(record.Node.Name)
	w.cluster.RemoveNode(record.Node.Name)
	w.changed.Notify()
	w.queue.invalidate(w.projects.affectedBy(record.Node, nil)...)
	return nil
}

// Nodes is what operators do with nodes.
type Nodes struct {
	term     *term
	log      *slog.Logger
	projects *projectTable
	cluster  *placement.Cluster
	nodes    *nodes.Registry
	holds    *restore.Holds
	writer   *nodeWriter
	drafts   *drafter
	status   *statusReader
	stepper  *stepper
	catalog  *backupCatalog
}

// onNode runs f on a node's record, with the lock held.
func (n *Nodes) onNode(name string, f func(*tugv1.NodeRecord) error) error {
	return n.term.locked(func() error {
		record, err := n.nodes.Record(name)
		if err != nil {
			return err
		}
		return f(record)
	})
}

// List returns every node, in name order, and what is reserved of it.
func (n *Nodes) List() (*tugv1.ListNodesResponse, error) {
	return locked(n.term, func() (*tugv1.ListNodesResponse, error) {
		list := &tugv1.ListNodesResponse{Nodes: n.nodes.Sorted(), Reserved: map[string]*tugv1.Capacity{}}
		for _, node := range list.Nodes {
			list.Reserved[node.Name] = n.cluster.Reserved(node.Name)
		}
		return list, nil
	})
}

// Label edits a node's labels, which must be valid.
func (n *Nodes) Label(author, name string, add, remove []string) (node *tugv1.Node, err error) {
	err = n.onNode(name, func(record *tugv1.NodeRecord) error {
		record, err := nodes.WithLabels(record, add, remove)
		if err != nil {
			return err
		}
		node = record.Node
		labels := strings.Join(node.Labels, ", ")
		return n.writer.save(record, events.OfNode(author, name, "set the labels of %s to [%s]", name, labels))
	})
	return node, err
}

// SetDraining starts or ends a node's drain. When it returns, every project has been placed anew.
func (n *Nodes) SetDraining(author, name string, draining bool) error {
	return n.onNode(name, func(record *tugv1.NodeRecord) error { return n.setDraining(author, record, draining) })
}

func (n *Nodes) setDraining(author string, record *tugv1.NodeRecord, draining bool) error {
	name := record.Node.Name
	event := events.OfNode(author, name, "resumed %s", name)
	if draining {
		event = events.OfNode(author, name, "began to drain %s", name)
	}
	if err := n.writer.save(nodes.WithDraining(record, draining), event); err != nil {
		return err
	}
	if session := n.nodes.Session(name); session != nil {
		session.SetDraining(draining)
	}
	return n.stepper.flush()
}

// DrainProgress describes a node's drain. changed is closed when something that the drain waits for has changed.
func (n *Nodes) DrainProgress(name string) (progress *tugv1.DrainNodeResponse, changed <-chan struct{}, err error) {
	progress = &tugv1.DrainNodeResponse{}
	err = n.onNode(name, func(record *tugv1.NodeRecord) error {
		if !record.Node.Draining {
			return errdefs.Aborted.Errorf("%s was resumed before it was drained", name)
		}
		if nodes.AwaitsLoadBalancers(record.Node) {
			progress.WaitingFor = []string{"load balancers to see that the health path of " + name + " fails"}
			changed = n.writer.changed.Next()
		}
		for _, p := range n.projects.onNode(name) {
			waiting, staying := status.Drain(n.drafts.of(p), name)
			if len(waiting) > 0 {
				if err := n.holds.CheckNotPaused(&p.Project); err != nil {
					return err
				}
				changed = p.changed.Next()
			}
			progress.WaitingFor = append(progress.WaitingFor, qualified(p, waiting)...)
			progress.Staying = append(progress.Staying, qualified(p, staying)...)
		}
		return nil
	})
	return progress, changed, err
}

// qualified puts the project's name before each line.
func qualified(p *project, lines []string) (all []string) {
	for _, line := range lines {
		all = append(all, p.State.Name+"/"+line)
	}
	return all
}

// Remove revokes a node's key, and returns the data that the node held.
func (n *Nodes) Remove(author, name string, force bool) (orphaned []*tugv1.VolumeStatus, err error) {
	err = n.onNode(name, func(record *tugv1.NodeRecord) error {
		if n.catalog.settings.GetDestination().GetNode() == name && !force {
			return errdefs.Refused.Errorf("%s stores the backups; set another destination with `tugctl backup init` and back up "+
				"each project, or add --force, after which they are out of reach", name)
		}
		projects := n.projects.onNode(name)
		orphaned = slices.DeleteFunc(n.status.volumes(projects), func(v *tugv1.VolumeStatus) bool { return v.Pin.Node != name })
		var services []string
		for _, p := range projects {
			services = append(services, qualified(p, p.Runs(name))...)
		}
		if err := nodes.CheckRemoval(record.Node, services, orphaned); err != nil && !force {
			return err
		}
		if err := n.writer.remove(record, events.OfNode(author, name, "removed %s", name)); err != nil {
			return err
		}
		n.holds.ForgetNode(name)
		n.log.Info("node removed", "node", name)
		// Before the name can be taken again, every project must know that this machine has gone.
		return n.stepper.flush()
	})
	return orphaned, err
}
