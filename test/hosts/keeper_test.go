package hosts

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// traces are what a busy host has on the machine.
type traces struct {
	Dir  string
	Pids []int
}

// busyHost starts a host with a container and a detached process.
func busyHost(t *testing.T) traces {
	h := Start(t, 1)[0]
	runApp(t, h)
	out, err := h.Command(t.Context(), "sh", "-c", "setsid sleep 600 >/dev/null 2>&1 & echo $!").Output()
	if err != nil {
		t.Fatal(err)
	}
	tr := traces{Dir: h.Dir, Pids: []int{h.keeper.pid(), h.dockerd.Pid()}}

	lists, _ := filepath.Glob("/sys/fs/cgroup/pids" + cgroup(h.Dir) + "/*/cgroup.procs")
	v2, _ := filepath.Glob("/sys/fs/cgroup" + cgroup(h.Dir) + "/*/cgroup.procs")
	for _, list := range append(lists, v2...) {
		pids, err := os.ReadFile(list)
		if err != nil {
			t.Fatal(err)
		}
		out = append(out, pids...)
	}
	for field := range strings.FieldsSeq(string(out)) {
		pid, err := strconv.Atoi(field)
		if err != nil {
			t.Fatal(err)
		}
		tr.Pids = append(tr.Pids, pid)
	}
	if len(tr.Pids) != 4 {
		t.Fatalf("pids = %v, want the keeper, Docker, the detached process and the container", tr.Pids)
	}
	return tr
}

func (tr traces) gone() error {
	var errs []error
	for _, pid := range tr.Pids {
		if utsNamespace(pid) != "" {
			errs = append(errs, fmt.Errorf("process %d still runs", pid))
		}
	}
	for _, pattern := range []string{tr.Dir, "/sys/fs/cgroup" + cgroup(tr.Dir), "/sys/fs/cgroup/*" + cgroup(tr.Dir)} {
		if left, _ := filepath.Glob(pattern); len(left) > 0 {
			errs = append(errs, fmt.Errorf("%v still there", left))
		}
	}
	return errors.Join(errs...)
}

func TestCleanupLeavesNothing(t *testing.T) {
	t.Parallel()
	var tr traces
	// Registered before Start's cleanup, so it runs after it.
	t.Cleanup(func() {
		if tr.Dir == "" {
			return
		}
		if err := tr.gone(); err != nil {
			t.Error(err)
		}
	})
	tr = busyHost(t)
}

func TestKilledTestLeavesNothing(t *testing.T) {
	const victimVariable = "TUG_TEST_AWAIT_KILL"
	if os.Getenv(victimVariable) != "" {
		if err := json.NewEncoder(os.Stdout).Encode(busyHost(t)); err != nil {
			t.Fatal(err)
		}
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	t.Parallel()
	Require(t, checkMachine())

	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimVariable+"=1")
	stdin, err := victim.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	stdout, err := victim.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := victim.Start(); err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(stdout)
	line, _ := output.ReadBytes('\n')
	var tr traces
	if err := json.Unmarshal(line, &tr); err != nil {
		rest, _ := io.ReadAll(output)
		t.Fatalf("the victim started no host:\n%s%s", line, rest)
	}
	if tr.gone() == nil {
		t.Fatal("found no trace of a running host")
	}

	if err := victim.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = victim.Wait()
	Eventually(t, patience, "the host to vanish", tr.gone)
}
