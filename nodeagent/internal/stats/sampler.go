package stats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/meter"
)

var (
	errSlowDocker = errors.New("Docker is slow to say which containers run") //nolint:staticcheck // Docker is a name.
	errHidden     = errors.New("the agent cannot see the containers' processes, as when Docker is in a virtual machine")
)

// hiddenAfter is how long Docker may show a container as running after its process has gone.
const hiddenAfter = 15 * time.Second

type docker interface {
	ListRunning(ctx context.Context) ([]engine.Running, error)
	RunOf(ctx context.Context, id string) (engine.Run, error)
}

type reader interface {
	Read() (meter.Reading, error)
	HasEnded() bool
}

// A run is a container from one start to its end.
type run struct {
	engine.Running
	engine.Run
	meter reader
}

// A sample is the counters of everything at about one moment.
type sample struct {
	at   time.Time
	runs map[*run]meter.Reading
	// machine has no time if it could not be read.
	machine meter.Reading
	cores   int
	// problem is why something may be missing.
	problem error
}

// A sampler follows the node's containers as they come and go.
type sampler struct {
	docker      docker
	open        func(id string, r engine.Run) (reader, error)
	readMachine func() (meter.Reading, int, error)

	mu sync.Mutex
	// runs are by the container's ID.
	runs map[string]*run
	// unseenSince is from when Docker has listed containers of which no process was found, or zero.
	unseenSince time.Time
}

func newSampler(d docker) *sampler {
	return &sampler{
		docker: d, readMachine: meter.ReadMachine, runs: map[string]*run{},
		open: func(id string, r engine.Run) (reader, error) { return meter.OpenContainer(id, r.Pid, !r.SharesNetwork) },
	}
}

// sample waits for Docker only as long as patience. The containers that it knew before are read even without Docker.
func (s *sampler) sample(ctx context.Context, patience time.Duration) *sample {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	now := &sample{runs: map[*run]meter.Reading{}, problem: s.discover(ctx)}
	if now.problem != nil && ctx.Err() != nil {
		now.problem = errSlowDocker
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	now.at = time.Now()
	for id, r := range s.runs {
		switch reading, err := r.meter.Read(); {
		case errors.Is(err, meter.ErrNoProcess):
			delete(s.runs, id)
		case err != nil:
			now.problem = cmp.Or(now.problem, fmt.Errorf("a container cannot be measured: %w", err))
		default:
			now.runs[r] = reading
		}
	}
	if machine, cores, err := s.readMachine(); err != nil {
		now.problem = cmp.Or(now.problem, fmt.Errorf("the machine cannot be measured: %w", err))
	} else {
		now.machine, now.cores = machine, cores
	}
	return now
}

// discover adds the runs that have begun. It holds no lock while it waits for Docker.
func (s *sampler) discover(ctx context.Context) error {
	listed, err := s.docker.ListRunning(ctx)
	if err != nil {
		return err
	}
	seen := len(listed) == 0
	for _, c := range listed {
		if s.knows(c.ID) {
			seen = true
			continue
		}
		r := &run{Running: c}
		if r.Run, err = s.docker.RunOf(ctx, c.ID); err != nil {
			return err
		} else if r.Pid == 0 {
			// It has just ended.
			seen = true
		} else if r.meter, err = s.open(c.ID, r.Run); err == nil {
			seen = true
			s.add(r)
		} else if !errors.Is(err, meter.ErrNoProcess) {
			return err
		}
	}
	return s.checkSight(seen)
}

// knows forgets a run that has ended, since its container may have started again.
func (s *sampler) knows(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.runs[id]; r != nil && r.meter.HasEnded() {
		delete(s.runs, id)
	}
	return s.runs[id] != nil
}

func (s *sampler) add(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs[r.ID] = cmp.Or(s.runs[r.ID], r)
}

// checkSight tells a Docker whose processes are hidden from one that is slow to notice an exit.
func (s *sampler) checkSight(seen bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case seen:
		s.unseenSince = time.Time{}
	case s.unseenSince.IsZero():
		s.unseenSince = time.Now()
	case time.Since(s.unseenSince) >= hiddenAfter:
		return errHidden
	}
	return nil
}

// replicasSince returns what each container that runs now has used since an earlier sample.
func (s *sample) replicasSince(before *sample) (replicas []*tugv1.ReplicaStats) {
	for r, reading := range s.runs {
		base, known := before.runs[r]
		if !known {
			// Its counters began at zero, at its start.
			if base.At = r.StartedAt; r.StartedAt.After(before.at) {
				// It has used nothing in the first part of the interval, in which its predecessor may have.
				base.At = before.at
			}
		}
		replicas = append(replicas, &tugv1.ReplicaStats{
			Project: r.Project, Service: r.Key.Service, Slot: r.Key.Slot, Container: r.Name, SharesNetwork: r.SharesNetwork,
			Usage: reading.Since(base), Limits: &tugv1.UsageLimits{Cpu: float32(r.CPUs), Memory: reading.MemoryLimit},
		})
	}
	return replicas
}

// machineSince returns nil unless both samples have the machine.
func (s *sample) machineSince(before *sample) *tugv1.Usage {
	if s.machine.At.IsZero() || before.machine.At.IsZero() {
		return nil
	}
	used := s.machine.Since(before.machine)
	// The kernel counts in ticks of 10 ms, so a short interval can seem to have more than all.
	used.Cpu = min(used.Cpu, float32(s.cores))
	return used
}
