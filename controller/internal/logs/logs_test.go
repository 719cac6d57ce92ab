package logs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// A world is some nodes with their containers, and the controller's view of them.
type world struct {
	*testing.T
	mu         sync.Mutex
	changed    wait.Broadcast
	containers []*container
	down, old  map[string]bool
	dropped    map[string]*timestamppb.Timestamp
	openRuns   []string
	gone       bool
	printed    []string
}

type container struct {
	node  string
	log   *tugv1.ContainerLog
	lines []*tugv1.LogLine
	// foreign means that the controller never put it there.
	foreign bool
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(&world{T: t, down: map[string]bool{}, old: map[string]bool{}}) })
}

// do makes a change after a while, and lets the followers see it.
func (w *world) do(change func()) {
	time.Sleep(2 * time.Minute)
	w.mu.Lock()
	change()
	w.changed.Notify()
	w.mu.Unlock()
	synctest.Wait()
}

func (w *world) add(node, service string, release uint64) *container {
	c := &container{node: node, log: &tugv1.ContainerLog{
		Id: fmt.Sprint(len(w.containers)), Key: &tugv1.ContainerKey{Service: service, Slot: 1},
		Release: release, CreatedAt: timestamppb.Now(),
	}}
	c.log.Key.ConfigHash, w.containers = c.log.Id, append(w.containers, c)
	return c
}

func (w *world) start(node, service string, release uint64) (c *container) {
	w.do(func() { c = w.add(node, service, release) })
	return c
}

func (c *container) write(texts string) {
	for text := range strings.FieldsSeq(texts) {
		c.lines = append(c.lines, &tugv1.LogLine{Time: timestamppb.Now(), Text: []byte(text)})
	}
}

func (c *container) remove() { c.log.RemovedAt = timestamppb.Now() }

func (w *world) say(c *container, texts string) { w.do(func() { c.write(texts) }) }

func (w *world) view() (View, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	v := View{
		Owner: &tugv1.LogOwner{Project: "shop"}, Nodes: map[string]*NodeView{},
		OpenRuns: w.openRuns, Gone: w.gone, Changed: w.changed.Next(),
	}
	for _, c := range slices.DeleteFunc(slices.Clone(w.containers), func(c *container) bool { return c.foreign }) {
		node, ran := &tugv1.Node{Name: c.node, Online: !w.down[c.node], Level: 2}, time.Now()
		if w.old[c.node] {
			node.Level = 1
		}
		if c.log.RemovedAt != nil {
			ran = c.log.RemovedAt.AsTime()
		}
		n := v.add(node, c.log.Key.Service, ran)
		if n.History = fmt.Append(n.History, c.log.Id, c.log.RemovedAt != nil); c.log.RemovedAt == nil {
			n.Containers = append(n.Containers, Container{Log: &tugv1.ContainerLog{Id: c.log.Id, Key: c.log.Key, Release: c.log.Release}})
		}
	}
	return v, nil
}

