package dataops

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// The end of a replica prompts a look. These are the times between looks for all other containers.
const (
	// closingEvery holds while the service is down, and the last pass waits.
	closingEvery = 200 * time.Millisecond
	sealEvery    = time.Second
)

// sealWatch follows who uses the places of one version of a seal.
type sealWatch struct {
	seal   *tugv1.Seal
	cancel context.CancelFunc
	wake   chan struct{}
	// saved means that a plan with the seal has been saved.
	saved bool
	// status is nil until the first look.
	status *tugv1.SealStatus
	// broken means that a container has run since the seal was quiet. The last pass may have missed its writes.
	broken bool
}

func (w *sealWatch) poke() {
	if w.seal.GetClosed() && !w.status.GetQuiet() {
		wait.Notify(w.wake)
	}
}

// updateSeal watches the plan's seal. The caller holds r.mu.
func (r *Runner) updateSeal(p *project) {
	defer r.sealChanged.Notify()
	seal := p.data().GetSeal()
	if p.seal != nil && !proto.Equal(p.seal.seal, seal) {
		p.seal.cancel()
		p.seal = nil
	}
	if seal == nil {
		return
	}
	if p.seal == nil {
		ctx, cancel := context.WithCancel(r.session.ctx)
		w := &sealWatch{seal: seal, cancel: cancel, wake: make(chan struct{}, 1)}
		p.seal = w
		r.session.running.Go(func() { r.watchSeal(ctx, p, w) })
	}
	p.seal.saved = p.seal.saved || p.Saved
}

func (r *Runner) watchSeal(ctx context.Context, p *project, w *sealWatch) {
	var problem string
	for ctx.Err() == nil {
		status, err := r.copies.Survey(ctx, p.name, w.seal)
		if err == nil {
			r.noteSurvey(p, w, status)
		} else if ctx.Err() == nil && err.Error() != problem {
			problem = err.Error()
			r.log.Warn("cannot tell which containers use some data", "project", p.name, "error", err)
		}
		pause := sealEvery
		if w.seal.GetClosed() && err == nil && !status.GetQuiet() {
			pause = closingEvery
		}
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-time.After(pause):
		}
	}
}

func (r *Runner) noteSurvey(p *project, w *sealWatch, status *tugv1.SealStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.broken || proto.Equal(status, w.status) {
		return
	}
	w.status, w.broken = status, w.status.GetQuiet() && !status.GetQuiet()
	r.sealChanged.Notify()
	r.announce(p.name)
}

// sealStatus is nil until the seal is saved: a node that cannot save its plan must not have its services stopped.
func (p *project) sealStatus() *tugv1.SealStatus {
	if w := p.seal; w != nil && w.saved && proto.Equal(w.seal, p.data().GetSeal()) {
		return w.status
	}
	return nil
}

// IsQuiet reports whether a project's seal covers the places, and has been quiet ever since it first was.
func (r *Runner) IsQuiet(project string, places []*tugv1.DataPlace) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.projects[project]
	if p == nil || !p.sealStatus().GetQuiet() {
		return false
	}
	return !slices.ContainsFunc(places, func(place *tugv1.DataPlace) bool {
		return !slices.ContainsFunc(p.seal.seal.GetPlaces(), func(sealed *tugv1.DataPlace) bool { return proto.Equal(sealed, place) })
	})
}

// AwaitQuiet returns nil once IsQuiet holds, or the error of ctx.
func (r *Runner) AwaitQuiet(ctx context.Context, project string, places []*tugv1.DataPlace) error {
	for {
		next := r.sealChanged.Next()
		if r.IsQuiet(project, places) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-next:
		}
	}
}
