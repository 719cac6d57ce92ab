package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/alerts"
	"github.com/tugctl/tug/controller/internal/seal"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// rig is a store, a cluster of nodes, and the receivers' side of the network.
type rig struct {
	*Notifier
	t     *testing.T
	stop  func()
	terms int
	copy  string

	lock      sync.Mutex
	known     map[string]*tugv1.AlertReceiver
	etcd      *tugv1.AlertState
	writes    int
	failWrite error
	online    map[string]bool
	// answers has each host's status. It is 200 unless set, and below zero for none.
	answers  map[string]int
	requests map[string][]time.Time
	accepted map[string][]jsonMessage
}

func (r *rig) with(f func()) {
	r.lock.Lock()
	defer r.lock.Unlock()
	f()
}

func (r *rig) AlertReceivers(context.Context) ([]*tugv1.AlertReceiver, error) {
	return model.InKeyOrder(r.known), nil
}

func (r *rig) PutAlertReceiver(_ context.Context, receiver *tugv1.AlertReceiver) error {
	r.known[receiver.Name] = receiver
	return nil
}

func (r *rig) DeleteAlertReceiver(_ context.Context, name string) error {
	delete(r.known, name)
	return nil
}

func (r *rig) AlertState(context.Context) (*tugv1.AlertState, error) {
	return proto.CloneOf(r.etcd), nil
}

func (r *rig) PutAlertState(_ context.Context, state *tugv1.AlertState) (err error) {
	r.with(func() {
		if err = r.failWrite; err == nil {
			r.etcd, r.writes = proto.CloneOf(state), r.writes+1
		}
	})
	return err
}

func (r *rig) cluster() (*alerts.Cluster, error) {
	c := &alerts.Cluster{Now: time.Now(), Controllers: []alerts.Controller{{ControllerRecord: &tugv1.ControllerRecord{Id: "1", Name: "one"}}}}
	r.with(func() {
		for name, online := range r.online {
			c.Nodes = append(c.Nodes, alerts.Node{Node: &tugv1.Node{Name: name, Online: online}, Seen: true})
		}
	})
	slices.SortFunc(c.Nodes, func(a, b alerts.Node) int { return strings.Compare(a.Name, b.Name) })
	return c, nil
}

func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	host, code := request.URL.Host, http.StatusOK
	r.with(func() {
		r.requests[host] = append(r.requests[host], time.Now())
		var m jsonMessage
		if r.answers[host] != 0 {
			code = r.answers[host]
		} else if json.NewDecoder(request.Body).Decode(&m) == nil {
			r.accepted[host] = append(r.accepted[host], m)
		}
	})
	if code < 0 {
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
	header := http.Header{}
	if code == http.StatusTooManyRequests {
		header.Set("Retry-After", "600")
	}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(""))}, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, script func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			t: t, stop: func() {}, known: map[string]*tugv1.AlertReceiver{}, etcd: &tugv1.AlertState{},
			online: map[string]bool{}, answers: map[string]int{}, requests: map[string][]time.Time{}, accepted: map[string][]jsonMessage{},
		}
		r.elect()
		defer func() { r.stop() }()
		script(r)
	})
}

func (r *rig) elect() {
	r.stop()
	r.terms++
	cfg := Config{
		Store: r, Look: r.cluster, Generation: 1, IDPrefix: fmt.Sprint(r.terms), Controller: "1", Transport: r,
		Log: slog.New(slog.DiscardHandler),
	}
	if r.copy != "" {
		key, err := seal.New(make([]byte, seal.KeySize))
		must(r.t, err)
		cfg.Copy = &Copy{Path: r.copy, Key: key}
	}
	n, err := New(r.t.Context(), cfg)
	must(r.t, err)
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	r.Notifier, r.stop = n, func() {
		cancel()
		running.Wait()
	}
}

func (r *rig) add(name string, format tugv1.AlertFormat, answer int) {
	r.answer(name, answer)
	must(r.t, r.SetReceiver(r.t.Context(), &tugv1.AlertReceiver{Name: name, Url: "https://" + name + "/hunter2", Format: format}))
}

func (r *rig) answer(name string, code int) { r.with(func() { r.answers[name] = code }) }

// set changes a node, and waits for its message.
func (r *rig) set(node string, online bool) {
	r.with(func() { r.online[node] = online })
	time.Sleep(time.Minute)
}

func (r *rig) expect(receiver string, ids ...string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	r.with(func() {
		for _, m := range r.accepted[receiver] {
			got = append(got, m.ID)
		}
	})
	if !slices.Equal(got, ids) {
		r.t.Fatalf("%s has accepted %q, want %q", receiver, got, ids)
	}
}

func (r *rig) count(receiver string) (n int) {
	synctest.Wait()
	r.with(func() { n = len(r.requests[receiver]) })
	return n
}

