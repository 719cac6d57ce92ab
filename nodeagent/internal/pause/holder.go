package pause

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"
)

const (
	// The holder begins to resume a tenth of the limit early, but at most resumeAllowance, since resuming takes time too.
	resumeShare     = 10
	resumeAllowance = 300 * time.Millisecond
	// dockerPatience is how long the holder waits for Docker before a pause, and for its events after one.
	dockerPatience = 10 * time.Second
)

// order is the first of a holder's input. Any further value starts the pause, and the end of the input ends it.
type order struct {
	Record     string        `json:"record"`
	DockerHost string        `json:"docker_host"`
	Project    string        `json:"project"`
	Containers []string      `json:"containers"`
	Limit      time.Duration `json:"limit"`
}

type stage string

// A holder reports its stages in this order, and may skip to the last.
const (
	stageReady  stage = "ready"
	stagePaused stage = "paused"
	stageEnded  stage = "ended"
)

// message is a line of a holder's output.
type message struct {
	Stage stage `json:"stage"`
	// Ours, once it is ready, are the containers that nobody else has paused.
	Ours []string `json:"ours,omitempty"`
	// Once it has ended, the pause has held unless TooLong or Problem is set.
	Length  time.Duration `json:"length,omitempty"`
	TooLong bool          `json:"too_long,omitempty"`
	Problem string        `json:"problem,omitempty"`
}

// Hold is the holder. It returns once it has resumed all that it paused. The end of ctx ends the pause early.
func Hold(ctx context.Context, input io.Reader, output io.Writer) error {
	// A write to an agent that has died must not end this process.
	signal.Ignore(syscall.SIGPIPE)
	in, out := json.NewDecoder(input), json.NewEncoder(output)
	var o order
	if err := in.Decode(&o); err != nil {
		return fmt.Errorf("read what to pause: %w", err)
	}
	last, err := hold(ctx, o, in, out)
	if last.Stage = stageEnded; err != nil {
		last.Problem = err.Error()
	}
	return out.Encode(last)
}

func hold(ctx context.Context, o order, in *json.Decoder, out *json.Encoder) (message, error) {
	docker, err := connect(o.DockerHost)
	if err != nil {
		return message{}, err
	}
	defer docker.Close()
	// No signal may cut a call to Docker short, or it could take effect after the holder has ended.
	calls, endCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer endCalls()
	h := &holding{order: o, docker: docker, names: map[string]string{}, watch: watch(calls, docker, o.Containers, time.Now())}
	if err := h.survey(ctx); err != nil {
		return message{}, err
	}
	if err := writeRecord(o.Record, record{Project: o.Project, Containers: h.ours, Since: time.Now()}); err != nil {
		return message{}, err
	}
	defer os.Remove(o.Record)
	_ = out.Encode(message{Stage: stageReady, Ours: h.ours})
	if err := in.Decode(new(bool)); err != nil {
		return message{}, err
	}
	released := make(chan struct{})
	go func() {
		_ = in.Decode(new(bool))
		close(released)
	}()
	return h.pause(ctx, calls, released, func() { _ = out.Encode(message{Stage: stagePaused}) })
}

// holding is one pause, in the holder.
type holding struct {
	order
	docker *client.Client
	watch  *watcher
	names  map[string]string
	// ours are the containers that the holder pauses. Someone else has paused the others.
	ours []string
	// resumed counts those that were still paused when the holder came to resume them.
	resumed atomic.Int32
}

func (h *holding) survey(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, dockerPatience)
	defer cancel()
	for _, id := range h.Containers {
		found, err := h.docker.ContainerInspect(ctx, id)
		if err != nil {
			return err
		}
		h.names[id] = strings.TrimPrefix(found.Name, "/")
		if !found.State.Paused {
			h.ours = append(h.ours, id)
		}
	}
	return nil
}

// pause calls announce once all containers are paused, and resumes them when released is closed, or sooner.
func (h *holding) pause(ctx, calls context.Context, released <-chan struct{}, announce func()) (message, error) {
	began := time.Now()
	expired := time.After(h.Limit - min(h.Limit/resumeShare, resumeAllowance))
	paused, over := make(chan error, len(h.ours)), make(chan struct{})
	var resumed sync.WaitGroup
	for _, id := range h.ours {
		// Each has a goroutine, so that a container that is slow to pause keeps no other paused.
		resumed.Go(func() { h.pauseOne(calls, id, paused, over) })
	}

	var result message
	var err error
	announced := false
	for waiting, ended := len(h.ours), false; !ended && err == nil; {
		if waiting == 0 && !announced {
			announced = true
			announce()
		}
		select {
		case err = <-paused:
			waiting--
		case <-released:
			ended = true
		case <-expired:
			ended, result.TooLong = true, true
		case <-h.watch.disturbed:
			ended = true
		case <-ctx.Done():
			err = errors.New("the process that pauses containers was told to stop")
		}
	}
	until := time.Now()
	close(over)
	resumed.Wait()
	result.Length = time.Since(began)
	if err != nil || result.TooLong {
		return result, err
	}
	if err := h.confirm(calls, until); err != nil {
		return result, err
	}
	if !announced || int(h.resumed.Load()) < len(h.ours) {
		return result, errors.New("a container was resumed or stopped")
	}
	return result, nil
}

func (h *holding) pauseOne(ctx context.Context, id string, paused chan<- error, over <-chan struct{}) {
	err := h.docker.ContainerPause(ctx, id)
	since := time.Now()
	if err != nil {
		paused <- fmt.Errorf("container %s cannot be paused: %w", h.names[id], err)
	} else {
		paused <- nil
	}
	// Docker refuses for a container that has stopped, or that someone else has paused since the survey.
	if errdefs.IsConflict(err) || errdefs.IsNotFound(err) {
		return
	}
	<-over
	// Only a change during the pause can have ended it. After one, any pause that the container is in is someone else's.
	if at, changed := h.watch.firstChange(id); (!changed || at.Before(since)) && resume(ctx, h.docker, id) {
		h.resumed.Add(1)
	}
}

// confirm returns nil if every container stayed paused until the given time. Events come in order, so the event of
// the holder's own call to resume proves that no earlier one is still on its way.
func (h *holding) confirm(ctx context.Context, until time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, dockerPatience)
	defer cancel()
	for _, id := range h.Containers {
		if slices.Contains(h.ours, id) {
			h.watch.awaitChange(ctx, id)
		} else if found, err := h.docker.ContainerInspect(ctx, id); err != nil || !found.State.Paused {
			return fmt.Errorf("container %s was resumed or stopped", h.names[id])
		}
		switch at, changed := h.watch.firstChange(id); {
		case changed && at.Before(until):
			return fmt.Errorf("container %s was resumed or stopped", h.names[id])
		case !changed && slices.Contains(h.ours, id), h.watch.lost():
			return fmt.Errorf("there is no word from Docker of what became of container %s", h.names[id])
		}
	}
	return nil
}
