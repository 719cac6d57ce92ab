package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/redact"
)

const (
	// preStopLimit is the least time that a container's pre_stop hooks have, together.
	preStopLimit = time.Minute
	// execPoll spaces out the looks at a command whose output has ended before it has.
	execPoll = 20 * time.Millisecond
	// hookOutput is how much of the end of a failed hook's output is quoted.
	hookOutput = 500
)

// RunHooks runs commands in a container, one after another, until one fails.
func (cs *Containers) RunHooks(ctx context.Context, id string, hooks []*tugv1.Hook) error {
	for i, hook := range hooks {
		// The command is not quoted, since it may hold a password.
		if err := cs.runHook(ctx, id, hook); err != nil {
			return fmt.Errorf("hook %d: %w", i+1, err)
		}
	}
	return nil
}

func (cs *Containers) runHook(ctx context.Context, id string, hook *tugv1.Hook) error {
	cs.pauses.Await(ctx, id)
	exec, err := cs.conn.client().ContainerExecCreate(ctx, id, container.ExecOptions{
		Cmd: hook.GetCommand(), User: hook.GetUser(), Privileged: hook.GetPrivileged(), WorkingDir: hook.GetWorkingDir(),
		Env: environment(hook.GetEnvironment()), AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return explain(err)
	}
	stream, err := cs.conn.client().ContainerExecAttach(ctx, exec.ID, container.ExecAttachOptions{})
	if err != nil {
		return explain(err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	var output tail
	// However the output ends, the exit code is the verdict.
	_, _ = stdcopy.StdCopy(&output, &output, stream.Reader)
	for ; ; time.Sleep(execPoll) {
		switch state, err := cs.conn.client().ContainerExecInspect(ctx, exec.ID); {
		case ctx.Err() != nil:
			return fmt.Errorf("it has not ended: %w", ctx.Err())
		case err != nil:
			return explain(err)
		case state.Running:
		case state.ExitCode == 0:
			return nil
		default:
			return hookFailure{state.ExitCode, output.String()}
		}
	}
}

// hookFailure is a hook's exit with an error.
type hookFailure struct {
	code   int
	output string
}

func (f hookFailure) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("it exited with code %d: %s", f.code, f.output), ": ")
}

// tail keeps the end of what is written to it.
type tail struct {
	end []byte
	cut bool
}

func (t *tail) Write(p []byte) (int, error) {
	if t.end = append(t.end, p...); len(t.end) > hookOutput {
		t.end, t.cut = t.end[len(t.end)-hookOutput:], true
	}
	return len(p), nil
}

func (t *tail) String() string {
	text := strings.Join(strings.Fields(string(t.end)), " ")
	if t.cut {
		return redact.Cut + strings.ToValidUTF8(text, "")
	}
	return text
}

// encodeHooks returns the value of labelPreStop: a spec with only the hooks and the secrets' versions, in compact JSON.
func encodeHooks(spec *tugv1.ContainerSpec) (string, error) {
	text, err := protojson.Marshal(&tugv1.ContainerSpec{PreStop: spec.GetPreStop(), Secrets: spec.GetSecrets()})
	if err != nil {
		return "", err
	}
	text, err = json.Marshal(json.RawMessage(text))
	return string(text), err
}

// preStop runs the hooks that a container was created with.
func (cs *Containers) preStop(ctx context.Context, c *Container) error {
	if c.preStop == "" || c.State != container.StateRunning {
		return nil
	}
	spec := &tugv1.ContainerSpec{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(c.preStop), spec); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, max(preStopLimit, c.Grace))
	defer cancel()
	err := cs.RunHooks(ctx, c.ID, spec.GetPreStop())
	// The container's secrets may have left the plan with it, and then cannot be found in its output.
	if failure, ok := errors.AsType[hookFailure](err); ok && len(spec.GetSecrets()) > 0 {
		return hookFailure{failure.code, "its output is withheld, since the container has secrets"}
	}
	return err
}
