package notify

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

const (
	// maxOutbox bounds the messages that wait. The oldest give way.
	maxOutbox         = 200
	heartbeatInterval = time.Minute
)

var retries = wait.Backoff{First: time.Second, Max: 5 * time.Minute}

// enqueue takes over the messages.
func (n *Notifier) enqueue(messages []*tugv1.AlertMessage, receivers ...string) {
	if len(messages) == 0 || len(receivers) == 0 {
		return
	}
	for _, m := range messages {
		m.Waiting = slices.Clone(receivers)
	}
	n.state.Outbox = append(n.state.Outbox, messages...)
	excess := max(len(n.state.Outbox)-maxOutbox, 0)
	for _, m := range n.state.Outbox[:excess] {
		for _, name := range m.Waiting {
			n.delivery(name).Lost++
		}
	}
	n.state.Outbox = slices.Delete(n.state.Outbox, 0, excess)
	n.queued.Notify()
}

func (n *Notifier) delivery(name string) *tugv1.AlertDelivery {
	if n.state.Deliveries[name] == nil {
		n.state.Deliveries[name] = &tugv1.AlertDelivery{}
	}
	return n.state.Deliveries[name]
}

// forgetRemoved drops what the state has for receivers that do not exist, and the messages that no one waits for.
func (n *Notifier) forgetRemoved() {
	removed := func(name string) bool { return n.receivers[name] == nil }
	maps.DeleteFunc(n.state.Deliveries, func(name string, _ *tugv1.AlertDelivery) bool { return removed(name) })
	n.state.Outbox = slices.DeleteFunc(n.state.Outbox, func(m *tugv1.AlertMessage) bool {
		m.Waiting = slices.DeleteFunc(m.Waiting, removed)
		return len(m.Waiting) == 0
	})
}

// serveReceivers gives each receiver a goroutine of its own, so that none delays another. It takes mu.
func (n *Notifier) serveReceivers(ctx context.Context) {
	var serving sync.WaitGroup
	defer serving.Wait()
	stops := map[*tugv1.AlertReceiver]context.CancelFunc{}
	for ctx.Err() == nil {
		n.mu.Lock()
		receivers, edited := maps.Clone(n.receivers), n.edited.Next()
		n.mu.Unlock()
		for r, stop := range stops {
			if receivers[r.Name] != r {
				stop()
				delete(stops, r)
			}
		}
		for _, r := range receivers {
			if stops[r] == nil {
				var own context.Context
				own, stops[r] = context.WithCancel(ctx)
				serving.Go(func() { n.serve(own, r) })
			}
		}
		select {
		case <-edited:
		case <-ctx.Done():
		}
	}
}

// serve sends one receiver its heartbeats, or its messages in order, until ctx ends. It takes mu.
func (n *Notifier) serve(ctx context.Context, r *tugv1.AlertReceiver) {
	for backoff := retries; ctx.Err() == nil; {
		queued := n.queued.Next()
		m := n.next(r)
		if m == nil && !isHeartbeat(r) {
			select {
			case <-queued:
			case <-ctx.Done():
			}
			continue
		}
		var pause time.Duration
		if result := n.attempt(ctx, r, m); result.final() {
			backoff.Reset()
		} else {
			pause = max(backoff.Next(), result.retryAfter)
		}
		if isHeartbeat(r) && (pause == 0 || pause > heartbeatInterval) {
			pause = heartbeatInterval
		}
		wait.Sleep(ctx, pause)
	}
}

// next returns the oldest message that waits for a receiver, or nil. It takes mu.
func (n *Notifier) next(r *tugv1.AlertReceiver) *tugv1.AlertMessage {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.IndexFunc(n.state.Outbox, func(m *tugv1.AlertMessage) bool { return slices.Contains(m.Waiting, r.Name) })
	if i < 0 || n.deposed || n.receivers[r.Name] != r {
		return nil
	}
	return n.state.Outbox[i]
}

// attempt makes one request, and records how it went. It takes mu.
func (n *Notifier) attempt(ctx context.Context, r *tugv1.AlertReceiver, m *tugv1.AlertMessage) result {
	result := n.sender.send(ctx, r, m)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.record(ctx, r, m, result)
	return result
}

// record takes the result of a request. m is nil unless that was for a message in the outbox.
func (n *Notifier) record(ctx context.Context, r *tugv1.AlertReceiver, m *tugv1.AlertMessage, result result) {
	if n.receivers[r.Name] != r || ctx.Err() != nil && !result.final() {
		return
	}
	d := n.delivery(r.Name)
	news := result.problem != d.Problem
	if news && result.problem != "" {
		n.cfg.Log.Warn("a receiver of alerts fails", "receiver", r.Name, "cause", result.problem)
	}
	d.Problem, d.Refused = result.problem, result.refused
	if result.problem == "" {
		d.AcceptedAt = timestamppb.Now()
		// A heartbeat that goes as well as the last is not worth a write.
		if saved := n.saved.Deliveries[r.Name]; isHeartbeat(r) && !news && saved != nil {
			saved.AcceptedAt = d.AcceptedAt
		}
	}
	if m != nil && result.final() && slices.Contains(n.state.Outbox, m) {
		m.Waiting = slices.DeleteFunc(m.Waiting, func(name string) bool { return name == r.Name })
		n.forgetRemoved()
		if result.refused {
			d.Lost++
		}
	}
	n.save(ctx)
}
