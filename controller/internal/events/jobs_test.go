package events

import (
	"slices"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAFailingJobPushesOutOnlyItsOwnEvents(t *testing.T) {
	log, now := NewLog(nil), time.Unix(0, 0)
	others := []*tugv1.Event{
		{Kind: tugv1.EventKind_EVENT_KIND_REPLICA, Project: "shop", Service: "web"},
		OfJobRun("shop", &tugv1.JobRun{Job: "nightly"}),
	}
	for _, event := range others {
		log.Add(event, now)
	}
	for range maxKept + 10 {
		now = now.Add(time.Minute)
		log.Add(OfJobRun("shop", &tugv1.JobRun{Job: "minutely"}), now)
	}
	if kept := log.After(0); len(kept) != maxKept || !slices.Equal(kept[:2], others) {
		t.Errorf("%d events are kept, beginning with %v", len(kept), kept[:2])
	}
}
