package pause_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/pause"
	"github.com/tugctl/tug/test/hosts"
)

const patience = time.Minute

// TestMain lets the test binary be a holder, or an agent that pauses a container and never finishes its work.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 3 && os.Args[1] == "hold":
		_ = os.WriteFile(os.Args[2], []byte(strconv.Itoa(os.Getpid())), 0o600)
		_ = pause.Hold(context.Background(), os.Stdin, os.Stdout)
	case len(os.Args) == 5 && os.Args[1] == "agent":
		limit, _ := time.ParseDuration(os.Args[4])
		_, err := open(os.Args[2], "").During(context.Background(), "shop", os.Args[3:4], limit, func(ctx context.Context) error {
			fmt.Println("paused")
			<-ctx.Done()
			return nil
		})
		fmt.Println(err)
	default:
		m.Run()
	}
}

func open(dir, dockerHost string) *pause.Pauser {
	return pause.Open(pause.Config{
		Command: []string{"/proc/self/exe", "hold", filepath.Join(dir, "pid")}, Record: filepath.Join(dir, "pause.json"),
		DockerHost: dockerHost, Pauses: &engine.Pauses{}, Log: slog.New(slog.DiscardHandler),
	})
}

type rig struct {
	*testing.T
	host *hosts.Host
	dir  string
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start() (id string) {
	config := &container.Config{Image: "app", Cmd: []string{"sleep"}}
	created, err := r.host.Docker.ContainerCreate(r.Context(), config, &container.HostConfig{NetworkMode: "none"}, nil, nil, "")
	r.must(err)
	r.must(r.host.Docker.ContainerStart(r.Context(), created.ID, container.StartOptions{}))
	return created.ID
}

func (r *rig) is(id, state string) error {
	found, err := r.host.Docker.ContainerInspect(r.Context(), id)
	if err == nil && found.State.Status != state {
		return fmt.Errorf("the container is %s, and not %s", found.State.Status, state)
	}
	return err
}

func (r *rig) awaitRunning(id string) {
	r.Helper()
	hosts.Eventually(r, patience, "the container to be resumed", func() error { return r.is(id, "running") })
}

func (r *rig) during(limit time.Duration, ids []string, work func(context.Context) error) (time.Duration, error) {
	p := open(r.dir, r.host.DockerHost)
	defer p.Close()
	return p.During(r.Context(), "shop", ids, limit, work)
}

// spawnAgent returns once the agent has the container paused.
func (r *rig) spawnAgent(id string, limit time.Duration) *hosts.Process {
	self, err := os.Executable()
	r.must(err)
	agent := r.host.Spawn(r, self, "agent", r.dir, id, limit.String())
	hosts.Eventually(r, patience, "the pause", func() error {
		if !strings.HasPrefix(agent.Output(), "paused") {
			return errors.New(agent.Output())
		}
		return nil
	})
	return agent
}

func (r *rig) killHolder() {
	text, err := os.ReadFile(filepath.Join(r.dir, "pid"))
	r.must(err)
	pid, err := strconv.Atoi(string(text))
	r.must(err)
	r.must(syscall.Kill(pid, syscall.SIGKILL))
}

// killBoth leaves the container paused, with nobody to resume it.
func (r *rig) killBoth(id string) {
	agent := r.spawnAgent(id, time.Hour)
	agent.Signal(syscall.SIGSTOP)
	r.killHolder()
	agent.Kill()
	r.must(r.is(id, "paused"))
}

func untilItEnds(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func TestPause(t *testing.T) {
	host := hosts.Start(t, 1)[0]
	host.LoadApp(t, "app")
	for name, test := range map[string]func(*rig){
		"it holds, and leaves a user's pause alone": holds,
		"it ends at its limit":                      endsAtLimit,
		"a user resumes and pauses again":           userTakesOver,
		"a container is stopped":                    stopped,
		"a container is not running":                notRunning,
		"the agent is killed":                       agentKilled,
		"the agent is suspended":                    agentSuspended,
		"the holder is killed":                      holderKilled,
		"both are killed":                           bothKilled,
		"both are killed, and a user takes over":    bothKilledAndUserTakesOver,
	} {
		t.Run(name, func(t *testing.T) { test(&rig{T: t, host: host, dir: t.TempDir()}) })
	}
}

func holds(r *rig) {
	a, b, users := r.start(), r.start(), r.start()
	r.must(r.host.Docker.ContainerPause(r.Context(), users))
	began := time.Now()
	length, err := r.during(patience, []string{a, b, users}, func(context.Context) error {
		return errors.Join(r.is(a, "paused"), r.is(b, "paused"))
	})
	r.must(errors.Join(err, r.is(a, "running"), r.is(b, "running"), r.is(users, "paused")))
	if length <= 0 || length > time.Since(began) {
		r.Errorf("the pause took %v", length)
	}
}

func endsAtLimit(r *rig) {
	id := r.start()
	if _, err := r.during(time.Second, []string{id}, untilItEnds); !errors.Is(err, pause.ErrTooLong) {
		r.Errorf("got %v", err)
	}
	r.must(r.is(id, "running"))
}

func userTakesOver(r *rig) {
	id, other := r.start(), r.start()
	_, err := r.during(patience, []string{id, other}, func(context.Context) error {
		r.must(r.host.Docker.ContainerUnpause(r.Context(), id))
		r.must(r.host.Docker.ContainerPause(r.Context(), id))
		return nil
	})
	if !errors.Is(err, pause.ErrBroken) {
		r.Errorf("got %v", err)
	}
	r.must(errors.Join(r.is(id, "paused"), r.is(other, "running")))
}

func stopped(r *rig) {
	id := r.start()
	_, err := r.during(patience, []string{id}, func(context.Context) error {
		r.must(r.host.Docker.ContainerStop(r.Context(), id, container.StopOptions{}))
		return nil
	})
	if !errors.Is(err, pause.ErrBroken) {
		r.Errorf("got %v", err)
	}
	r.must(r.is(id, "exited"))
}

func notRunning(r *rig) {
	id, other := r.start(), r.start()
	r.must(r.host.Docker.ContainerStop(r.Context(), id, container.StopOptions{}))
	_, err := r.during(patience, []string{id, other}, func(context.Context) error {
		r.Error("the work began")
		return nil
	})
	if !errors.Is(err, pause.ErrBroken) {
		r.Errorf("got %v", err)
	}
	r.must(r.is(other, "running"))
}

func agentKilled(r *rig) {
	id := r.start()
	r.spawnAgent(id, time.Hour).Kill()
	r.awaitRunning(id)
}

func agentSuspended(r *rig) {
	id := r.start()
	agent := r.spawnAgent(id, 3*time.Second)
	agent.Signal(syscall.SIGSTOP)
	r.awaitRunning(id)
	agent.Signal(syscall.SIGCONT)
	if <-agent.Done(); !strings.Contains(agent.Output(), pause.ErrTooLong.Error()) {
		r.Errorf("the agent says %q", agent.Output())
	}
}

func holderKilled(r *rig) {
	id := r.start()
	p := open(r.dir, r.host.DockerHost)
	defer p.Close()
	_, err := p.During(r.Context(), "shop", []string{id}, time.Hour, func(ctx context.Context) error {
		r.killHolder()
		return untilItEnds(ctx)
	})
	if !errors.Is(err, pause.ErrBroken) {
		r.Errorf("got %v", err)
	}
	r.awaitRunning(id)
}

func bothKilled(r *rig) {
	id := r.start()
	r.killBoth(id)
	defer open(r.dir, r.host.DockerHost).Close()
	r.awaitRunning(id)
}

func bothKilledAndUserTakesOver(r *rig) {
	id := r.start()
	r.killBoth(id)
	r.must(r.host.Docker.ContainerUnpause(r.Context(), id))
	r.must(r.host.Docker.ContainerPause(r.Context(), id))
	// The next pause waits for the cleaning up.
	_, err := r.during(patience, []string{r.start()}, func(context.Context) error { return nil })
	r.must(errors.Join(err, r.is(id, "paused")))
}
