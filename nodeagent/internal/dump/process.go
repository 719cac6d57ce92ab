package dump

import (
	"context"
	"fmt"
	"io"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/redact"
)

// quoted is how much of the end of a program's messages an error has.
const quoted = 600

// outcome is how a program has ended.
type outcome struct {
	code int
	// said is the end of its messages, on one line.
	said string
}

func (o outcome) cannotRun() bool { return o.code == exitNotExecutable || o.code == exitNotFound }

// failure is nil if the program has succeeded.
func (o outcome) failure(program string) error {
	switch {
	case o.code == 0:
		return nil
	case o.said == "":
		return fmt.Errorf("%s exited with code %d", program, o.code)
	default:
		return fmt.Errorf("%s exited with code %d: %s", program, o.code, o.said)
	}
}

// await waits for a process. Its standard output goes to out or, without one, among its messages.
func await(ctx context.Context, p *engine.Process, out io.Writer) (outcome, error) {
	var messages []byte
	cut := ""
	code, err := p.Wait(ctx, func(part *tugv1.CommandOutput) error {
		if out != nil && len(part.GetStdout()) > 0 {
			_, err := out.Write(part.GetStdout())
			return err
		}
		if messages = append(append(messages, part.GetStdout()...), part.GetStderr()...); len(messages) > quoted {
			messages, cut = messages[len(messages)-quoted:], redact.Cut
		}
		return nil
	})
	return outcome{code, cut + strings.Join(strings.Fields(strings.ToValidUTF8(string(messages), "")), " ")}, err
}

// starter starts commands in one container.
type starter func(context.Context, *tugv1.Command) (*engine.Process, error)

// run runs a command that takes no input.
func (start starter) run(ctx context.Context, arguments ...string) (outcome, error) {
	p, err := start(ctx, &tugv1.Command{Arguments: arguments})
	if err != nil {
		return outcome{}, err
	}
	defer p.Close()
	p.EndInput()
	return await(ctx, p, nil)
}

type input struct{ process *engine.Process }

func (in input) Write(p []byte) (int, error) {
	in.process.Give(p)
	return len(p), nil
}

// feed gives a process all of a dump, and waits for it. The process sees the end of its input only if the dump is whole.
// After a failure, a read of the dump may still be under way.
func feed(ctx context.Context, p *engine.Process, program string, dump io.Reader, whole func(*tally) bool) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	fed := make(chan struct{})
	go func() {
		var seen tally
		switch _, err := io.Copy(io.MultiWriter(&seen, input{p}), dump); {
		case err != nil:
			fail(fmt.Errorf("cannot read the dump: %w", err))
		case !whole(&seen):
			fail(fmt.Errorf("the dump is cut off after %d bytes", seen.size))
		default:
			p.EndInput()
			close(fed)
		}
	}()
	switch ended, err := await(ctx, p, nil); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return &SetupError{err}
	case ended.code != 0:
		return ended.failure(program)
	}
	select {
	case <-fed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
