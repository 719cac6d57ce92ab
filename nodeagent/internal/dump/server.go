package dump

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	docker "github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/health"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

const (
	loopback = "127.0.0.1"
	// readyTimeout leaves a large database time to recover.
	readyTimeout = 30 * time.Minute
	readyPoll    = 250 * time.Millisecond
	// steady is how long a service must stay ready, unless a preset knows it. Entrypoints start temporary servers,
	// which pass many health checks.
	steady = 3 * time.Second
	// stopTimeout is the least time that a service has to write what it has loaded.
	stopTimeout = 5 * time.Minute
)

// inScratch runs a scratch container for as long as attend takes.
func (r *Runner) inScratch(ctx context.Context, plan *tugv1.NodePlan, program []string, attend func(*engine.Scratch) error) error {
	var result error
	if err := r.OneOffs.RunScratch(ctx, proto.CloneOf(plan), program, func(s *engine.Scratch) { result = attend(s) }); err != nil {
		return &SetupError{fmt.Errorf("cannot start %s: %w", plan.GetContainers()[0].GetKey().GetService(), err)}
	}
	return result
}

// server is a service that runs as it is, in a scratch container.
type server struct {
	*engine.Scratch
	plan *tugv1.ContainerPlan
	// exited is closed once exit or lost is set.
	exited chan struct{}
	exit   outcome
	lost   error
}

// serve starts a service, and calls use once it is ready.
func (r *Runner) serve(ctx context.Context, plan *tugv1.NodePlan, use func(context.Context, *server) error) error {
	return r.inScratch(ctx, plan, nil, func(scratch *engine.Scratch) error {
		s := &server{Scratch: scratch, plan: plan.GetContainers()[0], exited: make(chan struct{})}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() {
			defer close(s.exited)
			s.exit, s.lost = await(ctx, s.Main, nil)
		}()
		if err := s.awaitReady(ctx); err != nil {
			return err
		}
		return use(ctx, s)
	})
}

func (s *server) name() string { return s.plan.GetKey().GetService() }

// notYet says why a service that may still be starting is not ready.
type notYet struct{ error }

func (s *server) awaitReady(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	probe, wanted := s.passesHealthCheck, steady
	// A failure here is that of the container, which shows below.
	found, _ := starter(s.Exec).run(limited, identify...)
	if p, known := presets[found.said]; known {
		probe, wanted = func(ctx context.Context) error { return s.answers(ctx, p) }, 0
	}
	var readySince time.Time
	var obstacle error
	for {
		err := probe(limited)
		if _, transient := errors.AsType[notYet](err); transient {
			readySince = time.Time{}
			if limited.Err() == nil {
				obstacle = err
			}
		} else if err != nil {
			return err
		} else if readySince = cmp.Or(readySince, time.Now()); time.Since(readySince) >= wanted {
			return nil
		}
		select {
		case <-s.exited:
			if s.lost != nil {
				return &SetupError{s.lost}
			}
			return cmp.Or(s.exit.failure(s.name()), fmt.Errorf("%s exited before it was ready", s.name()))
		case <-limited.Done():
			return fmt.Errorf("%s, cut off from other services, was not ready after %v: %w",
				s.name(), readyTimeout, cmp.Or(obstacle, limited.Err()))
		case <-time.After(readyPoll):
		}
	}
}

// answers has a preset query the server.
func (s *server) answers(ctx context.Context, p preset) error {
	switch ended, err := starter(s.Exec).run(ctx, p.call("serves")...); {
	case err != nil:
		return notYet{err}
	case ended.code == 0:
		return nil
	case ended.code == 1:
		return fmt.Errorf("%s has started, but fails a query: %s", s.name(), ended.said)
	default:
		return notYet{errors.New(ended.said)}
	}
}

// passesHealthCheck goes by the check that the service's replicas have, or else by its being up.
func (s *server) passesHealthCheck(ctx context.Context) error {
	c, err := s.Inspect(ctx)
	if err != nil || !c.Up() {
		return notYet{cmp.Or(err, errors.New("it is not running"))}
	}
	check := s.plan.GetHealth()
	if check == nil && c.Check == nil && s.plan.GetReadyPort() != 0 {
		check = &tugv1.Health{Type: tugv1.HealthType_HEALTH_TYPE_TCP, Port: s.plan.GetReadyPort(), Timeout: durationpb.New(time.Second)}
	}
	switch {
	case check.GetPort() != 0:
		if err := health.Probe(ctx, dialInside(c), check, loopback); err != nil {
			return notYet{err}
		}
	case c.Check != nil && (c.Check.Status != docker.Healthy || c.Check.Failure != ""):
		return notYet{fmt.Errorf("its health check does not pass: %s", cmp.Or(c.Check.Failure, "it has not ended"))}
	}
	return nil
}

// dialInside dials from a container's network namespace.
func dialInside(c *engine.Container) health.Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		return procfs.Dial(ctx, c.ID, c.Pid, network, address)
	}
}

// restore gives a command the dump, and then stops the service, which must be left time to write its files.
func (s *server) restore(ctx context.Context, command []string, dump io.Reader) error {
	p, err := s.Exec(ctx, &tugv1.Command{Arguments: command})
	if err != nil {
		return err
	}
	defer p.Close()
	if err := feed(ctx, p, "x-tug.backup.restore", dump, func(t *tally) bool { return t.size > 0 }); err != nil {
		return err
	}
	select {
	case <-s.exited:
		return cmp.Or(s.lost, s.exit.failure(s.name()))
	default:
	}
	if err := s.Stop(ctx, max(s.Grace, stopTimeout)); err != nil {
		return err
	}
	if <-s.exited; s.lost == nil && s.exit.code == exitKilled {
		return fmt.Errorf("%s had to be killed after the restore, so its files may be incomplete; "+
			"have it exit on its stop signal, as with `init: true`", s.name())
	}
	return s.lost
}
