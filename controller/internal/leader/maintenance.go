package leader

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// MaxLabels is the most labels that a node can have.
const MaxLabels = 100

func (l *Leader) withNode(name string, f func(*node) error) error {
	return l.locked(func() error {
		n := l.nodes[name]
		if n == nil {
			return status.Errorf(codes.NotFound, "there is no node %q; `tugctl node ls` lists them", name)
		}
		return f(n)
	})
}

// labelsOf applies the operators' edits to a node's own labels.
func labelsOf(record *tugv1.NodeRecord) (labels []string) {
	// An added KEY=VALUE hides the node's own value for that key, whatever it may become.
	setKeys := map[string]bool{}
	for label, added := range record.LabelEdits {
		if key, _, pair := strings.Cut(label, "="); added {
			labels, setKeys[key] = append(labels, label), setKeys[key] || pair
		}
	}
	for _, label := range record.OwnLabels {
		key, _, pair := strings.Cut(label, "=")
		if _, edited := record.LabelEdits[label]; !edited && !(pair && setKeys[key]) {
			labels = append(labels, label)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(labels)))
}

// Label edits a node's labels, which must be valid.
func (l *Leader) Label(actor, name string, add, remove []string) (labelled *tugv1.Node, err error) {
	err = l.withNode(name, func(n *node) error {
		record := proto.CloneOf(n.record)
		edits := map[string]bool{}
		maps.Copy(edits, record.LabelEdits)
		drop := func(unwanted string) {
			matches := func(label string) bool { return label == unwanted || strings.HasPrefix(label, unwanted+"=") }
			maps.DeleteFunc(edits, func(label string, _ bool) bool { return matches(label) })
			for _, label := range record.OwnLabels {
				if matches(label) {
					edits[label] = false
				}
			}
		}
		for _, label := range remove {
			drop(label)
		}
		for _, label := range add {
			if key, _, pair := strings.Cut(label, "="); pair {
				drop(key)
			}
			edits[label] = true
		}
		record.LabelEdits = edits
		if record.Node.Labels = labelsOf(record); len(record.Node.Labels) > MaxLabels {
			return status.Errorf(codes.InvalidArgument, "a node can have at most %d labels", MaxLabels)
		}
		labelled = record.Node
		return l.storeNode(record, nodeEvent(actor, name, "set the labels of %s to [%s]", name, strings.Join(labelled.Labels, ", ")))
	})
	return labelled, err
}

// SetDraining starts or ends a node's drain. When it returns, every project has been laid out anew.
func (l *Leader) SetDraining(actor, name string, draining bool) error {
	return l.withNode(name, func(n *node) error {
		record := proto.CloneOf(n.record)
		record.Node.Draining = draining
		event := nodeEvent(actor, name, "resumed %s", name)
		if draining {
			event = nodeEvent(actor, name, "began to drain %s", name)
		}
		if err := l.storeNode(record, event); err != nil {
			return err
		}
		return l.pass()
	})
}

// Drain returns the state of a node's drain. changed is closed when a project that it waits for has changed.
func (l *Leader) Drain(name string) (state *tugv1.DrainNodeResponse, changed <-chan struct{}, err error) {
	state = &tugv1.DrainNodeResponse{}
	err = l.withNode(name, func(n *node) error {
		if !n.record.Node.Draining {
			return status.Errorf(codes.Aborted, "%s was resumed before it was drained", name)
		}
		for _, project := range slices.Sorted(maps.Keys(l.projects)) {
			p := l.projects[project]
			waiting, staying := p.Draft(l.world(p)).Departure(name)
			if l.frozen(p) && len(waiting) > 0 {
				return errFrozen(p)
			}
			for _, line := range waiting {
				state.WaitingFor, changed = append(state.WaitingFor, project+"/"+line), p.changed
			}
			for _, line := range staying {
				state.Staying = append(state.Staying, project+"/"+line)
			}
		}
		return nil
	})
	return state, changed, err
}

// RemoveNode revokes a node's key, and returns the data that it held.
func (l *Leader) RemoveNode(actor, name string, force bool) (orphaned []*tugv1.VolumeStatus, err error) {
	err = l.withNode(name, func(n *node) error {
		if err := l.pinSaved(n); err != nil {
			return err
		}
		orphaned = slices.DeleteFunc(l.volumes(""), func(v *tugv1.VolumeStatus) bool { return v.Pin.Node != name })
		if !force {
			if err := l.checkEmpty(n.record.Node, orphaned); err != nil {
				return err
			}
		}
		batch := l.term.NewBatch()
		batch.RevokeNode(n.record)
		l.record(batch, nodeEvent(actor, name, "removed %s", name))
		if err := l.commit(batch); err != nil {
			return err
		}
		n.session.end(notMember(name))
		l.revoked[n.record.KeyFingerprint] = true
		delete(l.nodes, name)
		l.cluster.RemoveNode(name)
		l.log.Info("node removed", "node", name)
		// Before the name can be taken again, every project must know that this machine has gone.
		l.markAll()
		return l.pass()
	})
	return orphaned, err
}

func (l *Leader) checkEmpty(n *tugv1.Node, volumes []*tugv1.VolumeStatus) error {
	var running, data []string
	for _, project := range slices.Sorted(maps.Keys(l.projects)) {
		for _, service := range l.projects[project].Runs(n.Name) {
			running = append(running, project+"/"+service)
		}
	}
	for _, v := range volumes {
		data = append(data, v.Name+" of "+v.Project)
	}
	switch {
	case n.Online && len(running) > 0:
		return status.Errorf(codes.FailedPrecondition, "%[1]s runs %[2]s; move that with `tugctl node drain %[1]s`, or add --force to leave it running out of Tug's sight",
			n.Name, strings.Join(running, ", "))
	case len(data) > 0:
		return status.Errorf(codes.FailedPrecondition, "%s holds data: %s; remove that with `tugctl volume rm`, or add --force, "+
			"after which services that mount it wait for a node of this name to have it again", n.Name, strings.Join(data, ", "))
	}
	return nil
}
