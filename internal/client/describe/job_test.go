package describe

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestTheTimesOfARunAreInOneZone(t *testing.T) {
	triggers := &tugv1.Triggers{Schedules: []*tugv1.JobSchedule{
		{Cron: "0 3 * * *", Timezone: "Europe/Paris"}, {Cron: "0 9 * * *", Timezone: "Asia/Tokyo"},
	}}
	at := time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)
	run := &tugv1.JobRun{Due: timestamppb.New(at), StartedAt: timestamppb.New(at.Add(time.Minute))}
	if due, started := RunTimes(triggers, run); due != "2027-01-04 09:00 JST" || started != "2027-01-04 09:01 JST" {
		t.Errorf("it was due at %s, and started at %s", due, started)
	}
	run.Due = nil
	if due, started := RunTimes(triggers, run); due != "" || started != "2027-01-04 01:01 CET" {
		t.Errorf("a run on request was due at %q, and started at %s", due, started)
	}
}
