package nodeagent

import (
	"context"
	"io"

	"github.com/tugctl/tug/nodeagent/internal/pause"
)

// HoldPause is the process that pauses containers for a backup, and resumes them whatever becomes of the agent.
func HoldPause(ctx context.Context, input io.Reader, output io.Writer) error {
	return pause.Hold(ctx, input, output)
}

func (a *agent) openPauser() *pause.Pauser {
	return pause.Open(pause.Config{Command: a.cfg.PauseCommand, Record: a.dir.PauseFile(), Pauses: a.engine.Pauses, Log: a.log})
}
