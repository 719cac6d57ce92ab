package engine

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

// detachKeys stands in for Docker's Ctrl-P Ctrl-Q, which cannot be turned off, and keeps Ctrl-P from a shell.
const detachKeys = "ctrl-^,ctrl-\\,ctrl-^,ctrl-_,ctrl-^,ctrl-]"

// ErrNotRunning is why Exec cannot start a command.
var ErrNotRunning = errors.New("its container is not running; see `tugctl status`")

// Process is a command that has started, with its streams. It must be closed.
type Process struct {
	// Container is the ID of the container that was made for it, if one was.
	Container string

	stream   types.HijackedResponse
	terminal bool
	resize   func(context.Context, container.ResizeOptions) error
	state    func(context.Context) (running bool, code int, err error)
	// find is set for a command in an existing container. It returns the command's folder in /proc, or "".
	find func(context.Context) string
}

// Exec starts a command in a replica's container.
func (cs *Containers) Exec(ctx context.Context, project string, key model.Key, command *tugv1.Command) (*Process, error) {
	id, err := cs.findRunning(ctx, project, key)
	if err != nil {
		return nil, err
	}
	return cs.exec(ctx, id, command)
}

func (cs *Containers) exec(ctx context.Context, id string, command *tugv1.Command) (*Process, error) {
	cs.pauses.Await(ctx, id)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	docker, terminal := cs.conn.client(), command.GetTerminal() != nil
	exec, err := docker.ContainerExecCreate(ctx, id, container.ExecOptions{
		Cmd: command.GetArguments(), User: command.GetUser(), WorkingDir: command.GetWorkingDir(),
		Env: environment(command.GetEnvironment()),
		Tty: terminal, ConsoleSize: consoleSize(command), DetachKeys: detachKeys, AttachStdin: true, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return nil, explain(err)
	}
	stream, err := docker.ContainerExecAttach(ctx, exec.ID, container.ExecAttachOptions{Tty: terminal})
	if err != nil {
		return nil, explain(err)
	}
	return &Process{
		stream: stream, terminal: terminal,
		resize: func(ctx context.Context, size container.ResizeOptions) error {
			return docker.ContainerExecResize(ctx, exec.ID, size)
		},
		find: func(ctx context.Context) string {
			if found, err := docker.ContainerExecInspect(ctx, exec.ID); err == nil && found.Running {
				return procfs.Find(id, found.Pid)
			}
			return ""
		},
		state: func(ctx context.Context) (bool, int, error) {
			found, err := docker.ContainerExecInspect(ctx, exec.ID)
			// Docker has no exit code for a command that it never came to start.
			if err == nil && !found.Running && found.Pid == 0 && found.ExitCode == 0 {
				err = errors.New("its container stopped before the command could start")
			}
			return found.Running, found.ExitCode, err
		},
	}, nil
}

func consoleSize(command *tugv1.Command) *[2]uint {
	if size := command.GetTerminal(); size != nil {
		return &[2]uint{uint(size.GetRows()), uint(size.GetColumns())}
	}
	return nil
}

// Give passes input on, and waits while the command does not read. What it will never read is dropped, as by a pipe.
func (p *Process) Give(stdin []byte) { _, _ = p.stream.Conn.Write(stdin) }

// EndInput closes standard input. A terminal's stays open, since Docker would end the output with it.
func (p *Process) EndInput() {
	if !p.terminal {
		_ = p.stream.CloseWrite() // It fails only if the command has gone.
	}
}

// Resize sets the terminal's size, if there is still a terminal.
func (p *Process) Resize(ctx context.Context, size *tugv1.TerminalSize) {
	if p.terminal && size != nil {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_ = p.resize(ctx, container.ResizeOptions{Height: uint(size.GetRows()), Width: uint(size.GetColumns())})
	}
}

// Kill kills a command that Exec has started, if the agent can see it. Its children live on.
func (p *Process) Kill(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if folder, err := os.Open(p.find(ctx)); err == nil {
		defer folder.Close()
		_ = unix.PidfdSendSignal(int(folder.Fd()), unix.SIGKILL, nil, 0) // It fails if the command has gone.
	}
}

// Close lets go of the streams. It does not end the command.
func (p *Process) Close() { p.stream.Close() }

// Wait passes all the output to emit, which may block, and returns the exit code.
func (p *Process) Wait(ctx context.Context, emit func(*tugv1.CommandOutput) error) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, p.Close)
	out := newSpool(func(ctx context.Context) bool {
		running, _, err := p.state(ctx)
		return running && err == nil
	})
	if err := out.relay(ctx, p.copy, emit); err != nil {
		return 0, err
	}
	// The output also ends when Docker dies, so only its word counts.
	for ; ; time.Sleep(execPoll) {
		if running, code, err := p.state(ctx); err != nil || !running {
			return code, explain(err)
		}
	}
}

func (p *Process) copy(stdout, stderr io.Writer) (err error) {
	if p.terminal {
		_, err = io.Copy(stdout, p.stream.Reader)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, p.stream.Reader)
	}
	// A Unix socket that is closed with input unread says so, after the last of the output.
	if errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	return err
}