func (w *world) read(
	ctx context.Context, node string, request func(string) *tugv1.SessionResponse, handle func(*tugv1.SendLogsRequest) error,
) (string, error) {
	message, sent := request("id"), -1
	for {
		w.mu.Lock()
		part, more := &tugv1.SendLogsRequest{}, false
		down, changed := w.down[node], w.changed.Next()
		for _, c := range w.containers {
			if list := message.GetListLogs(); list != nil && c.node == node {
				if c.log.RemovedAt == nil || !c.log.RemovedAt.AsTime().Before(list.Since.AsTime()) {
					part.Logs, part.Dropped = append(part.Logs, proto.CloneOf(c.log)), w.dropped
				}
			} else if order := message.GetLogs(); proto.Equal(order.GetContainer(), c.log.Key) {
				part.Lines, part.DroppedBefore = c.choose(order.Options, sent), c.log.DroppedBefore
				sent, more = len(c.lines), order.Options.Follow && c.log.RemovedAt == nil
			}
		}
		w.mu.Unlock()
		if down {
			return "it is down", nil
		}
		if err := handle(part); err != nil || !more {
			return "", err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func (c *container) choose(options *tugv1.LogsOptions, sent int) []*tugv1.LogLine {
	lines := slices.DeleteFunc(slices.Clone(c.lines[max(sent, 0):]), func(l *tugv1.LogLine) bool {
		return l.Time.AsTime().Before(options.Since.AsTime())
	})
	if options.Tail != nil && sent < 0 {
		return lines[max(len(lines)-int(*options.Tail), 0):]
	}
	return lines
}

// ask starts a query, and returns a channel that is closed when it has ended.
func (w *world) ask(request *tugv1.LogsRequest) <-chan struct{} {
	time.Sleep(2 * time.Minute)
	w.printed = nil
	q := &Query{Request: request, View: w.view, Read: w.read, Send: func(m *tugv1.LogsResponse) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, line := range m.Lines {
			w.printed = append(w.printed, string(line.Text))
		}
		for what, is := range map[string]bool{"unread": m.Problem != "", "dropped": m.DroppedBefore != nil, "old": m.KeepsNone} {
			if is {
				w.printed = append(w.printed, fmt.Sprintf("(%s:%s@%s)", what, m.Service, m.Node))
			}
		}
		return nil
	}}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		view, _ := w.view()
		if err := q.Run(w.Context(), view); err != nil && w.Context().Err() == nil {
			w.Error(err)
		}
	}()
	synctest.Wait()
	return ended
}

func (w *world) shows(want string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if got := strings.Join(w.printed, " "); got != want {
		w.Errorf("got %q, want %q", got, want)
	}
}

func (w *world) answers(request *tugv1.LogsRequest, want string) {
	w.Helper()
	<-w.ask(request)
	w.shows(want)
}

func tail(lines uint32, follow bool) *tugv1.LogsRequest {
	return &tugv1.LogsRequest{Options: &tugv1.LogsOptions{Tail: &lines, Follow: follow}}
}

// history has web move from a to b in release 2, beside db.
func (w *world) history() (old, web *container) {
	old, db := w.start("a", "web", 1), w.start("c", "db", 1)
	w.say(old, "w1 w2")
	w.say(db, "d1")
	web = w.start("b", "web", 2)
	w.say(web, "w3")
	w.say(old, "w4")
	w.do(old.remove)
	w.say(db, "d2")
	return old, web
}

func TestReplacedContainersAreMergedAndChosen(t *testing.T) {
	inWorld(t, func(w *world) {
		w.history()
		w.say(w.start("b", "web-pre_start-0", 3), "hook")
		w.answers(&tugv1.LogsRequest{}, "w1 w2 d1 w3 w4 d2 hook")
		w.answers(&tugv1.LogsRequest{Services: []string{"web"}}, "w1 w2 w3 w4 hook")
		w.answers(&tugv1.LogsRequest{Release: 2}, "w3")
		w.answers(tail(1, false), "w3 d2 hook")
		w.answers(tail(3, false), "w2 d1 w3 w4 d2 hook")
		w.answers(tail(0, false), "")
	})
}

func TestTwoHundredReleasesDoNotFloodATail(t *testing.T) {
	inWorld(t, func(w *world) {
		var all []string
		for i := range 200 {
			c := w.start(fmt.Sprint("node", i%3), "web", uint64(i+1))
			w.do(func() { c.write(fmt.Sprint(i)); c.remove() })
			all = append(all, fmt.Sprint(i))
		}
		w.answers(tail(2, false), "198 199")
		w.answers(&tugv1.LogsRequest{}, strings.Join(all, " "))
	})
}

func TestWhatIsMissingIsSaid(t *testing.T) {
	inWorld(t, func(w *world) {
		old, _ := w.history()
		web := &tugv1.LogsRequest{Services: []string{"web"}}
		w.down["a"] = true
		w.answers(web, "(unread:@a) w3")
		w.answers(&tugv1.LogsRequest{Services: []string{"db"}}, "d1 d2")
		w.down["a"], w.old["c"] = false, true
		w.answers(&tugv1.LogsRequest{Services: []string{"db"}}, "(old:@c) d1 d2")

		old.log.DroppedBefore = old.lines[0].Time
		w.answers(web, "(dropped:web@a) w1 w2 w3 w4")
		web.Options = tail(2, false).Options
		w.dropped, w.old["b"] = map[string]*timestamppb.Timestamp{"web": old.log.CreatedAt}, false
		w.answers(web, "w3 w4")
		web.Release, web.Options, w.containers = 1, nil, w.containers[:1]
		w.answers(web, "(dropped:web@a) (dropped:web@a) w1 w2 w4")
	})
}

func TestANodeAnswersOnlyForWhatItRan(t *testing.T) {
	inWorld(t, func(w *world) {
		w.say(w.start("a", "web", 1), "own")
		other := w.start("a", "db", 1)
		w.do(func() { other.foreign = true; other.write("other") })
		w.answers(&tugv1.LogsRequest{}, "own")
	})
}

func TestAFollowerGetsEachLineOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		_, web := w.history()
		request := tail(5, true)
		request.Services = []string{"web"}
		ended := w.ask(request)
		w.shows("w3")
		w.say(web, "x1 x2")
		w.do(func() { w.down["b"] = true })
		w.do(func() { web.write("x3"); web.remove() })
		w.printed = slices.DeleteFunc(w.printed, func(s string) bool { return strings.HasPrefix(s, "(unread") })
		w.do(func() { w.down["b"] = false })
		w.shows("w3 x1 x2 x3")
		// This one comes and goes between two views.
		w.do(func() { c := w.add("d", "web", 3); c.write("1 2 3 4 5 6"); c.remove() })
		last := w.start("a", "web", 4)
		w.do(func() { last.write("bye"); last.remove(); w.gone = true })
		<-ended
		w.shows("w3 x1 x2 x3 1 2 3 4 5 6 bye")
	})
}

