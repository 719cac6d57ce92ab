package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

const workshop = `
services:
  web:
    image: app:1
    environment: {NAME: the-web}
    x-tug: {placement: {nodes: [host1]}}
  db:
    image: app:1
    command: [sleep]
    environment: {RELEASE: one}
    ports: ["8080:80"]
    volumes: ["data:/data", /scratch]
    x-tug: {placement: {nodes: [host2]}}
  job:
    image: app:1
    command: [cat, /run/secrets/KEY]
    secrets: [KEY]
    volumes: ["./note:/note:ro"]
    deploy: {replicas: 0}
volumes: {data: }
secrets:
  KEY: {external: true}
`

func TestExecRunAndLogsReachEveryNode(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	far := c.Nodes[1]
	in := func(verb string, args ...string) []string { return append([]string{verb, "-p", "shop"}, args...) }
	prints := func(p *hosts.Process, text string, times int) {
		t.Helper()
		c.Eventually(fmt.Sprintf("%q %d times", text, times), func() error {
			if output := p.Output(); strings.Count(output, text) != times {
				return fmt.Errorf("the output is %q", output)
			}
			return nil
		})
	}
	fails := func(p *hosts.Process, saying string) {
		t.Helper()
		select {
		case <-p.Done():
			c.Fails(cluster.Result{Stderr: p.Output(), ExitCode: p.ExitCode()}, saying)
		case <-time.After(cluster.Patience):
			t.Fatalf("tugctl goes on, and has said %q", p.Output())
		}
	}
	oneOffs := func(want int) {
		t.Helper()
		c.Eventually(fmt.Sprint(want, " one-off containers"), func() error {
			found, err := far.Docker.ContainerList(t.Context(), container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", "tug.one-off"))})
			if err == nil && len(found) != want {
				err = fmt.Errorf("there are %d", len(found))
			}
			return err
		})
	}
	must(t, c.TryWith("hunter2", "secret", "set", "-p", "shop", "KEY").Err())
	c.Write("shop", "note", "shipped")
	c.Deploy("shop", workshop)
	logs := c.Background(in("logs", "-f", "db")...)
	prints(logs, "db-1 | app sleeping\n", 1)

	// All that follows goes on beside this.
	var piping errgroup.Group
	piping.Go(func() error { return pipeThrough(c.Command(t.Context(), in("exec", "db", "/app", "cat")...), 100<<20) })

	if r := c.Try(in("exec", "db", "--", "/app", "exit", "7", "out")...); r.ExitCode != 7 || r.Stdout != "out\n" || r.Stderr != "" {
		t.Error(r)
	}
	if r := c.TryWith(strings.Repeat("unread", 1<<20), in("exec", "db", "/app", "exit", "0", "whole")...); r.Err() != nil || r.Stdout != "whole\n" {
		t.Error(r)
	}
	c.Says(c.Run(in("exec", "-e", "A=b c", "db", "/app", "cat", "/proc/self/environ")...).Stdout, "A=b c\x00", "RELEASE=one")
	c.Says(c.Run(in("exec", "-u", "1234", "-w", "/proc", "db", "/app", "cat", "self/status")...).Stdout, "Uid:\t1234")
	if r := c.Try(in("exec", "db", "/missing")...); r.ExitCode < 126 {
		t.Error(r)
	}
	c.Fails(c.Try(in("exec", "--index", "2", "db", "/app")...), "db has no replica 2")
	inTerminal(t, c, in("exec", "db", "/app", "terminal"), false)
	inTerminal(t, c, in("run", "db", "terminal"), true)

	c.Says(c.Run(in("run", "db", "get", "http://web/")...).Stdout, "the-web")
	c.Run(in("run", "db", "append", "/data/f", "kept")...)
	c.Says(c.Run(in("exec", "db", "/app", "cat", "/data/f")...).Stdout, "kept")
	if r := c.Run(in("run", "job")...); r.Stdout != "hunter2" || r.Stderr != "copied 7 bytes\n" {
		t.Error(r)
	}
	c.Says(c.Run(in("run", "job", "cat", "/note")...).Stdout, "shipped")
	if r := c.Try(in("run", "--entrypoint", "/app", "job", "exit", "3")...); r.ExitCode != 3 {
		t.Error(r)
	}
	must(t, piping.Wait())
	events := c.Run(in("events", "--json")...).Stdout
	c.Says(events, "ran a command in db-1", "ran a one-off container of job")
	if strings.Contains(events, "/data/f") {
		t.Errorf("a command's text is among the events:\n%s", events)
	}

	// A one-off container goes with its client, and after its agent.
	orphan, cut := c.Background(in("run", "db", "sleep")...), c.Background(in("run", "db", "sleep")...)
	prints(orphan, "app sleeping", 1)
	prints(cut, "app sleeping", 1)
	c.Deploy("shop", edit(workshop, "RELEASE: one", "RELEASE: two"))
	prints(logs, "db-1 | app sleeping\n", 2)
	oneOffs(2)
	orphan.Kill()
	oneOffs(1)
	far.Agent.Kill()
	fails(cut, "lost the connection to host2")
	c.StartAgent(far)
	oneOffs(0)

	// The logs go on after the agent's absence and a restart, with no line twice.
	must(t, far.Docker.ContainerRestart(t.Context(), c.Container(far, "shop", "db").ID, container.StopOptions{}))
	prints(logs, "db-1 | app sleeping\n", 3)

	c.Deploy("shop", edit(workshop, "x-tug: {placement: {nodes: [host2]}}", "deploy: {replicas: 0}"))
	c.Says(c.Run(in("run", "db", "cat", "/data/f")...).Stdout, "kept")

	evicted := c.Background(in("run", "job", "sleep")...)
	prints(evicted, "app sleeping", 1)
	c.Run("rm", "-p", "shop")
	fails(evicted, "shop was removed")
	// The agent's absence was told, and counts.
	fails(logs, "Cannot read db-1 on host2")
	prints(logs, "db-1 | app sleeping\n", 3)
}

// pipeThrough sends random bytes through a cat, and stops reading near the end, for longer than a node may be silent.
func pipeThrough(cat *exec.Cmd, size int64) error {
	sent, got := sha256.New(), sha256.New()
	var stderr bytes.Buffer
	cat.Stdin, cat.Stderr = io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent), &stderr
	stdout, err := cat.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cat.Start(); err != nil {
		return err
	}
	n, _ := io.CopyN(got, stdout, size-4<<20)
	time.Sleep(5 * time.Second)
	rest, _ := io.Copy(got, stdout)
	if err := cat.Wait(); err != nil || !bytes.Equal(sent.Sum(nil), got.Sum(nil)) || stderr.String() != fmt.Sprintf("copied %d bytes\n", size) {
		return fmt.Errorf("%d of %d bytes came back, with the error %w and %q", n+rest, size, err, &stderr)
	}
	return nil
}

