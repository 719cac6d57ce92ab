package leader

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// SetDraining starts or ends a node's drain. When it returns, every project has been laid out anew.
func (l *Leader) SetDraining(author, name string, draining bool) error {
	return l.withNode(name, func(n *node) error {
		record := proto.CloneOf(n.record)
		record.Node.Draining = draining
		event := nodeEvent(author, name, "resumed %s", name)
		if draining {
			event = nodeEvent(author, name, "began to drain %s", name)
		}
		if err := l.storeNode(record, event); err != nil {
			return err
		}
		return l.catchUp()
	})
}

// Drain returns the state of a node's drain. changed is closed when a project that it waits for has changed.
func (l *Leader) Drain(name string) (state *tugv1.DrainNodeResponse, changed <-chan struct{}, err error) {
	state = &tugv1.DrainNodeResponse{}
	err = l.withNode(name, func(n *node) error {
		if !n.record.Node.Draining {
			return status.Errorf(codes.Aborted, "%s was resumed before it was drained", name)
		}
		for _, p := range l.tenantsOf(name) {
			project := p.State.Name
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
func (l *Leader) RemoveNode(author, name string, force bool) (orphaned []*tugv1.VolumeStatus, err error) {
	err = l.withNode(name, func(n *node) error {
		orphaned = slices.DeleteFunc(l.volumesOf(l.tenantsOf(name)), func(v *tugv1.VolumeStatus) bool { return v.Pin.Node != name })
		if !force {
			if err := l.checkEmpty(n.record.Node, orphaned); err != nil {
				return err
			}
		}
		batch := l.term.NewBatch()
		batch.RevokeNode(n.record)
		l.record(batch, nodeEvent(author, name, "removed %s", name))
		if err := l.commit(batch); err != nil {
			return err
		}
		n.session.end(notMember(name))
		l.revoked[n.record.KeyFingerprint] = true
		delete(l.nodes, name)
		l.cluster.RemoveNode(name)
		l.log.Info("node removed", "node", name)
		// Before the name can be taken again, every project must know that this machine has gone.
		l.outdateAround(name, n.record.Node, nil)
		return l.catchUp()
	})
	return orphaned, err
}

func (l *Leader) checkEmpty(n *tugv1.Node, volumes []*tugv1.VolumeStatus) error {
	var running, data []string
	for _, p := range l.tenantsOf(n.Name) {
		for _, service := range p.Runs(n.Name) {
			running = append(running, p.State.Name+"/"+service)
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
