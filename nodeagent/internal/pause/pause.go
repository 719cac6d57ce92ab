// Package pause pauses containers for a limited time, and tells whether they stayed paused.
//
// The agent does not pause them itself. It starts a holder: a process that pauses them, and resumes them when the
// agent closes its input, dies, or lets the limit pass. In case both are killed, the holder keeps a record, from which
// the next agent resumes them.
//
// The holder uses Docker's API and not the cgroup freezer. Docker runs no health check in a container that it has
// paused, while every check in a container that was frozen behind its back would fail.
package pause

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/docker/docker/client"

	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// holderPatience is how long after its limit a holder may take to end. Then the agent kills it and does its work.
const holderPatience = 15 * time.Second

var (
	// ErrTooLong means that the limit came before the work was done.
	ErrTooLong = errors.New("the pause has reached its limit")
	// ErrBroken means that a container could not be paused, or did not stay paused.
	ErrBroken = errors.New("the pause did not hold")
)

// Config describes a Pauser.
type Config struct {
	// Command must call Hold with its standard input and output.
	Command []string
	// Record is the path of the file that lists what is paused.
	Record string
	// DockerHost is Docker's address. Empty means that of the environment.
	DockerHost string
	// Pauses is told of each pause.
	Pauses *engine.Pauses
	Log    *slog.Logger
}

// Pauser pauses one set of containers at a time.
type Pauser struct {
	cfg Config
	// turn is full while containers may be paused.
	turn chan struct{}
	// cleaning counts the goroutines that resume what a holder has left paused, until stop is called.
	cleaning sync.WaitGroup
	lifetime context.Context
	stop     context.CancelFunc
}

// Open begins to resume whatever an earlier agent has left paused. Call it before any container is inspected.
func Open(cfg Config) *Pauser {
	p := &Pauser{cfg: cfg, turn: make(chan struct{}, 1)}
	p.lifetime, p.stop = context.WithCancel(context.Background())
	if left, found := readRecord(cfg.Record); found {
		p.turn <- struct{}{}
		p.cleanUp(cfg.Pauses.Begin(left.Project, left.Containers))
	}
	return p
}

// Close leaves to the next agent any container that Docker has not let this one resume.
func (p *Pauser) Close() {
	p.stop()
	p.cleaning.Wait()
}

// During calls work while a project's containers are paused, for at most limit in all. The context of work ends when
// the pause does. A nil error means that no process of theirs ran from before work began until after it returned.
// A container that someone else has paused counts as paused, and stays so. The duration runs from the first call to
// pause until the last container has been resumed.
func (p *Pauser) During(
	ctx context.Context, project string, ids []string, limit time.Duration, work func(context.Context) error,
) (time.Duration, error) {
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	h, err := p.startHolder(order{
		Record: p.cfg.Record, DockerHost: p.cfg.DockerHost, Project: project, Containers: ids, Limit: limit,
	})
	if err != nil {
		<-p.turn
		return 0, fmt.Errorf("%w: %w", ErrBroken, err)
	}
	end := p.cfg.Pauses.Begin(project, h.ours)
	length, err := h.run(ctx, limit, work)
	if _, found := readRecord(p.cfg.Record); found {
		p.cleanUp(end)
	} else {
		end()
		<-p.turn
	}
	return length, err
}

// cleanUp resumes the containers in the record, and then ends the turn.
func (p *Pauser) cleanUp(end func()) {
	p.cleaning.Go(func() {
		resumeRecorded(p.lifetime, p.cfg)
		end()
		<-p.turn
	})
}

// holder is the agent's end of a holder that has its order, and waits for the word to pause.
type holder struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *json.Decoder
	// ours are the containers that it is going to pause.
	ours []string
}

func (p *Pauser) startHolder(o order) (*holder, error) {
	if len(p.cfg.Command) == 0 {
		return nil, errors.New("this agent has no command to pause containers with")
	}
	h := &holder{cmd: exec.Command(p.cfg.Command[0], p.cfg.Command[1:]...)}
	// In a session of its own, it gets no signal that is meant for the agent's process group.
	h.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var err error
	if h.input, err = h.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := h.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := h.cmd.Start(); err != nil {
		return nil, err
	}
	defer h.killAfter(holderPatience).Stop()
	h.output = json.NewDecoder(output)
	_ = json.NewEncoder(h.input).Encode(o) // A holder that has not read it does not answer either.
	ready := h.next()
	if ready.Stage != stageReady {
		_ = h.input.Close()
		_ = h.cmd.Wait()
		return nil, errors.New(ready.Problem)
	}
	h.ours = ready.Ours
	return h, nil
}

func (h *holder) killAfter(d time.Duration) *time.Timer {
	return time.AfterFunc(d, func() { _ = h.cmd.Process.Kill() })
}

// next makes up the last message of a holder that has ended without one.
func (h *holder) next() (m message) {
	if h.output.Decode(&m) != nil {
		return message{Stage: stageEnded, Problem: "the process that pauses containers has ended early"}
	}
	return m
}

// run returns once the holder has ended.
func (h *holder) run(ctx context.Context, limit time.Duration, work func(context.Context) error) (time.Duration, error) {
	defer h.killAfter(limit + holderPatience).Stop()
	defer context.AfterFunc(ctx, func() { _ = h.input.Close() })()
	_ = json.NewEncoder(h.input).Encode(true)

	var workErr error
	last := h.next()
	if last.Stage == stagePaused {
		paused, cancel := context.WithCancel(ctx)
		ended := make(chan message)
		go func() {
			m := h.next()
			cancel()
			ended <- m
		}()
		workErr = work(paused)
		_ = h.input.Close()
		last = <-ended
	}
	_ = h.input.Close()
	_ = h.cmd.Wait()
	switch {
	case ctx.Err() != nil:
		return last.Length, context.Cause(ctx)
	case last.TooLong:
		return last.Length, ErrTooLong
	case last.Problem != "":
		return last.Length, fmt.Errorf("%w: %s", ErrBroken, last.Problem)
	default:
		return last.Length, workErr
	}
}

func connect(host string) (*client.Client, error) {
	options := []client.Opt{client.FromEnv, client.WithAPIVersionNegotiation()}
	if host != "" {
		options = append(options, client.WithHost(host))
	}
	return client.NewClientWithOpts(options...)
}
