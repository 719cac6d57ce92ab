package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

const withJobs = `
services:
  db:
    image: app:1
    volumes: ["rows:/rows"]
    x-tug: {placement: {nodes: [host1]}}
jobs:
  report:
    image: app:1
    command: [submit, /run/secrets/KEY, /work/lines, "http://db/file?path=/rows/report"]
    depends_on: [db]
    secrets: [KEY]
    volumes: ["work:/work"]
    triggers: {schedule: [{cron: "* * * * *", concurrency: queue}]}
    x-tug: {placement: {nodes: [host2]}}
  failing:
    image: app:1
    command: [exit, "3", "no luck"]
    triggers: {manual: true}
  misspelt:
    image: app:1
    entrypoint: [/absent]
    triggers: {manual: true}
  slow:
    image: app:1
    command: [sleep]
    triggers: {manual: true}
    x-tug: {timeout: 1s}
  endless:
    image: app:1
    command: [sleep]
    triggers: {manual: true}
    x-tug: {placement: {nodes: [host2]}}
secrets:
  KEY: {external: true}
volumes:
  rows:
  work:
`

func TestJobsRunOnceByScheduleAndByHand(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	runsOf := func(job string) []*tugv1.JobRun {
		list := &tugv1.ListJobsResponse{}
		c.JSON(list, "job", "ls", "-p", "shop", job)
		return list.Jobs[0].Runs
	}
	await := func(job, what string, holds func(*tugv1.JobRun) bool) {
		t.Helper()
		hosts.Eventually(t, 2*time.Minute, "a run of "+job+" that "+what, func() error {
			if runs := runsOf(job); !slices.ContainsFunc(runs, holds) {
				return fmt.Errorf("it has %v", runs)
			}
			return nil
		})
	}
	must(t, c.TryWith("hunter2", "secret", "set", "-p", "shop", "KEY").Err())
	c.Deploy("shop", withJobs)

	c.Run("job", "run", "-p", "shop", "report")
	if r := c.Try("job", "run", "-p", "shop", "failing"); r.ExitCode != 3 {
		t.Error(r)
	}
	c.Fails(c.Try("job", "run", "-p", "shop", "misspelt"), "could not start it", "/absent")
	c.Fails(c.Try("job", "run", "-p", "shop", "slow"), "still running after 1s")
	c.Says(strings.Join(c.Status("shop").Warnings, "\n"), "of failing failed: it exited with code 3")

	// A deploy leaves a run alone, and after a power cut it is not started again.
	c.Run("job", "run", "-p", "shop", "--detach", "endless")
	await("endless", "has started", func(run *tugv1.JobRun) bool { return run.StartedAt != nil })
	node := c.Nodes[1]
	before := c.Container(node, "shop", "endless")
	c.Deploy("shop", edit(withJobs, "  endless:\n", "  endless:\n    environment: {VERSION: two}\n"))
	if now := c.Container(node, "shop", "endless"); now.ID != before.ID || !now.State.Running {
		t.Errorf("the deploy has disturbed the run: %+v", now.State)
	}
	await("report", "was due", func(run *tugv1.JobRun) bool {
		return run.Due != nil && run.State == tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED
	})
	c.Deploy("shop", edit(withJobs, `{schedule: [{cron: "* * * * *", concurrency: queue}]}`, "{manual: true}"))
	c.Run("job", "run", "-p", "shop", "report")
	if got, want := c.Run("exec", "-p", "shop", "db", "/app", "cat", "/rows/report").Stdout, strings.Repeat("hunter2\n", len(runsOf("report"))); got != want {
		t.Errorf("the database has %q, want a line for each run: %q", got, want)
	}

	node.Reboot(t)
	c.StartAgent(node)
	await("endless", "was lost", func(run *tugv1.JobRun) bool { return run.State == tugv1.JobRunState_JOB_RUN_STATE_LOST })
}
