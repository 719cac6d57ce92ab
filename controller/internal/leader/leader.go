// Package leader is the controller's memory and its one decision loop, for the
// length of a term.
//
// Whatever changes something marks a project and wakes the loop. A pass steps
// marked projects, stores what changed, and only then tells the agents and
// the watchers. Memory runs ahead of etcd only while the lock is held, and a
// failed write ends the term, so no one sees a decision that was not stored.
package leader

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// errTermOver is the answer to every call once a write has failed.
var errTermOver = status.Error(codes.Unavailable, "the controller has lost touch with etcd, or is no longer the leader")

// Leader holds the cluster's state. Its methods return gRPC statuses.
type Leader struct {
	term *store.Term
	log  *slog.Logger
	// life ends with the term. Writes use it, not their caller's context: a
	// client that hangs up must not leave a write in doubt.
	life context.Context
	end  context.CancelCauseFunc

	inbox inbox
	certs *certs.Manager
	// domain is Settings.IngressDomain.
	domain string

	mu       sync.Mutex
	cluster  *placement.Cluster
	nodes    map[string]*node
	projects map[string]*project
	// secrets is by project and name, and logins by registry.
	secrets map[string]map[string]store.Secret
	logins  map[string]*tugv1.Login
	// revoked holds the fingerprints of removed nodes.
	revoked map[string]bool
	// restore is nil unless the state has been restored and not yet confirmed.
	restore *tugv1.RestoreRecord
	// grace is Settings.NodeGrace, and age is how long the leader has looked at its nodes.
	grace, age time.Duration
	nextLook   time.Time
	// outage means that most nodes are silent, so none is taken for lost.
	outage bool
	// marked holds the projects that wait to be stepped, each with what passes was when it began to.
	marked map[*project]uint64
	passes uint64
	// tenants holds, by node, the projects that mention it, and global those with a global service.
	tenants map[string]map[*project]bool
	global  map[*project]bool
	// alarms holds when to step those whose rollouts have asked for that.
	alarms map[*project]time.Time
	// stranded holds those with replicas that wait for room.
	stranded map[*project]bool
	// outcomes counts the releases that have ended in the term.
	outcomes map[tugv1.ReleaseState]uint64
	// plansSent numbers the term's plans.
	plansSent uint64
	events    *events.Log
	// recorded is closed, and replaced, at each event.
	recorded chan struct{}
	// changed is closed, and replaced, with that of any project.
	changed chan struct{}
}

// Settings are the operator's choices.
type Settings struct {
	// NodeGrace is how long a node may be silent before it is lost. Zero means the default.
	NodeGrace time.Duration
	// IngressDomain is the domain of generated hosts. Empty means localhost.
	IngressDomain string
	Log           *slog.Logger
}

// New returns a leader that starts from what etcd holds, and fills an empty cluster with it. Nothing moves until Run.
func New(term *store.Term, stored *store.Snapshot, certificates *certs.Manager, cluster *placement.Cluster, settings Settings) *Leader {
	l := &Leader{
		term: term, log: settings.Log, certs: certificates,
		changed:  make(chan struct{}),
		inbox:    newInbox(),
		events:   events.NewLog(stored.Events),
		recorded: make(chan struct{}),
		domain:   cmp.Or(settings.IngressDomain, "localhost"),
		cluster:  cluster,
		nodes:    map[string]*node{},
		projects: map[string]*project{},
		secrets:  stored.Secrets,
		logins:   stored.Logins,
		revoked:  stored.Revoked,
		restore:  stored.Restore,
		grace:    cmp.Or(settings.NodeGrace, defaultGrace),
		marked:   map[*project]uint64{},
		tenants:  map[string]map[*project]bool{},
		global:   map[*project]bool{},
		alarms:   map[*project]time.Time{},
		stranded: map[*project]bool{},
		outcomes: map[tugv1.ReleaseState]uint64{},
	}
	l.life, l.end = context.WithCancelCause(context.Background())
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, record := range stored.Nodes {
		l.nodes[name] = &node{record: record, silence: -settling}
		l.cluster.SetNode(record.Node)
	}
	for name, known := range stored.Projects {
		l.projects[name] = newProject(known)
		l.cluster.SetProject(known.State)
	}
	// Sessions open with these plans, so they must exist before the first pass.
	for _, p := range l.projects {
		l.publish(p)
	}
	l.outdateAll()
	return l
}

// Run decides until ctx or the term ends, and returns the cause.
func (l *Leader) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { l.end(ctx.Err()) })()
	var ordering sync.WaitGroup
	defer ordering.Wait()
	ordering.Go(func() { l.certs.Run(l.life, l) })
	clock := time.NewTimer(0)
	defer clock.Stop()
	turn := func() error {
		defer func() { clock.Reset(time.Until(l.nextAlarm())) }()
		return l.turn()
	}
	for {
		select {
		case <-clock.C:
			_ = l.locked(turn) // A failure ends l.life.
		case <-l.inbox.wake:
			_ = l.locked(turn)
		case <-l.term.Done():
			l.end(errors.New("the lease in etcd has run out"))
		case <-l.life.Done():
		}
		if l.life.Err() != nil {
			return context.Cause(l.life)
		}
	}
}

// turn does all that is due, in one order whatever woke the loop.
func (l *Leader) turn() error {
	now := time.Now()
	if !now.Before(l.nextLook) {
		l.nextLook = now.Add(lookEvery)
		if err := l.look(); err != nil {
			return err
		}
	}
	for p, at := range l.alarms {
		if !now.Before(at) {
			delete(l.alarms, p)
			l.mark(p)
		}
	}
	return l.pass(perPass)
}

func (l *Leader) nextAlarm() time.Time {
	return slices.MinFunc(append(slices.Collect(maps.Values(l.alarms)), l.nextLook), time.Time.Compare)
}

// locked runs f with the state to itself, unless the term is over.
func (l *Leader) locked(f func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() != nil {
		return errTermOver
	}
	return f()
}

// commit stores a batch, or ends the term.
func (l *Leader) commit(batch *store.Batch) error {
	if err := batch.Commit(l.life); err != nil {
		l.end(err)
		return errTermOver
	}
	return nil
}

// pass takes in the reports, and steps up to limit of the marked projects.
func (l *Leader) pass(limit int) error {
	batch := l.term.NewBatch()
	for at, report := range l.inbox.take() {
		l.receive(batch, at, report)
	}
	stepped := l.takeMarked(limit)
	if len(l.marked) > 0 {
		l.inbox.ring()
	}
	for _, p := range stepped {
		if !l.frozen(p) {
			l.step(batch, p, p.Draft(l.world(p)))
		}
	}
	if err := l.commit(batch); err != nil {
		return err
	}
	for _, p := range stepped {
		l.publish(p)
	}
	return l.releasePrepared(stepped...)
}

// catchUp is a pass that leaves out no marked project.
func (l *Leader) catchUp() error { return l.pass(len(l.projects)) }
