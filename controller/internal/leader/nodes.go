package leader

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

type node struct {
	// record is replaced, never changed.
	record *tugv1.NodeRecord
	// session is nil while the agent is not connected.
	session *Session
	// silence is how long it has not been heard. It starts below zero when the node is given extra time.
	silence time.Duration
	// spoke means that it was heard between the last two looks.
	spoke bool
	// seen means that its agent has connected in this term, and so compose and saved are known.
	seen    bool
	compose *tugv1.ComposeInventory
	// saved holds, by project, the plans that it follows while a restored state does not touch them.
	saved map[string]*tugv1.SavedPlan
}

// facts returns nil for a node that is not a member.
func (l *Leader) facts(name string) *tugv1.Node {
	if n := l.nodes[name]; n != nil {
		return n.record.Node
	}
	return nil
}

func (l *Leader) withNode(name string, f func(*node) error) error {
	return l.locked(func() error {
		n := l.nodes[name]
		if n == nil {
			return status.Errorf(codes.NotFound, "there is no node %q; `tugctl node ls` lists them", name)
		}
		return f(n)
	})
}

// Admit binds a name to a key. The same key may ask again; no other may.
func (l *Leader) Admit(name, fingerprint string, grant *tugv1.NodeGrant) error {
	return l.locked(func() error {
		if n := l.nodes[name]; n != nil && n.record.KeyFingerprint != fingerprint {
			return status.Errorf(codes.AlreadyExists, "the name %[1]q belongs to another node; choose another with --name, "+
				"or if this machine replaces that one, run `tugctl node rm %[1]s` first", name)
		}
		if l.revoked[fingerprint] {
			return status.Error(codes.PermissionDenied, "this key belonged to a node that was removed")
		}
		return l.admit(name, fingerprint, grant)
	})
}

func (l *Leader) admit(name, fingerprint string, grant *tugv1.NodeGrant) error {
	if l.nodes[name] != nil {
		return nil
	}
	l.log.Info("node joined", "node", name)
	l.nodes[name] = &node{silence: -settling}
	return l.storeNode(&tugv1.NodeRecord{
		Node:           &tugv1.Node{Name: name, JoinedAt: timestamppb.Now()},
		KeyFingerprint: fingerprint,
		Grant:          grant,
	})
}

// CheckNode refuses a key that is not the one bound to a name.
func (l *Leader) CheckNode(name, fingerprint string) error {
	return l.locked(func() error { return l.checkNode(name, fingerprint) })
}

func (l *Leader) checkNode(name, fingerprint string) error {
	if n := l.nodes[name]; n == nil || n.record.KeyFingerprint != fingerprint {
		return notMember(name)
	}
	return nil
}

func notMember(name string) error {
	return status.Errorf(codes.PermissionDenied, "node %q is not a member of this cluster; join it again with a new token", name)
}

// Recognise is CheckNode for the holder of a certificate that the cluster's CA has
// signed. After a restore that admits the nodes which joined after the backup.
func (l *Leader) Recognise(name, fingerprint string) error {
	return l.locked(func() error {
		if l.restore != nil && !l.revoked[fingerprint] {
			if err := l.admit(name, fingerprint, nil); err != nil {
				return err
			}
		}
		return l.checkNode(name, fingerprint)
	})
}

// Attach opens a session for a node that has passed CheckNode, with every plan
// and the end marker queued. The caller must Detach it.
func (l *Leader) Attach(name string, first *tugv1.SessionRequest) (*Session, error) {
	s := newSession(name)
	return s, l.locked(func() error {
		n := l.nodes[name]
		if n == nil {
			return notMember(name)
		}
		l.noteSaved(n, first.Saved)
		if err := l.pinSaved(n); err != nil {
			return err
		}
		n.session.end(status.Error(codes.Aborted, "another agent has connected with this node's certificate"))
		n.session, n.seen, n.compose = s, true, first.Compose
		for p := range l.tenants[name] {
			if p.involves(name) {
				l.send(name, p.State.Name)
			}
		}
		for projectName := range n.saved {
			l.send(name, projectName)
		}
		s.Send(&tugv1.SessionResponse{Message: &tugv1.SessionResponse_EndMarker{EndMarker: &tugv1.EndMarker{}}})
		l.log.Info("node connected", "node", name)
		return l.describe(n, first.GetHello())
	})
}

// Describe takes in a later hello.
func (l *Leader) Describe(s *Session, hello *tugv1.Node) error {
	return l.locked(func() error {
		if l.sessionOf(s.node) == s {
			return l.describe(l.nodes[s.node], hello)
		}
		return nil
	})
}

// Detach ends a session.
func (l *Leader) Detach(s *Session) {
	_ = l.locked(func() error {
		if l.sessionOf(s.node) == s {
			l.nodes[s.node].session = nil
			l.log.Info("node disconnected", "node", s.node)
		}
		return nil
	})
}

// sessionOf returns nil for a node that is not connected.
func (l *Leader) sessionOf(name string) *Session {
	if n := l.nodes[name]; n != nil {
		return n.session
	}
	return nil
}

func (l *Leader) describe(n *node, hello *tugv1.Node) error {
	record, was := proto.CloneOf(n.record), n.record.Node
	facts := proto.CloneOf(hello)
	facts.Name, facts.JoinedAt, facts.Draining, facts.Online, facts.Lost = was.Name, was.JoinedAt, was.Draining, true, false
	facts.Capacity = cmp.Or(facts.Capacity, was.Capacity)
	n.silence = 0
	record.Node, record.OwnLabels = facts, facts.Labels
	if grant := record.Grant; grant != nil {
		if len(grant.Labels) > 0 {
			record.OwnLabels = slices.Clone(grant.Labels)
		}
		if grant.Ingress != nil {
			facts.Ingress = facts.Ingress && *grant.Ingress
		}
	}
	facts.Labels = labelsOf(record)
	if err := l.storeNode(record); err != nil {
		return err
	}
	if facts.Level != was.Level || facts.IngressLevel != was.IngressLevel {
		l.resendPlans(was.Name)
	}
	return nil
}

func (l *Leader) storeNode(record *tugv1.NodeRecord, events ...*tugv1.Event) error {
	batch := l.term.NewBatch()
	l.setNode(batch, record, events...)
	return l.commit(batch)
}

// setNode records the events only if the node changes, so that a repeated call leaves none.
func (l *Leader) setNode(batch *store.Batch, record *tugv1.NodeRecord, events ...*tugv1.Event) {
	if n := l.nodes[record.Node.Name]; !proto.Equal(n.record, record) {
		events = append(events, livenessEvents(n.record.GetNode(), record.Node)...)
		l.outdateAround(record.Node.Name, n.record.GetNode(), record.Node)
		n.record = record
		l.cluster.SetNode(record.Node)
		batch.PutNode(record)
		l.record(batch, events...)
	}
}
