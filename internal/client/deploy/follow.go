package deploy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
)

// Limits bound the waits that a release's own timeout does not.
type Limits struct {
	// Verdict is how long after a release's deadline a controller may take to say how the release ended.
	Verdict time.Duration
	// Certificates is how long a release that is serving waits for its hosts' first certificates.
	Certificates time.Duration
	// DNSCertificates takes its place if one of those hosts is proved in DNS. It outlasts such an order.
	DNSCertificates time.Duration
	// Revert is how long a failed release waits for the old containers, unless the release's timeout is longer.
	Revert time.Duration
}

// DefaultLimits are tugctl's.
var DefaultLimits = Limits{
	Verdict: 30 * time.Second, Certificates: 90 * time.Second, DNSCertificates: 450 * time.Second, Revert: 2 * time.Minute,
}

// FailedError is a release that failed, or a dry run that predicts a failure.
type FailedError struct {
	// Subject is what failed, such as "release 2 of shop".
	Subject string
	Failure *tugv1.Failure

	// revert is nil for a dry run.
	revert *revert
}

func (e *FailedError) Error() string {
	return fmt.Sprintf("%s failed\n  %s", e.Subject, strings.Join(describe.Failure(e.Failure), "\n  "))
}

// follower watches accepted releases to their end.
type follower struct {
	client *client.Client
	limits Limits
	detach bool
	report func(Event)
}

// follow returns nil only if the release is serving, with its certificates, or if it detaches.
// Its caller passes the error to awaitRevert, unless it starts another release at once.
func (f follower) follow(ctx context.Context, accepted *tugv1.DeployResponse, file *tugv1.Project) error {
	release := accepted.GetRelease()
	unchanged := accepted.GetUnchanged() && release.GetState() == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED
	detached := f.detach && !unchanged
	f.report(Accepted{Response: accepted, Detached: detached})
	if detached {
		return nil
	}
	last, err := f.outcome(ctx, release)
	if err != nil && last.GetRelease().GetRolledBackBy() != 0 {
		f.report(Failed{err})
		return f.followRollback(ctx, release, last)
	} else if err != nil {
		return err
	}
	f.report(Serving{Release: release, Project: last.GetProject(), Unchanged: unchanged, File: file})
	if f.detach {
		return nil
	}
	return f.awaitCertificates(ctx, release, last.GetProject().GetCertificates())
}

// outcome watches a release to its end, and returns an error unless it succeeded.
func (f follower) outcome(ctx context.Context, release *tugv1.Release) (*tugv1.WatchReleaseResponse, error) {
	name, hint := describe.Release(release), describe.StatusCommand(release.GetProject())
	last, err := f.watch(ctx, release)
	if errors.Is(err, client.ErrInterrupted) {
		return last, fmt.Errorf("interrupted; %s goes on: see %s", name, hint)
	} else if err != nil {
		return last, fmt.Errorf("%w\nThe outcome of %s is unknown: see %s", err, name, hint)
	}
	switch state := last.GetRelease().GetState(); state {
	case tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED:
		return last, nil
	case tugv1.ReleaseState_RELEASE_STATE_FAILED:
		return last, &FailedError{Subject: name, Failure: last.GetRelease().GetFailure(), revert: newRevert(release, last)}
	case tugv1.ReleaseState_RELEASE_STATE_SUPERSEDED:
		return last, fmt.Errorf("%s was superseded by %s before it ended; see %s", name, successor(last), hint)
	default:
		return last, fmt.Errorf("%s ended in the state %s, which this tugctl does not know; see %s", name, state, hint)
	}
}

func successor(last *tugv1.WatchReleaseResponse) string {
	if newest := last.GetProject().GetRelease(); newest.GetNumber() > last.GetRelease().GetNumber() {
		return fmt.Sprintf("release %d", newest.GetNumber())
	}
	return "the project's removal"
}

// followRollback watches the rollback that a failed release started. It always
// returns an error, since the release that was asked for is not serving.
func (f follower) followRollback(ctx context.Context, failed *tugv1.Release, last *tugv1.WatchReleaseResponse) error {
	rollback := last.GetProject().GetRelease()
	if number := last.GetRelease().GetRolledBackBy(); rollback.GetNumber() != number {
		// A later release has taken over, so the rollback has ended and needs no time.
		now := timestamppb.Now()
		rollback = &tugv1.Release{
			Project: failed.GetProject(), Number: number, State: tugv1.ReleaseState_RELEASE_STATE_SUPERSEDED,
			CreatedAt: now, Deadline: now,
		}
	}
	f.report(RollingBack{rollback})
	end, err := f.outcome(ctx, rollback)
	if err != nil {
		// Only its text is kept, so that no caller takes the rollback's failure for the release's.
		return errors.New(describe.Release(failed) + " failed; as for its rollback: " + f.awaitRevert(ctx, err).Error())
	}
	return fmt.Errorf("%s failed, and was rolled back: release %d runs release %d again",
		describe.Release(failed), rollback.GetNumber(), end.GetRelease().GetRollbackTo())
}

// watch reports a release's progress, and returns the message in which it has ended.
func (f follower) watch(ctx context.Context, release *tugv1.Release) (last *tugv1.WatchReleaseResponse, err error) {
	defer f.report(WatchEnded{})
	request := &tugv1.WatchReleaseRequest{Project: release.GetProject(), Release: release.GetNumber()}
	update := func(message *tugv1.WatchReleaseResponse) {
		last = message
		// A release that had already ended has no progress to show, and after a
		// rollback has begun, the project's progress is the rollback's.
		if !hasEnded(release) && message.GetRelease().GetRolledBackBy() == 0 {
			f.report(Progress{message.GetProject()})
		}
	}
	stream := func(ctx context.Context) (answered bool, err error) {
		before := last
		err = client.Receive(ctx, f.client.WatchRelease, request, update)
		return last != before, err
	}
	limit := timeoutOf(release) + f.limits.Verdict
	finished, lost := func() bool { return hasEnded(last.GetRelease()) }, func() { f.report(ControllerLost{}) }
	if len(release.GetData()) > 0 {
		// Its deadline stands still while it copies.
		err = client.Follow(ctx, limit, stream, finished, lost)
	} else {
		err = client.Reconnect(ctx, limit, func(ctx context.Context) error {
			_, err := stream(ctx)
			return err
		}, finished, lost)
	}
	return last, f.client.Explain(ctx, err)
}

// timeoutOf uses only the controller's times, since this machine's clock may be wrong.
func timeoutOf(release *tugv1.Release) time.Duration {
	return release.GetDeadline().AsTime().Sub(release.GetCreatedAt().AsTime())
}

func hasEnded(release *tugv1.Release) bool {
	return release != nil && release.GetState() != tugv1.ReleaseState_RELEASE_STATE_DEPLOYING
}
