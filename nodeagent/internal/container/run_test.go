package container

import (
	"encoding/json"
	"errors"
	"log/slog"
	"testing"
	"time"

	docker "github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

func TestHowARunEnds(t *testing.T) {
	began := time.Unix(1000, 0)
	show := func(c *Container, state docker.ContainerState, after time.Duration, exits ...engine.Exit) {
		found := &engine.Container{ID: "id", State: state, StartedAt: began, Exits: exits}
		c.Observe(Inspection{ID: "id", At: began.Add(after), Docker: found}, slog.New(slog.DiscardHandler))
		c.ReviewRun(began.Add(after))
	}
	exits := func(after time.Duration, code int32, unsignalled bool) func(*Container) {
		return func(c *Container) {
			show(c, docker.StateExited, after, engine.Exit{At: began.Add(after), Code: code, Unsignalled: unsignalled})
		}
	}
	for name, test := range map[string]struct {
		then func(*Container)
		want tugv1.JobRunState
	}{
		"it goes on":           {func(c *Container) { show(c, docker.StateRunning, time.Second) }, 0},
		"it succeeds":          {exits(time.Second, 0, true), tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED},
		"it fails":             {exits(time.Second, 3, true), tugv1.JobRunState_JOB_RUN_STATE_FAILED},
		"Docker stops it":      {exits(time.Second, 0, false), tugv1.JobRunState_JOB_RUN_STATE_LOST},
		"it ends before a cut": {exits(time.Hour, 0, true), tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED},
		"nothing is left of it": {
			func(c *Container) { c.ReviewRun(began) }, tugv1.JobRunState_JOB_RUN_STATE_LOST,
		},
		"Docker refuses it": {func(c *Container) {
			c.History.RecordRefusal(errors.New("no such file"), began)
			c.ReviewRun(began)
		}, tugv1.JobRunState_JOB_RUN_STATE_FAILED},
		"it times out, and obeys the signal": {func(c *Container) {
			if show(c, docker.StateRunning, time.Minute); c.Overdue() {
				exits(time.Minute, 0, false)(c)
			}
		}, tugv1.JobRunState_JOB_RUN_STATE_TIMED_OUT},
	} {
		t.Run(name, func(t *testing.T) {
			first := &Container{}
			first.Assign(&tugv1.ContainerPlan{RunOnce: true, Run: &tugv1.RunOrder{Timeout: durationpb.New(time.Minute)}}, began)
			if first.ReviewRun(began); first.Finished() {
				t.Fatal("it has ended before its start")
			}
			first.History.Run.Claimed = true

			// The next agent knows only what was saved.
			c := &Container{Plan: first.Plan}
			saved, err := json.Marshal(first.History)
			if err = errors.Join(err, json.Unmarshal(saved, &c.History)); err != nil {
				t.Fatal(err)
			}
			test.then(c)
			if got := c.Status().GetOutcome().GetState(); got != test.want || c.Finished() != (got != 0) {
				t.Errorf("got %v, finished %t; want %v", got, c.Finished(), test.want)
			}
		})
	}
}
