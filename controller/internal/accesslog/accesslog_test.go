package accesslog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// A cluster is ingress nodes that answer as agents do, two entries at a time.
type cluster struct {
	mu      sync.Mutex
	plans   Plans
	changed chan struct{}
	logs    map[string][]*tugv1.AccessEntry
	down    map[string]bool
	// shown has each entry's node and path, and each gap.
	shown []string
}

func newCluster(nodes ...string) *cluster {
	c := &cluster{plans: Plans{}, changed: make(chan struct{}), logs: map[string][]*tugv1.AccessEntry{}, down: map[string]bool{}}
	for _, node := range nodes {
		c.plans[node] = planOf("1", "shop.test")
	}
	return c
}

func planOf(id string, hosts ...string) *tugv1.NodePlan {
	return &tugv1.NodePlan{ProjectId: id, Routes: []*tugv1.RoutePlan{{Route: &tugv1.Route{Hosts: hosts}}}}
}

func (c *cluster) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
}

func (c *cluster) replan(plans Plans) {
	c.change(func() {
		close(c.changed)
		c.plans, c.changed = plans, make(chan struct{})
	})
}

func (c *cluster) log(node string, at time.Time, host, path string) {
	c.change(func() {
		c.logs[node] = append(c.logs[node], &tugv1.AccessEntry{Time: timestamppb.New(at), Node: "forged", Host: host, Path: path})
	})
}

func (c *cluster) read(
	ctx context.Context, node string, order *tugv1.AccessLogOrder, handle func(*tugv1.SendAccessLogRequest) error,
) (string, error) {
	for since := order.Options.Since; ; {
		var (
			entries []*tugv1.AccessEntry
			down    bool
		)
		c.change(func() { entries, down = slices.Clone(c.logs[node]), c.down[node] })
		if down {
			return "down", nil
		}
		entries = slices.DeleteFunc(entries, func(e *tugv1.AccessEntry) bool { return e.Time.AsTime().Before(since.AsTime()) })
		parts := []*tugv1.SendAccessLogRequest{{}}
		if len(entries) > 0 {
			since = timestamppb.New(entries[len(entries)-1].Time.AsTime().Add(1))
		}
		if order.Options.Tail != nil {
			entries = entries[max(len(entries)-int(*order.Options.Tail), 0):]
			parts[0].Count = uint32(len(entries))
		}
		for batch := range slices.Chunk(entries, 2) {
			parts = append(parts, &tugv1.SendAccessLogRequest{Entries: batch})
		}
		for _, part := range append(parts, &tugv1.SendAccessLogRequest{Resume: since}) {
			if err := handle(part); err != nil {
				return "", err
			}
		}
		if !order.Options.Follow || !wait.Sleep(ctx, 200*time.Millisecond) {
			return "", ctx.Err()
		}
	}
}

func (c *cluster) run(ctx context.Context, options *tugv1.LogsOptions) error {
	return Query{
		Request: &tugv1.ReadAccessLogRequest{Options: options},
		Read:    c.read,
		Plans: func() (plans Plans, changed <-chan struct{}, _ error) {
			c.change(func() { plans, changed = c.plans, c.changed })
			return plans, changed, nil
		},
		Send: func(message *tugv1.ReadAccessLogResponse) error {
			for _, e := range message.Entries {
				c.shown = append(c.shown, e.Node+e.Path)
			}
			if gap := message.Gap; gap != nil {
				c.shown = append(c.shown, gap.Node+":"+gap.Problem)
			}
			return nil
		},
	}.Run(ctx)
}

func TestTheTailIsThatOfAllNodesInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := []string{"a", "b", "c"}
		c := newCluster(nodes...)
		var want []string
		for i, node := range rapid.SliceOfN(rapid.SampledFrom(nodes), 0, 30).Draw(t, "nodes") {
			c.log(node, time.Unix(int64(i), 0), "shop.test", fmt.Sprint("/", i))
			want = append(want, fmt.Sprint(node, "/", i))
		}
		options := &tugv1.LogsOptions{Tail: rapid.Ptr(rapid.Uint32Max(35), true).Draw(t, "tail")}
		if options.Tail != nil {
			want = want[max(len(want)-int(*options.Tail), 0):]
		}
		if err := c.run(t.Context(), options); err != nil || !slices.Equal(c.shown, want) {
			t.Fatalf("got %v, %v, want %v", c.shown, err, want)
		}
	})
}

func TestANodeCannotSpeakForAnothersHosts(t *testing.T) {
	c := newCluster("a")
	c.plans["b"] = planOf("1", "admin.test", "*.admin.test")
	for i, host := range []string{"shop.test", "admin.test", "x.admin.test", "former.test"} {
		c.log("a", time.Unix(int64(i), 0), host, "/"+host)
	}
	c.log("b", time.Unix(9, 0), "x.admin.test", "/own")
	if err := c.run(t.Context(), nil); err != nil || strings.Join(c.shown, " ") != "a/shop.test a/former.test b/own" {
		t.Errorf("got %v, %v", c.shown, err)
	}
}

func TestFollowingGoesOnThroughAbsencesUntilTheNameIsAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster("a", "b")
		request := func(node, path string, pause time.Duration) {
			c.log(node, time.Now(), "shop.test", path)
			time.Sleep(pause)
		}
		request("a", "/old", time.Second)
		request("b", "/old", time.Second)
		request("a", "/tail", time.Second)
		c.down["b"] = true
		ended := make(chan error)
		go func() { ended <- c.run(t.Context(), &tugv1.LogsOptions{Follow: true, Tail: new(uint32(1))}) }()
		time.Sleep(5100 * time.Millisecond)
		request("b", "/while-down", 5*time.Second)
		c.change(func() { c.down["b"] = false })
		time.Sleep(5 * time.Second)
		for i := range 4 {
			request([]string{"b", "a"}[i%2], fmt.Sprint("/", i), 30*time.Millisecond)
		}
		time.Sleep(time.Second)
		c.change(func() { c.down["a"] = true })
		request("a", "/again", 5*time.Second)
		c.change(func() { c.down["a"] = false })
		c.replan(Plans{"a": planOf("1", "shop.test"), "c": planOf("1", "shop.test")})
		time.Sleep(5 * time.Second)
		request("b", "/unplanned", time.Second)
		request("c", "/joined", time.Second)
		c.replan(Plans{"a": planOf("2", "shop.test")})

		want := "b:down a/tail b/while-down b/0 a/1 b/2 a/3 a:down a/again c/joined"
		if err := <-ended; err != nil || strings.Join(c.shown, " ") != want {
			t.Errorf("got  %v, %v\nwant %s", c.shown, err, want)
		}
	})
}
