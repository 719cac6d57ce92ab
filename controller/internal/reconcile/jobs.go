package reconcile

import (
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// awaitedRun returns an earlier run of a job that must end before the slot gets a new container, or nil.
// The time is when that wait ends by itself, or zero.
//
// A migration that is cut short, or that runs twice at once, can ruin a database. So only a deploy
// stops a run, and only one that has outlasted the timeout of its own release and can be told to stop.
func (s *slot) awaitedRun() (run *tugv1.Container, until time.Time) {
	for _, old := range s.old {
		if !model.OnlyInDeploys(s.d.DefinitionOf(old)) || !s.d.MayBeRunning(old) {
			continue
		}
		switch deadline := s.d.Releases[old.Release].GetDeadline().AsTime(); {
		case !s.d.World.Online(old.Replica.Node):
			// A record that starts nothing need not wait for a node that may never return.
			if !s.skipsJob() {
				return old, time.Time{}
			}
		case targets.Leaving(old):
		case s.d.SkipsJobs():
			return old, time.Time{}
		case s.d.World.Now.Before(deadline):
			return old, deadline
		}
	}
	return nil, time.Time{}
}

// skipsJob reports whether the target is a job whose new container is not to be started. Only a deploy runs a
// job: not a rebound port, a rollback or a restore. A job that has triggers gets only a stand-in.
// A hook that has waited for its stopped service runs when that is started.
func (s *slot) skipsJob() bool {
	return s.triggered() || model.OnlyInDeploys(s.service.definition) && (!s.d.Deploying() && !s.target.GetDue() || s.d.SkipsJobs())
}

// finishedElsewhere reports whether a container on another node has done what the target is to do.
func (s *slot) finishedElsewhere(old *tugv1.Container) bool {
	r := s.target.Replica
	same := old.Release == s.target.Release || (old.Replica.ConfigHash == r.ConfigHash && !s.d.ExitedEarly(old))
	return old.Phase == tugv1.Phase_PHASE_DONE && old.Replica.Node != r.Node && same && !model.IsReplicaHook(s.service.definition)
}
