package pause

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/client"

	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// resumeRetry is the time between tries to resume a container.
const resumeRetry = 200 * time.Millisecond

// record lists the containers that a holder may have paused. It exists from before the first is paused until the last
// has been resumed.
type record struct {
	Project    string    `json:"project"`
	Containers []string  `json:"containers"`
	Since      time.Time `json:"since"`
}

func writeRecord(path string, r record) error {
	if err := datadir.WriteJSON(path, r); err != nil {
		return fmt.Errorf("cannot record the pause: %w", err)
	}
	return nil
}

func readRecord(path string) (r record, found bool) {
	err := datadir.ReadJSON(path, &r)
	return r, err == nil
}

// resumeRecorded resumes the containers in the record, and deletes it. It gives up only when ctx ends.
func resumeRecorded(ctx context.Context, cfg Config) {
	left, found := readRecord(cfg.Record)
	if !found {
		return
	}
	docker, err := connect(cfg.DockerHost)
	if err != nil {
		cfg.Log.Error("cannot resume the containers that a backup has paused", "error", err)
		return
	}
	defer docker.Close()
	cfg.Log.Warn("resuming the containers that a backup has left paused", "project", left.Project)
	past := watchBetween(ctx, docker, left.Containers, events.ListOptions{Since: stamp(left.Since), Until: stamp(time.Now())})
	<-past.ended
	for _, id := range left.Containers {
		// If a container has been resumed since, any pause that it is in now is someone else's.
		if _, changed := past.firstChange(id); !changed {
			resume(ctx, docker, id)
		}
	}
	if ctx.Err() == nil {
		_ = os.Remove(cfg.Record)
	}
}

// resume returns once the container is not paused, or ctx ends. With live-restore, a container stays paused while
// Docker is away.
// It reports whether it was this call that ended the pause.
func resume(ctx context.Context, docker *client.Client, id string) (wasPaused bool) {
	for docker.ContainerUnpause(ctx, id) != nil {
		found, err := docker.ContainerInspect(ctx, id)
		if errdefs.IsNotFound(err) || err == nil && !found.State.Paused || !wait.Sleep(ctx, resumeRetry) {
			return false
		}
	}
	return true
}
