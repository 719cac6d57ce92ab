package engine

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/docker/docker/api/types/events"
)

func event(action, id string, at time.Time) events.Message {
	action, code, _ := strings.Cut(action, ":")
	return events.Message{Action: events.Action(action), TimeNano: at.UnixNano(), Actor: events.Actor{ID: id, Attributes: map[string]string{"exitCode": code}}}
}

func TestWhichReplayedExitsAreOwn(t *testing.T) {
	overflow := strings.Repeat("exec_start ", dockerBacklog)
	for _, tc := range []struct {
		name, actions string
		own           bool
	}{
		{"by itself", "start die:0", true},
		{"stopped", "start kill die:0", false},
		{"stopped in an earlier run", "start kill die:0 start die:1", true},
		{"killed behind Docker's back", "start die:137", false},
		{"out of memory", "start oom die:137", true},
		{"its signal may have been dropped", overflow + "die:0", false},
		{"its whole run is in a full backlog", overflow + "start die:0", true},
	} {
		at := time.Unix(1000, 0)
		var past []events.Message
		for action := range strings.FieldsSeq(tc.actions) {
			at = at.Add(time.Millisecond)
			past = append(past, event(action, "c", at))
		}
		j := newJournal()
		for range 2 {
			j.replay(past, func(events.Message) bool { return true }, at.Add(time.Second))
		}
		exits, ok := j.exits(t.Context(), "c", time.Time{}, at)
		if !ok || len(exits) != strings.Count(tc.actions, "die") || exits[len(exits)-1].Own() != tc.own {
			t.Errorf("%s: got %+v, want own = %v", tc.name, exits, tc.own)
		}
	}
}

func TestExitsWaitForTheirEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, finished := newJournal(), time.Now()
		time.AfterFunc(time.Second, func() { j.record(event("die:3", "c", time.Now())) })
		if exits, ok := j.exits(t.Context(), "c", time.Time{}, finished); !ok || exits[0].Code != 3 {
			t.Errorf("got %+v, %v", exits, ok)
		}
		if _, ok := j.exits(t.Context(), "other", time.Time{}, finished); ok {
			t.Error("an exit without an event counts as seen")
		}
	})
}

func TestAStartLastsUntilItsEvent(t *testing.T) {
	j, live := newJournal(), time.Unix(1e9, 0)
	j.replay(nil, nil, live)
	startedAt, now := live.Add(time.Second), live.Add(time.Minute)
	if took := j.startTook("c", live.Add(-time.Hour), now); took != 0 {
		t.Errorf("a start from before the journal took %v", took)
	}
	if took := j.startTook("c", startedAt, now); took != now.Sub(startedAt) {
		t.Errorf("a start whose event is still to come took %v", took)
	}
	j.record(events.Message{Action: events.ActionStart, Actor: events.Actor{ID: "c"}, TimeNano: startedAt.Add(3 * time.Second).UnixNano()})
	if took := j.startTook("c", startedAt, now); took != 3*time.Second {
		t.Errorf("got %v", took)
	}
}
