// Package notify keeps a cluster's alerts for the length of a term, and delivers them to their receivers.
//
// An alert opens or ends in the same write as its message, and a message is dropped only once each receiver has
// accepted or refused it. So the next leader sends what is left, and at worst repeats the message that was under way.
// A write that fails is tried again, and holds back no message: the alert may be about the disk beneath etcd.
package notify

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/alerts"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/internal/wait"
)

const (
	lookInterval = 5 * time.Second
	saveTimeout  = 3 * time.Second
)

// Store is the part of etcd that holds alerts and their receivers.
type Store interface {
	AlertReceivers(context.Context) ([]*tugv1.AlertReceiver, error)
	PutAlertReceiver(context.Context, *tugv1.AlertReceiver) error
	DeleteAlertReceiver(ctx context.Context, name string) error
	AlertState(context.Context) (*tugv1.AlertState, error)
	PutAlertState(context.Context, *tugv1.AlertState) error
}

// Config is what a Notifier works with.
type Config struct {
	Store Store
	// Look describes the cluster. It fails only once the term is over.
	Look func() (*alerts.Cluster, error)
	// Generation is the cluster's, and IDPrefix is unique to the term.
	Generation uint64
	IDPrefix   string
	// Controller is this controller's ID, and Folder its data folder.
	Controller, Folder string
	// Copy is written while this is the only controller.
	Copy *Copy
	// Transport replaces the network.
	Transport http.RoundTripper
	Log       *slog.Logger
}

// Notifier follows a cluster's alerts. It never holds the leader's lock while it waits for etcd or a receiver.
type Notifier struct {
	cfg    Config
	sender *sender
	// queued is notified when the outbox grows, and edited when the receivers change.
	queued, edited wait.Broadcast

	mu      sync.Mutex
	tracker *alerts.Tracker
	// receivers are replaced, never changed.
	receivers map[string]*tugv1.AlertReceiver
	state     *tugv1.AlertState
	// saved is the state as of its last revision, and stored is the revision that etcd has.
	saved  *tugv1.AlertState
	stored uint64
	// machine is the name of this controller's machine while it is the only controller.
	machine string
	// deposed means that another controller leads, and sends the messages.
	deposed bool
}

// New loads the receivers and what earlier terms have left. It sends nothing until Run.
func New(ctx context.Context, cfg Config) (*Notifier, error) {
	receivers, err := cfg.Store.AlertReceivers(ctx)
	if err != nil {
		return nil, err
	}
	state, err := cfg.Store.AlertState(ctx)
	if err != nil {
		return nil, err
	}
	stored := state.Revision
	if own := cfg.Copy.read(); own.GetGeneration() == cfg.Generation && own.GetState().GetRevision() > stored {
		state = own.State
	}
	n := newNotifier(cfg, receivers, state)
	n.stored = stored
	return n, nil
}

func newNotifier(cfg Config, receivers []*tugv1.AlertReceiver, state *tugv1.AlertState) *Notifier {
	n := &Notifier{
		cfg: cfg, sender: newSender(cfg.Transport), tracker: alerts.NewTracker(state.Open, cfg.IDPrefix, time.Now()),
		receivers: map[string]*tugv1.AlertReceiver{}, state: state, saved: proto.CloneOf(state),
	}
	for _, r := range receivers {
		n.receivers[r.Name] = r
	}
	if state.Deliveries == nil {
		state.Deliveries = map[string]*tugv1.AlertDelivery{}
	}
	n.forgetRemoved()
	return n
}

// Run looks at the cluster and serves the receivers until ctx ends.
func (n *Notifier) Run(ctx context.Context) {
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { n.serveReceivers(ctx) })
	for ok := true; ok; ok = wait.Sleep(ctx, lookInterval) {
		n.mu.Lock()
		_ = n.look(ctx) // Once the term is over, ctx ends too.
		n.mu.Unlock()
	}
}

// Alerts returns what is wrong now.
func (n *Notifier) Alerts(ctx context.Context) ([]*tugv1.Alert, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.look(ctx); err != nil {
		return nil, err
	}
	return n.tracker.List(), nil
}

// look needs mu, as do all methods that neither take it nor say otherwise.
func (n *Notifier) look(ctx context.Context) error {
	cluster, err := n.cfg.Look()
	if err != nil {
		return err
	}
	n.addOwnDisk(cluster)
	n.post(n.tracker.Update(cluster))
	n.save(ctx)
	return nil
}

func (n *Notifier) addOwnDisk(cluster *alerts.Cluster) {
	if n.state.Controller != n.cfg.Controller {
		n.state.Controller, n.state.FillingDisks = n.cfg.Controller, nil
	}
	n.machine = ""
	for i := range cluster.Controllers {
		c := &cluster.Controllers[i]
		if c.Id != n.cfg.Controller {
			continue
		}
		n.state.FillingDisks = disk.Filling(n.state.FillingDisks, disk.Measure(n.cfg.Folder))
		c.Measured, c.FillingDisks = true, n.state.FillingDisks
		if len(cluster.Controllers) == 1 {
			n.machine = cluster.MachineOf(c.ControllerRecord)
		}
	}
}

// post takes in the tracker's new messages.
func (n *Notifier) post(messages []*tugv1.AlertMessage) {
	n.state.Open = n.tracker.Open()
	for _, m := range messages {
		n.cfg.Log.Info("alert", "id", idOf(m), "text", titleOf(m))
	}
	n.enqueue(messages, n.listeners()...)
}

// revise gives the state a new revision if it has changed, and brings the copy up to date.
func (n *Notifier) revise() error {
	if !proto.Equal(n.state, n.saved) {
		n.state.Revision++
		n.saved = proto.CloneOf(n.state)
	}
	if n.machine == "" || len(n.listeners()) == 0 {
		return n.cfg.Copy.remove()
	}
	own := &tugv1.AlertCopy{Generation: n.cfg.Generation, Machine: n.machine, State: n.saved}
	for _, name := range n.listeners() {
		own.Receivers = append(own.Receivers, n.receivers[name])
	}
	return n.cfg.Copy.write(own)
}

// save writes the copy first, since a write to etcd on a full disk can end the process.
func (n *Notifier) save(ctx context.Context) {
	if err := n.revise(); err != nil {
		n.cfg.Log.Warn("cannot keep a copy of the alerts", "cause", err)
	}
	if n.stored == n.saved.Revision || n.cfg.Store == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	switch err := n.cfg.Store.PutAlertState(ctx, n.saved); {
	case err == nil:
		n.stored = n.saved.Revision
	case errors.Is(err, store.ErrDeposed):
		n.deposed = true
	default:
		n.cfg.Log.Warn("cannot store the alerts, so a message may be sent twice", "cause", err)
	}
}