func TestARunIsFollowedFromItsFirstLineToItsEnd(t *testing.T) {
	inWorld(t, func(w *world) {
		w.say(w.start("a", "job", 1), "another")
		w.openRuns = []string{"7"}
		request := &tugv1.LogsRequest{Run: "7", Options: &tugv1.LogsOptions{Follow: true}}
		ended := w.ask(request)
		var run *container
		w.do(func() { run = w.add("a", "job", 1); run.log.Run = "7"; run.write("first") })
		w.shows("first")
		w.do(func() { run.write("last"); run.remove(); w.openRuns = nil })
		<-ended
		w.shows("first last")
		w.answers(request, "first last")
	})
}

// Each stream is in order of time, but lines share times and the streams are not in step.
func TestACursorResumesAtTheNextLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lines []*tugv1.LogLine
		clocks := map[bool]int64{}
		for range rapid.IntRange(1, 30).Draw(t, "lines") {
			stderr := rapid.Bool().Draw(t, "stderr")
			if len(lines) > 0 {
				clocks[stderr] += rapid.Int64Range(0, 2).Draw(t, "step")
			}
			lines = append(lines, &tugv1.LogLine{Stderr: stderr, Time: timestamppb.New(time.Unix(1e9, clocks[stderr]))})
		}
		var c cursor
		sent := rapid.IntRange(1, len(lines)).Draw(t, "sent")
		for _, line := range lines[:sent] {
			c.advance(line, false)
		}
		since := c.since()
		got := slices.DeleteFunc(slices.Clone(lines), func(l *tugv1.LogLine) bool { return l.Time.AsTime().Before(since) || c.skip(l) })
		if !slices.Equal(got, lines[sent:]) {
			t.Fatalf("it resumes with %v", got)
		}
	})
}
