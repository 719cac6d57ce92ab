package hosts

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// stopTimeout is how long Stop lets a process take. It is above dockerd's own
// 15 seconds for its containers.
const stopTimeout = 20 * time.Second

// Command is exec.CommandContext for a program that runs on the host: with its
// network, its host name, and DOCKER_HOST naming its daemon. The started process
// is the program itself. To set more variables, append to Env.
func (h *Host) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	// After a reboot the keeper's network namespace is no longer the host's.
	network := fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), h.namespace.Fd())
	enter := []string{"--target", strconv.Itoa(h.keeper.pid()), network, "--uts", "--", name}
	cmd := exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
	cmd.Env = append(os.Environ(),
		"DOCKER_HOST="+h.DockerHost,
		"DOCKER_CONTEXT=", "DOCKER_TLS_VERIFY=", "DOCKER_CERT_PATH=",
		// Otherwise a program with the race detector takes a second to exit.
		"GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"),
	)
	return cmd
}

// A Process is a program that runs in the background on a host.
type Process struct {
	cmd *exec.Cmd
	// output is an unlinked file. A pipe would tie the end of the process to that
	// of whatever it detached.
	output *os.File
	done   chan struct{}
}

// Spawn starts a Command in the background and kills it when the test ends.
// What it detached from itself ends with the host. A data race that it reports
// fails the test, and a failed test logs its last lines. To set variables,
// spawn it through env(1).
func (h *Host) Spawn(t testing.TB, name string, args ...string) *Process {
	t.Helper()
	label := h.Name + ": " + filepath.Base(name)
	if _, err := exec.LookPath(name); err != nil {
		t.Fatalf("%s: %v", label, err)
	}
	cmd := h.Command(context.Background(), name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	p, err := startProcess(cmd, h.Dir)
	if err != nil {
		t.Fatalf("%s: %v", label, err)
	}
	t.Cleanup(func() {
		p.Kill()
		output := p.Output()
		if i := strings.Index(output, "WARNING: DATA RACE"); i >= 0 {
			report, _, _ := strings.Cut(output[i:], "==================")
			t.Errorf("%s: %s", label, report)
		}
		if t.Failed() {
			t.Logf("%s (pid %d): last lines:\n%s", label, p.Pid(), tail(output, 60))
		}
	})
	return p
}

// startProcess starts cmd, which must have a SysProcAttr, so that it dies with
// the test binary. Its output is kept on dir's file system.
func startProcess(cmd *exec.Cmd, dir string) (*Process, error) {
	output, err := os.CreateTemp(dir, "output-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(output.Name()); err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL

	p := &Process{cmd: cmd, output: output, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the starting thread ends, so hold on to it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ExitCode tells the outcome.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Output returns all that the process has written so far, to either stream.
func (p *Process) Output() string {
	output, err := io.ReadAll(io.NewSectionReader(p.output, 0, math.MaxInt64))
	if err != nil {
		return fmt.Sprintf("%s\n[read output: %v]", output, err)
	}
	return string(output)
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// ExitCode waits for the process to end. It returns -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Ending waits for the process to end, and names its exit status or the signal that ended it.
func (p *Process) Ending() string {
	<-p.done
	return p.cmd.ProcessState.String()
}

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM and waits for the process to end. After 20 seconds it kills it.
func (p *Process) Stop() {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(stopTimeout):
		p.Kill()
	}
}

func tail(text string, n int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
