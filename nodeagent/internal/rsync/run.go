package rsync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// rsync's exit codes for a run that went to its end, but had to skip some files.
const exitPartial, exitVanished = 23, 24

// stderrLimit is how much of what rsync says goes into an error.
const stderrLimit = 600

// exitError is a run of rsync that failed.
type exitError struct {
	Code   int
	Stderr string
}

func (e *exitError) Error() string { return fmt.Sprintf("rsync exited with %d: %s", e.Code, e.Stderr) }

func isPartial(err error) bool {
	exit, ok := errors.AsType[*exitError](err)
	return ok && (exit.Code == exitPartial || exit.Code == exitVanished)
}

// process is one run of rsync.
type process struct {
	*exec.Cmd
	// reads and writes are the directories to confine it to, where they are not empty.
	reads, writes string
}

func newProcess(ctx context.Context, args ...string) process {
	cmd := exec.CommandContext(ctx, "rsync", args...)
	// RSYNC_* variables and ~/.popt would change what the arguments mean.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	// Its own children end as soon as they lose it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
	return process{Cmd: cmd}
}

// sender returns a process that sends a batch of the tree to a destination in rsync's notation.
func (t Tree) sender(ctx context.Context, b batch, destination string, options ...string) (process, error) {
	options = append(options, b.options()...)
	if !b.InDirectory {
		return newProcess(ctx, append(options, t.Path, destination)...), nil
	}
	if slices.Contains(b.Paths, top) { // To rsync, "." also means everything directly inside it.
		options = append(options, "--exclude=/*")
	}
	// rsync would follow a link in the middle of a path that it is given.
	var paths []string
	for _, path := range b.Paths {
		exists, err := t.has(path)
		if err != nil {
			return process{}, err
		} else if exists {
			paths = append(paths, path)
		}
	}
	p := newProcess(ctx, append(options, "--from0", "--files-from=-", t.Path+"/", destination)...)
	p.Stdin, p.reads = fileList(paths), t.Path
	return p, nil
}

func (t Tree) send(ctx context.Context, b batch, dst string) error {
	p, err := t.sender(ctx, b, dst)
	if err != nil {
		return err
	}
	if b.InDirectory {
		p.writes = dst
	}
	return p.run(ctx)
}

// run returns once rsync and all its children have ended.
func (p process) run(ctx context.Context) error {
	var stderr headBuffer
	p.Stderr = &stderr
	err := onOwnThread(func() error {
		if err := p.confine(ctx); err != nil {
			return err
		}
		return p.Run()
	})
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case exited:
		said := strings.ToValidUTF8(strings.Join(strings.Fields(string(stderr)), " "), "?")
		return &exitError{Code: exit.ExitCode(), Stderr: said}
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("rsync is not installed; install it on the node")
	}
	return err
}

// confine gives the thread a mount namespace in which the kernel follows no link inside the process's directories,
// and refuses writes to the one that it reads. Before 3.5, rsync can be led astray by a directory that turns into a link.
func (p process) confine(ctx context.Context) error {
	if p.reads == "" && p.writes == "" {
		return nil
	}
	err := unix.Unshare(unix.CLONE_NEWNS)
	if err == nil {
		err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
	}
	if err == nil {
		err = errors.Join(remount(p.writes, 0), remount(p.reads, unix.MOUNT_ATTR_RDONLY))
	}
	if err == nil || os.Geteuid() != 0 || guardsItself(ctx) {
		return nil
	}
	return fmt.Errorf("cannot keep rsync from following links out of the data (%w); "+
		"that takes Linux 5.14 and the right to mount, or else rsync 3.5", err)
}

func remount(dir string, attributes uint64) error {
	if dir == "" {
		return nil
	}
	if err := unix.Mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	attributes |= unix.MOUNT_ATTR_NOSYMFOLLOW | unix.MOUNT_ATTR_NODEV
	return unix.MountSetattr(unix.AT_FDCWD, dir, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes})
}

// guardsItself reports whether rsync has the option that turns its own guard off, and so has the guard.
func guardsItself(ctx context.Context) bool {
	help, _ := newProcess(ctx, "--help").Output() // With no answer, it has none.
	return bytes.Contains(help, []byte("--insecure-links"))
}

// onOwnThread runs f on a thread that ends with it. A child's Pdeathsig is tied to the thread that started it.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- f()
			return
		}
		// The main thread never ends, and /proc/self shows its namespace.
		defer runtime.UnlockOSThread()
		result <- onOwnThread(f)
	}()
	return <-result
}

// headBuffer keeps the start of what is written to it, where rsync names the cause of a failure.
type headBuffer []byte

func (b *headBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), stderrLimit-len(*b))]...)
	return len(p), nil
}
