package leader

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// returnGrace is how long a node without a session still counts as online, so
// that restarting an agent or a controller changes no plan.
const returnGrace = 10 * time.Second

type node struct {
	// record is replaced, never changed.
	record *tugv1.NodeRecord
	// session is nil while the agent is not connected.
	session *Session
	// absence takes the node offline unless its agent connects first.
	absence *time.Timer
	// seen means that its agent has connected in this term, and so compose is known.
	seen    bool
	compose *tugv1.ComposeInventory
}

// Admit binds a name to a key. The same key may ask again; no other may.
func (l *Leader) Admit(name, fingerprint string, grant *tugv1.NodeGrant) error {
	return l.locked(func() error {
		if n := l.nodes[name]; n != nil {
			if n.record.KeyFingerprint != fingerprint {
				return status.Errorf(codes.AlreadyExists, "the name %q belongs to another node; choose another with --name", name)
			}
			return nil
		}
		l.log.Info("node joined", "node", name)
		l.nodes[name] = &node{}
		return l.storeNode(&tugv1.NodeRecord{
			Node:           &tugv1.Node{Name: name, JoinedAt: timestamppb.Now()},
			KeyFingerprint: fingerprint,
			Grant:          grant,
		})
	})
}

// CheckNode refuses a certificate whose key is not the one bound to its name.
func (l *Leader) CheckNode(name, fingerprint string) error {
	return l.locked(func() error {
		if n := l.nodes[name]; n == nil || n.record.KeyFingerprint != fingerprint {
			return status.Errorf(codes.PermissionDenied, "node %q is not a member of this cluster; join it again with an empty --data-dir", name)
		}
		return nil
	})
}

// Recognise is CheckNode for the holder of a certificate that the cluster's CA has signed.
func (l *Leader) Recognise(name, fingerprint string) error { return l.CheckNode(name, fingerprint) }

// Nodes returns every node, in name order.
func (l *Leader) Nodes() (nodes []*tugv1.Node, err error) {
	err = l.locked(func() error {
		for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
			nodes = append(nodes, l.nodes[name].record.Node)
		}
		return nil
	})
	return nodes, err
}

// Attach opens a session for a node that has passed CheckNode, with every plan
// and the end marker queued. The caller must Detach it.
func (l *Leader) Attach(name string, first *tugv1.SessionRequest) (*Session, error) {
	s := newSession(name)
	return s, l.locked(func() error {
		n := l.nodes[name]
		if n.session != nil {
			close(n.session.Replaced)
		}
		n.session, n.seen, n.compose = s, true, first.Compose
		for projectName, p := range l.projects {
			if p.involves(name) {
				s.setPlan(projectName, p.planToSend(name))
			}
		}
		s.Send(&tugv1.SessionResponse{Message: &tugv1.SessionResponse_EndMarker{EndMarker: &tugv1.EndMarker{}}})
		l.log.Info("node connected", "node", name)
		return l.describe(n, first.GetHello())
	})
}

// Describe takes in a later hello.
func (l *Leader) Describe(s *Session, hello *tugv1.Node) error {
	return l.locked(func() error {
		if n := l.nodes[s.node]; n.session == s {
			return l.describe(n, hello)
		}
		return nil
	})
}

// Detach ends a session.
func (l *Leader) Detach(s *Session) {
	_ = l.locked(func() error {
		if n := l.nodes[s.node]; n.session == s {
			n.session = nil
			l.awaitReturn(n)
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
	record := proto.CloneOf(n.record)
	facts := proto.CloneOf(hello)
	facts.Name, facts.JoinedAt, facts.Online = record.Node.Name, record.Node.JoinedAt, true
	if grant := record.Grant; grant != nil {
		if len(grant.Labels) > 0 {
			facts.Labels = slices.Clone(grant.Labels)
		}
		if grant.Ingress != nil {
			facts.Ingress = facts.Ingress && *grant.Ingress
		}
	}
	slices.Sort(facts.Labels)
	facts.Labels = slices.Compact(facts.Labels)
	record.Node = facts
	return l.storeNode(record)
}

func (l *Leader) awaitReturn(n *node) {
	var absence *time.Timer
	absence = time.AfterFunc(returnGrace, func() {
		_ = l.locked(func() error {
			if n.session != nil || n.absence != absence || !n.record.Node.Online {
				return nil
			}
			record := proto.CloneOf(n.record)
			record.Node.Online = false
			l.log.Warn("node offline", "node", record.Node.Name)
			return l.storeNode(record)
		})
	})
	n.absence = absence
}

func (l *Leader) storeNode(record *tugv1.NodeRecord) error {
	n := l.nodes[record.Node.Name]
	if proto.Equal(n.record, record) {
		return nil
	}
	n.record = record
	l.cluster.SetNode(record.Node)
	l.markAll()
	batch := l.term.NewBatch()
	batch.PutNode(record)
	return l.commit(batch)
}
