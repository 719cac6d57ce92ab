package chaos

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
)

// promises are checked after every fault. The first promise, that a file means what
// it does to Docker Compose, is test/differential's.
var promises = []struct {
	name  string
	check func(*world, *episode) error
}{
	{"promise 2, deploy exits with 0 only when its release is serving", exitsTruthfully},
	{"promise 2, a clean status means that callers are served", statusIsTruthful},
	{"promise 3, only what changed restarts", restartsOnlyChanges},
	{"promise 4, a rolling release drops no request and a failed one leaves the old serving", releasesSafely},
	{"promise 5, data is never lost or swapped", keepsData},
	{"promise 5, data that moves has one writer, starts whole, and loses no write", keepsOneWriter},
	{"promise 6, apps keep serving and come back with every controller down", outlivesControllers},
	{"promise 7, an acknowledged deploy survives the controller and the client", keepsAcknowledged},
	{"promise 8, nothing listens everywhere unasked and every call is authenticated", exposesNothing},
}

// The controller's limits on a node's silence, each less the second that may have passed since its last heartbeat.
const (
	soonestOffline = 2 * time.Second
	soonestLost    = 5 * time.Second
)

// exitsTruthfully is promise 2. From the moment of the exit, every answer comes from the new
// version, and in the end every replica has it. Allowed: old answers by stale rules.
func exitsTruthfully(w *world, e *episode) error {
	if e.deploy == nil || !e.deploy.succeeded {
		return nil
	}
	service := e.change.service()
	if service == "" || e.release.GetState() != tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED {
		return fmt.Errorf("it exited with 0 for %s, stored as %v", e.change, e.release)
	}
	for _, r := range e.requests {
		if r.service == service && r.start.After(e.deploy.ended) && (r.err == nil && r.version != e.number && !e.staleRules(r) || r.err != nil && w.excuse(r) == "") {
			return fmt.Errorf("it exited with 0 at %s for version %d, and then: %v", clock(e.deploy.ended), e.number, r)
		}
	}
	return e.allRun(service, e.number)
}

// restartsOnlyChanges is promise 3. Allowed: the service that a sound release changed; a
// new start of the same container on a host whose containers the fault stopped; and a web
// replica made anew elsewhere, once the fault has taken its node down for the grace period.
// A silent agent alone costs no replica, unless a release changed what that replica may call.
func restartsOnlyChanges(_ *world, e *episode) error {
	var errs []error
	for _, was := range e.before {
		i := slices.IndexFunc(e.after, func(r run) bool { return r.slot == was.slot })
		if i < 0 {
			errs = append(errs, fmt.Errorf("%v is gone", was))
			continue
		}
		switch now, struck := e.after[i], was.node == e.target; {
		case now.id == was.id && now.started == was.started:
		case was.service == e.change.service() && e.release != nil:
		case now.id == was.id && struck && e.kind.stopsContainers:
		case was.service == "web" && struck && e.kind.silences && (e.nodeIsDown() || e.release != nil) &&
			now.node != was.node && now.created.Sub(e.began) >= soonestLost:
		default:
			errs = append(errs, fmt.Errorf("%v became %v", was, now))
		}
	}
	return errors.Join(errs...)
}

// releasesSafely is promise 4, held through every fault and not only in releases. Its allowances are excuse's.
func releasesSafely(w *world, e *episode) error {
	for _, r := range e.requests {
		if r.err == nil && r.version == unhealthyVersion {
			return fmt.Errorf("a replica that was never healthy got a request: %v", r)
		}
	}
	if err := w.noneLost(e, "web"); err != nil {
		return err
	}
	if e.change != rollWeb || e.release.GetState() != tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED {
		return e.allRun("web", e.before.versions()["web"])
	}
	return nil
}

// outlivesControllers is promise 6: a fault of the controllers costs no request, and a host
// that reboots without them brings back all that it ran. Its allowances are excuse's.
func outlivesControllers(w *world, e *episode) error {
	if e.notBackAlone != nil {
		return fmt.Errorf("%s did not come back by itself %w", e.target.Name, e.notBackAlone)
	}
	if e.kind.sparesNodes || !e.kind.silences && e.kind.unplugs {
		return errors.Join(w.noneLost(e, "web"), w.noneLost(e, "db"))
	}
	return w.noneLost(e, "db")
}

