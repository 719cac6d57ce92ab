package leader

import (
	"log/slog"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/step"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Agents is the nodes' side of the leader: joining, sessions, and what is said in them.
type Agents struct {
	term      *term
	log       *slog.Logger
	projects  *projectTable
	inbox     *inbox
	nodes     *nodes.Registry
	holds     *restore.Holds
	writer    *nodeWriter
	drafts    *drafter
	publisher *publisher
	stepper   *stepper
}

// Join binds a name to a key. The same key may ask again; no other may.
func (a *Agents) Join(name, fingerprint string, grant *tugv1.NodeGrant) error {
	return a.term.locked(func() error {
		if err := a.nodes.CheckJoin(name, fingerprint); err != nil {
			return err
		}
		return a.addIfNew(name, fingerprint, grant)
	})
}

func (a *Agents) addIfNew(name, fingerprint string, grant *tugv1.NodeGrant) error {
	if a.nodes.Node(name) != nil {
		return nil
	}
	a.log.Info("node joined", "node", name)
	return a.writer.save(nodes.NewRecord(name, fingerprint, grant))
}

// CheckKey refuses a key that is not the one bound to a name.
func (a *Agents) CheckKey(name, fingerprint string) error {
	return a.term.locked(func() error { return a.nodes.CheckKey(name, fingerprint) })
}

// Authenticate is CheckKey for the holder of a certificate that the cluster's CA has
// signed. After a restore it admits the nodes that joined after the backup.
func (a *Agents) Authenticate(name, fingerprint string) error {
	return a.term.locked(func() error {
		if a.holds.Unconfirmed() && !a.nodes.Revoked(fingerprint) {
			if err := a.addIfNew(name, fingerprint, nil); err != nil {
				return err
			}
		}
		return a.nodes.CheckKey(name, fingerprint)
	})
}

// Attach opens a session for an authenticated node, with every plan and the end marker queued.
// The caller must Detach it.
func (a *Agents) Attach(name string, first *tugv1.SessionRequest) (*nodes.Session, error) {
	return locked(a.term, func() (*nodes.Session, error) {
		if err := a.nodes.CheckMember(name); err != nil {
			return nil, err
		}
		saved := a.holds.NoteSaved(name, first.Saved, func(project string) bool {
			return a.projects.get(project).involves(name)
		})
		if err := a.pinSaved(name, saved); err != nil {
			return nil, err
		}
		a.holds.NoteHistories(name, first.Histories)
		if err := a.followSeals(name, first.Histories); err != nil {
			return nil, err
		}
		session := a.nodes.Connect(name, first.Compose)
		for _, p := range a.projects.onNode(name) {
			if p.involves(name) {
				a.publisher.send(name, p.State.Name)
			}
		}
		for _, project := range saved {
			a.publisher.send(name, project)
		}
		orderLogDeletions(session, first.GetHello().GetLevel(), a.stepper.logs.index.Deleted())
		if a.nodes.Node(name).Draining {
			session.SetDraining(true)
		}
		session.Send(&tugv1.SessionResponse{Message: &tugv1.SessionResponse_EndMarker{EndMarker: &tugv1.EndMarker{}}})
		a.log.Info("node connected", "node", name)
		return session, a.hello(name, first.GetHello())
	})
}

// pinSaved stores what a node has said of data that a restored state may lack, which would be forgotten with the node or the term.
func (a *Agents) pinSaved(node string, projects []string) error {
	batch := a.term.newBatch()
	for _, name := range projects {
		p, pins := a.projects.getOrNew(name), a.holds.PinsOn(node, name)
		if len(pins) == 0 {
			continue
		}
		draft := a.drafts.of(p)
		volumes.Learn(draft, pins)
		if proto.Equal(draft.State, p.State) {
			continue
		}
		p.Project, p.needsPlans = draft.Project, true
		a.projects.put(p)
		a.projects.indexNodes(p)
		batch.PutState(p.State, nil)
	}
	return a.term.commit(batch)
}

// followSeals keeps a node that has missed a restore of the cluster from being sent containers for data that has left it.
func (a *Agents) followSeals(node string, histories []*tugv1.DataHistory) error {
	for _, history := range histories {
		p := a.projects.get(history.Project)
		if p == nil || !history.Plan.GetSeal().GetClosed() || a.holds.Paused(&p.Project) {
			continue
		}
		if draft := a.drafts.of(p); step.AfterLateNode(draft, a.drafts.history(history.Project), node) {
			p.needsPlacement = true
			if err := a.stepper.apply(p, draft); err != nil {
				return err
			}
		}
	}
	return nil
}

// inSession runs f with the lock held, unless the session has been replaced.
func (a *Agents) inSession(s *nodes.Session, f func(node string) error) error {
	return a.term.locked(func() error {
		if !a.nodes.IsCurrent(s) {
			return nil
		}
		return f(s.Node())
	})
}

// Detach ends a session.
func (a *Agents) Detach(s *nodes.Session) {
	_ = a.inSession(s, func(node string) error {
		a.nodes.Disconnect(node)
		a.log.Info("node disconnected", "node", node)
		return nil
	})
}

// Hello takes in a later hello.
func (a *Agents) Hello(s *nodes.Session, hello *tugv1.Node) error {
	return a.inSession(s, func(node string) error { return a.hello(node, hello) })
}

func (a *Agents) hello(name string, hello *tugv1.Node) error {
	was := a.nodes.Node(name)
	if err := a.writer.save(a.nodes.Hello(name, hello)); err != nil {
		return err
	}
	if hello.Level == was.Level && hello.IngressLevel == was.IngressLevel {
		return nil
	}
	// A node is sent only the plans that its levels allow.
	for _, p := range a.projects.onNode(name) {
		if p.plans[name] != nil {
			a.publisher.send(name, p.State.Name)
		}
	}
	return nil
}

// Inventory takes in what Docker Compose has on a session's node.
func (a *Agents) Inventory(s *nodes.Session, inventory *tugv1.ComposeInventory) {
	_ = a.inSession(s, func(node string) error {
		a.nodes.SetCompose(node, inventory)
		return nil
	})
}

// Report takes in what a session's node says of a project. It does not wait for the lock.
func (a *Agents) Report(s *nodes.Session, report *tugv1.Report) { a.inbox.put(s, report) }

// Send queues a message for a node's agent.
func (a *Agents) Send(node string, message *tugv1.SessionResponse) error {
	return a.term.locked(func() error {
		session := a.nodes.Session(node)
		if session == nil {
			return errdefs.Unavailable.Errorf("%s is not connected", node)
		}
		if err := nodes.CheckMessage(a.nodes.Node(node), message); err != nil {
			return err
		}
		session.Send(message)
		return nil
	})
}
