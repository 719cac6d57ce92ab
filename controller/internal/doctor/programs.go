package doctor

import (
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func checkPrograms(e *Evidence, r *report) string {
	for _, c := range e.Controllers {
		if c.State != tugv1.ControllerState_CONTROLLER_STATE_DOWN {
			r.addProgramProblem(c.Name, "no backup works while a controller without restic leads", c.ResticProblem)
		}
	}
	for _, n := range e.Nodes {
		if n.Online {
			r.addProgramProblem(n.Name, "a node needs restic to back up and restore its data", n.ResticProblem)
			r.addProgramProblem(n.Name, "a node needs rsync to move its data, and to copy it as of one instant", n.RsyncProblem)
		}
	}
	return "no node or controller reports a problem with restic or rsync"
}

// addProgramProblem takes a problem that is empty, or has its cause and then its fix after a semicolon.
func (r *report) addProgramProblem(machine, need, problem string) {
	if problem == "" {
		return
	}
	cause, remedy := problem, "install it"
	if i := strings.LastIndex(problem, "; "); i >= 0 {
		cause, remedy = problem[:i], problem[i+2:]
	}
	r.addForNode(tugv1.Severity_SEVERITY_WARNING, machine, func(machines string) (text, fix string) {
		subject := machines
		if strings.Contains(machines, ", ") {
			subject = "each of " + machines
		}
		return subject + " " + cause + "; " + need, remedy + " on " + machines + "; tugd needs no restart"
	})
}