const asJSON = tugv1.AlertFormat_ALERT_FORMAT_JSON

func TestMessagesWaitInOrderAcrossLeadersAndDelayNoOtherReceiver(t *testing.T) {
	run(t, func(r *rig) {
		r.add("good", asJSON, 0)
		r.add("mute", asJSON, -1)
		r.add("sick", asJSON, http.StatusBadGateway)
		r.set("a", false)
		r.expect("good", "1-1-firing")
		r.elect()
		r.set("a", true)
		r.set("b", false)
		all := []string{"1-1-firing", "1-1-resolved", "2-1-firing"}
		r.expect("good", all...)
		if list := r.Receivers(); list[1].Waiting != 3 || list[1].Delivery.Problem != "it did not answer within 10s" ||
			list[2].Delivery.Problem != "it answered 502 Bad Gateway" || strings.Contains(fmt.Sprint(list), "hunter2") {
			t.Errorf("the receivers are %v", list)
		}
		time.Sleep(time.Hour)
		if n := r.count("sick"); n > 30 {
			t.Errorf("a failing receiver got %d requests in an hour", n)
		}
		r.elect()
		r.answer("mute", 0)
		r.answer("sick", 0)
		r.add("late", asJSON, 0)
		time.Sleep(time.Hour)
		for _, name := range []string{"good", "mute", "sick"} {
			r.expect(name, all...)
		}
		r.expect("late", "2-1-firing")
		if r.stop(); len(r.etcd.Outbox) > 0 {
			t.Errorf("the outbox still has %v", r.etcd.Outbox)
		}
	})
}

func TestRetryAfterIsObeyedAndARefusalIsFinal(t *testing.T) {
	run(t, func(r *rig) {
		r.add("busy", asJSON, http.StatusTooManyRequests)
		r.add("gone", asJSON, http.StatusNotFound)
		r.set("a", false)
		time.Sleep(15 * time.Minute)
		r.elect()
		if gone := r.Receivers()[1]; r.count("busy") != 3 || r.count("gone") != 1 || !gone.Delivery.Refused || gone.Delivery.Lost != 1 {
			t.Errorf("the receivers are %v, after %d and %d requests", r.Receivers(), r.count("busy"), r.count("gone"))
		}
		r.answer("gone", 0)
		problems, err := r.Test(r.t.Context(), "")
		if must(r.t, err); problems["gone"] != "" || problems["busy"] == "" || r.Receivers()[1].Delivery.Refused {
			t.Errorf("a test gives %q, and leaves %v", problems, r.Receivers())
		}
	})
}

func TestTheOutboxIsBounded(t *testing.T) {
	run(t, func(r *rig) {
		r.add("sick", asJSON, http.StatusBadGateway)
		r.with(func() {
			for i := range maxOutbox + 5 {
				r.online[fmt.Sprint("n", i)] = false
			}
		})
		time.Sleep(time.Minute)
		if sick := r.Receivers()[0]; sick.Waiting != maxOutbox || sick.Delivery.Lost != 5 {
			t.Errorf("the receiver is %v", sick)
		}
		must(r.t, r.RemoveReceiver(r.t.Context(), "sick"))
		if r.stop(); len(r.etcd.Outbox)+len(r.etcd.Deliveries) > 0 {
			t.Errorf("a removed receiver has left %d messages", len(r.etcd.Outbox))
		}
	})
}

func TestAnEtcdThatCannotWriteLosesAndRepeatsNothing(t *testing.T) {
	run(t, func(r *rig) {
		r.copy = filepath.Join(t.TempDir(), "alerts")
		r.elect()
		r.add("ops", asJSON, 0)
		r.with(func() { r.failWrite = errors.New("no space") })
		r.set("a", false)
		r.expect("ops", "2-1-firing")
		r.elect()
		time.Sleep(time.Hour)
		r.set("a", true)
		r.expect("ops", "2-1-firing", "2-1-resolved")
	})
}

func TestADeposedLeaderSendsNothing(t *testing.T) {
	run(t, func(r *rig) {
		r.add("ops", asJSON, 0)
		r.with(func() { r.failWrite = store.ErrDeposed })
		r.set("a", false)
		r.expect("ops")
	})
}

func TestHeartbeatsComeEachMinuteAndCostNoWrites(t *testing.T) {
	run(t, func(r *rig) {
		r.add("monitor", tugv1.AlertFormat_ALERT_FORMAT_HEARTBEAT, 0)
		r.set("a", false)
		var before int
		r.with(func() { before = r.writes })
		time.Sleep(time.Hour - time.Minute - time.Second)
		r.expect("monitor")
		if r.stop(); r.count("monitor") != 60 || r.writes != before {
			t.Errorf("an hour had %d heartbeats and %d writes", r.count("monitor"), r.writes-before)
		}
	})
}
