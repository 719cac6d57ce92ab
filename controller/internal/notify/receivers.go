package notify

import (
	"context"
	"crypto/rand"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const maxReceivers = 20

// errNoReceiver quotes no name, since that may be a misplaced URL.
var errNoReceiver = errdefs.NotFound.Errorf("there is no such receiver; `tugctl alert ls` lists them, and `tugctl alert add` sets one")

func isHeartbeat(r *tugv1.AlertReceiver) bool {
	return r.Format == tugv1.AlertFormat_ALERT_FORMAT_HEARTBEAT
}

// listeners returns the names of the receivers that get alerts, in order.
func (n *Notifier) listeners() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.receivers)), func(name string) bool { return isHeartbeat(n.receivers[name]) })
}

// SetReceiver stores a valid receiver. If it is new or differs, it is sent the alerts that are open.
func (n *Notifier) SetReceiver(ctx context.Context, r *tugv1.AlertReceiver) error {
	if err := checkPlainHTTP(ctx, r.Url); err != nil {
		return errdefs.Refused.Wrap(err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if proto.Equal(r, n.receivers[r.Name]) {
		return nil
	}
	if n.receivers[r.Name] == nil && len(n.receivers) >= maxReceivers {
		return errdefs.Refused.Errorf("a cluster can have %d receivers; remove one with `tugctl alert rm`", maxReceivers)
	}
	// A caller that leaves now must not part memory from etcd.
	if err := n.cfg.Store.PutAlertReceiver(context.WithoutCancel(ctx), r); err != nil {
		return errdefs.Unavailable.Wrap(err)
	}
	delete(n.receivers, r.Name)
	n.forgetRemoved()
	if n.receivers[r.Name] = r; !isHeartbeat(r) {
		n.enqueue(n.tracker.Announced(), r.Name)
	}
	n.save(ctx)
	n.edited.Notify()
	return nil
}

// RemoveReceiver forgets a receiver, and the messages that wait for it.
func (n *Notifier) RemoveReceiver(ctx context.Context, name string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.receivers[name] == nil {
		return errNoReceiver
	}
	if err := n.cfg.Store.DeleteAlertReceiver(context.WithoutCancel(ctx), name); err != nil {
		return errdefs.Unavailable.Wrap(err)
	}
	delete(n.receivers, name)
	n.forgetRemoved()
	n.save(ctx)
	n.edited.Notify()
	return nil
}

// Receivers describes the receivers in name order, each with only the scheme and the host of its URL.
func (n *Notifier) Receivers() (list []*tugv1.AlertReceiverStatus) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range model.InKeyOrder(n.receivers) {
		status := &tugv1.AlertReceiverStatus{
			Receiver: &tugv1.AlertReceiver{Name: r.Name, Format: r.Format}, Delivery: proto.CloneOf(n.state.Deliveries[r.Name]),
		}
		if u, err := url.Parse(r.Url); err == nil {
			status.Receiver.Url = u.Scheme + "://" + u.Host
		}
		for _, m := range n.state.Outbox {
			if slices.Contains(m.Waiting, r.Name) {
				status.Waiting++
			}
		}
		list = append(list, status)
	}
	return list
}

// Test sends a receiver, or with "" each, one message outside its queue. It returns their problems, by name.
func (n *Notifier) Test(ctx context.Context, name string) (map[string]string, error) {
	n.mu.Lock()
	chosen := maps.Clone(n.receivers)
	n.mu.Unlock()
	maps.DeleteFunc(chosen, func(other string, _ *tugv1.AlertReceiver) bool { return name != "" && other != name })
	if len(chosen) == 0 {
		return nil, errNoReceiver
	}
	m := &tugv1.AlertMessage{Time: timestamppb.Now(), Alert: &tugv1.Alert{
		Id: strings.ToLower(rand.Text()), Kind: testKind, Since: timestamppb.Now(), Summary: "this receiver gets Tug's alerts",
	}}
	problems := map[string]string{}
	var testing sync.WaitGroup
	for _, r := range chosen {
		testing.Go(func() {
			result := n.sender.send(ctx, r, m)
			n.mu.Lock()
			defer n.mu.Unlock()
			problems[r.Name] = result.problem
			n.record(ctx, r, nil, result)
		})
	}
	testing.Wait()
	return problems, nil
}
