package restic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	versionTimeout = 30 * time.Second
	// stopGrace is how long an interrupted restic has to remove its lock.
	stopGrace = 5 * time.Second
)

// call is one run of restic.
type call struct {
	args   []string
	dir    string
	stdin  *os.File
	stdout io.Writer
	// strict makes a failure of anything that restic says it has skipped, whatever its exit code.
	strict bool
	// begun, if set, reports whether the input has been used, so that the call must not be repeated.
	begun func() bool
}

// runLocking is for a command that takes a lock. restic locks before it reads its input, so the call can be repeated.
func (r *Repository) runLocking(ctx context.Context, c call) error {
	if err := r.run(ctx, c); !errors.Is(err, ErrLocked) || c.begun != nil && c.begun() {
		return err
	}
	if err := r.Unlock(ctx); err != nil {
		return err
	}
	return r.run(ctx, c)
}

func (r *Repository) run(ctx context.Context, c call) error {
	backend, err := r.openBackend()
	if err != nil {
		return err
	}
	defer backend.close()
	cache, err := openCache(r.CacheDir)
	if err != nil {
		return fmt.Errorf("preparing restic's cache: %w", err)
	}
	defer cache.close()

	said := complaints{began: time.Now()}
	cmd := exec.CommandContext(ctx, program, slices.Concat(backend.flags, []string{cache.flag}, c.args)...)
	cmd.Env = slices.Concat(backend.env, cache.env)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, c.stdout, &said
	if c.stdin != nil {
		cmd.Stdin = c.stdin
	}
	// With a session of its own, neither restic nor ssh can prompt on a terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = stopGrace

	// Pdeathsig fires when the starting thread ends, so hold on to it.
	runtime.LockOSThread()
	err = cmd.Run()
	runtime.UnlockOSThread()

	if err != nil && backend.sshLog != "" {
		log, _ := os.ReadFile(backend.sshLog) // Without it, restic's own words remain.
		for line := range strings.Lines(string(log)) {
			fmt.Fprintln(&said, "ssh:", strings.TrimSpace(line))
		}
	}
	text := said.text(r.secrets())
	if err != nil && r.Explain != nil {
		if cause := r.Explain(); cause != "" {
			text = strings.Map(printable, cause) + "; " + text
		}
	}
	switch {
	case err == nil && (!c.strict || !said.skipped):
		return nil
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("restic is not installed; install restic 0.14 or later")
	case ctx.Err() != nil && text != "":
		return fmt.Errorf("restic %s: %w, after: %s", c.args[0], context.Cause(ctx), text)
	case ctx.Err() != nil:
		return fmt.Errorf("restic %s: %w", c.args[0], context.Cause(ctx))
	default:
		return newFailure(c.args[0], err, text, said.vanished && !said.unreadable)
	}
}
