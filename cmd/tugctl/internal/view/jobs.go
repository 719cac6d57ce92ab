package view

import (
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

// Jobs prints a table of the jobs that have triggers.
func Jobs(out *terminal.Printer, indent string, jobs []*tugv1.JobStatus) {
	rows := [][]string{{"JOB", "SCHEDULE", "NEXT RUN", "LAST RUN", "NODE"}}
	for _, job := range jobs {
		rows = append(rows, []string{
			job.GetName(), describe.Schedules(job.GetTriggers()), describe.NextRun(job), describe.LastRun(job), job.GetNode(),
		})
	}
	out.Table(indent, rows)
}

// describeJobChange is describeChange for a job that has triggers, of which a release starts nothing.
func describeJobChange(c *tugv1.Change) string {
	nodes := english.List(c.GetNodes(), describe.LongList)
	var text string
	switch c.GetAction() {
	case tugv1.Action_ACTION_STOP:
		return "remove the job"
	case tugv1.Action_ACTION_START:
		text = "add the job on " + nodes
	case tugv1.Action_ACTION_MOVE:
		text = "move the job from " + english.List(c.GetFromNodes(), describe.LongList) + " to " + nodes
	case tugv1.Action_ACTION_CHECK_IMAGE:
		text = "check the job's image on " + nodes
	default:
		text = "change the job on " + nodes
	}
	if len(c.GetFields()) > 0 {
		text += ": " + describeFields(c)
	}
	if c.GetNextRun() != nil {
		text += "; next run " + describe.LocalTime(c.GetNextRun())
	}
	return text
}
