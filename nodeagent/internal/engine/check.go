package engine

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"
	"golang.org/x/sys/unix"
)

// Docker's defaults.
const (
	defaultCheckInterval = 30 * time.Second
	defaultCheckRetries  = 3
	defaultGrace         = 10 * time.Second
)

// A shell's exit codes for a command that it cannot run.
const (
	exitNotExecutable = 126
	exitNotFound      = 127
)

// Check is how a container's Docker health check stands in its current run.
type Check struct {
	// Status is empty until the container has started.
	Status container.HealthStatus
	// Failures are those in a row that count.
	Failures int
	// Failure is what the last probe printed, on one line, if it failed.
	Failure string
	// CannotRun says that it failed because its command is missing or not executable.
	CannotRun bool
	// Excused says that it failed while the agent had some of the project's containers paused.
	Excused bool
	// Interrupted says that Status is "unhealthy" with retries left. Docker says so from a pause until a probe passes.
	Interrupted bool
	// Next is when Docker begins its next probe.
	Next time.Time
}

// checkOf returns nil without a check. Docker has merged the image's into the config.
func checkOf(config *container.HealthConfig, state *container.State) *Check {
	if config == nil || len(config.Test) == 0 || config.Test[0] == "NONE" {
		return nil
	}
	check, last := &Check{}, parseTime(state.StartedAt)
	if health := state.Health; health != nil {
		check.Status, check.Failures = health.Status, health.FailingStreak
		check.Interrupted = check.Status == container.Unhealthy && check.Failures < cmp.Or(config.Retries, defaultCheckRetries)
		// The log keeps the probes of earlier runs.
		if n := len(health.Log); n > 0 && health.Log[n-1].End.After(last) {
			probe := health.Log[n-1]
			if last = probe.End; probe.ExitCode != 0 {
				check.Failure = Excerpt(cmp.Or(strings.Join(strings.Fields(probe.Output), " "), fmt.Sprint("exit code ", probe.ExitCode)))
				check.CannotRun = cannotRun(probe)
			}
		}
	}
	check.Next = last.Add(cmp.Or(config.Interval, defaultCheckInterval))
	return check
}

// cannotRun knows the exit codes of a shell, and the runtime's words for a command that it cannot execute.
func cannotRun(probe *container.HealthcheckResult) bool {
	return probe.ExitCode == exitNotExecutable || probe.ExitCode == exitNotFound ||
		strings.Contains(probe.Output, "OCI runtime exec failed") && strings.Contains(probe.Output, `exec: "`)
}

// stopOf returns the signal that asks a container to stop, and the time that it then has.
func stopOf(config *container.Config) (syscall.Signal, time.Duration) {
	grace := defaultGrace
	if config.StopTimeout != nil && *config.StopTimeout >= 0 {
		grace = time.Duration(*config.StopTimeout) * time.Second
	}
	return parseSignal(cmp.Or(config.StopSignal, "TERM")), grace
}

// parseSignal takes a number or a name as Docker does, and returns 0 for any other text.
func parseSignal(text string) syscall.Signal {
	if n, err := strconv.Atoi(text); err == nil {
		return syscall.Signal(n)
	}
	return unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG"))
}