// inTerminal types at `app terminal` and resizes it, and then lets it exit or has tugctl terminated.
func inTerminal(t *testing.T, c *cluster.Cluster, args []string, terminate bool) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	defer keyboard.Close()
	fd := int(keyboard.Fd())
	must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	defer terminal.Close()
	modes := func() unix.Termios {
		modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		must(t, err)
		return *modes
	}
	before := modes()
	must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 97}))

	ctx, cancel := context.WithTimeout(t.Context(), cluster.Patience)
	defer cancel()
	cmd := c.Command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = terminal, terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must(t, cmd.Start())
	var screen screen
	go func() { _, _ = io.Copy(&screen, keyboard) }()
	c.AwaitText(screen.String, "size 31x97")
	if modes().Lflag&(unix.ICANON|unix.ECHO|unix.ISIG) != 0 {
		t.Error("the terminal is not raw")
	}
	must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 132}))
	c.AwaitText(screen.String, "size 50x132")
	_, err = keyboard.WriteString("hellp\x7fo\x10\r")
	must(t, err)
	c.AwaitText(screen.String, `read "hello\x10"`+"\r\n")
	if terminate {
		err = cmd.Process.Signal(syscall.SIGHUP)
	} else {
		_, err = keyboard.WriteString("exit\r")
	}
	must(t, err)
	if err := cmd.Wait(); (err != nil) != terminate || modes() != before {
		t.Errorf("tugctl ended with %v, and left the terminal's modes %v as %v", err, before, modes())
	}
}

type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