// keepsAcknowledged is promise 7. A release whose number tugctl has printed is stored and
// comes to an end, and a sound one is carried out. Allowed: it fails over a fault of a node.
func keepsAcknowledged(_ *world, e *episode) error {
	if e.deploy == nil || e.deploy.release == 0 {
		return nil
	}
	switch state := e.release.GetState(); {
	case e.release.GetNumber() != e.deploy.release:
		return fmt.Errorf("release %d was acknowledged, but the newest is %v", e.deploy.release, e.release)
	case state == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED && e.change.service() != "":
		return e.allRun(e.change.service(), e.number)
	case state == tugv1.ReleaseState_RELEASE_STATE_FAILED && (e.change.service() == "" || !e.kind.sparesNodes):
		return nil
	}
	return fmt.Errorf("%s was acknowledged, and is now %v", e.change, e.release)
}

func (e *episode) allRun(service string, version int) error {
	for _, r := range e.after {
		if r.service == service && r.version != version {
			return fmt.Errorf("want version %d, but there is %v", version, r)
		}
	}
	return nil
}

func (w *world) noneLost(e *episode, service string) error {
	var lost []request
	for _, r := range e.requests {
		if r.service == service && r.err != nil && w.excuse(r) == "" {
			lost = append(lost, r)
		}
	}
	if len(lost) > 0 {
		return fmt.Errorf("%d requests were lost\nthe first: %v\nthe last: %v", len(lost), lost[0], lost[len(lost)-1])
	}
	return nil
}

// excuse names the allowance under which a request may fail, if there is one. A
// request that hangs can outlast its fault, so every fault so far is considered.
func (w *world) excuse(r request) string {
	for _, e := range w.episodes {
		switch struck := r.via == e.target && r.overlaps(e.began, e.back); {
		case struck && e.kind.unplugs:
			return "sent to a host that was cut off or without power"
		case r.service == "db" && e.target == r.via && e.kind.stopsContainers && r.overlaps(e.began, e.settled):
			return "sent to the database while its Docker restarted"
		case r.service == "db" && e.change == recreateDB && r.overlaps(e.asked, e.replaced()):
			return "sent to the database while a release recreated it"
		case r.inside && e.target == r.via && e.kind.stopsContainers && r.overlaps(e.began, e.settled):
			return "sent to the caller while its Docker restarted"
		case r.inside && e.unnoticed(r):
			return "sent to a service address in the moments after a replica or its path went down"
		case r.service == "web" && e.reachesNoReplica(r.via) && r.overlaps(e.began, e.back):
			return "sent through a node whose paths to all replicas were cut"
		case r.method == http.MethodPost && e.kind.breaksCalls() && r.overlaps(e.began, e.struck):
			// The ingress cannot know whether the replica has acted on it.
			return "a POST in flight as a host, its Docker or a path went down"
		case e.staleRules(r) && e.nodeIsDown():
			return "sent through a node that had been down during a rolling release"
		}
	}
	return ""
}

// nodeIsDown reports whether the target may rightly be given up.
func (e *episode) nodeIsDown() bool { return e.kind.unplugs || e.kind.stopsContainers }

func (e *episode) reachesNoReplica(from *cluster.Node) bool {
	return e.kind.cutsPaths && !slices.ContainsFunc(e.before, func(r run) bool {
		ends := []*cluster.Node{from, r.node}
		cut := from != r.node && slices.Contains(ends, e.target) && (e.other == nil || slices.Contains(ends, e.other))
		return r.service == "web" && !cut
	})
}

// staleRules is the limit that docs/reference/releases.md states: a release does not wait for a node
// that is offline, whose routes and service addresses are then out of date until its agent is back.
func (e *episode) staleRules(r request) bool {
	return r.service == "web" && e.change == rollWeb && (r.via == e.target || r.via == e.other) && e.kind.silences &&
		e.healed.Sub(e.began) >= soonestOffline && r.overlaps(e.began.Add(soonestOffline), e.back)
}

// replaced is when a recreated service must be serving again.
func (e *episode) replaced() time.Time {
	if e.deploy.succeeded {
		return e.deploy.ended
	}
	return e.settled
}
