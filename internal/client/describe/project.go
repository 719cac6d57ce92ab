package describe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
)

// Slotted is a message about one replica.
type Slotted interface {
	GetService() string
	GetSlot() uint32
}

// ReplicaName returns a name such as "web-2".
func ReplicaName(r Slotted) string {
	return model.ReplicaName(r.GetService(), r.GetSlot())
}

// ReplicaState returns a container's state in a word or a few.
func ReplicaState(r *tugv1.ReplicaStatus) string {
	state := Enum(r.GetStatus().GetState())
	if client.IsLeaving(r) {
		state = Enum(r.GetPhase())
	} else if client.IsDone(r) {
		return "done"
	}
	if r.GetNodeSilent() {
		return "agent silent, was " + state
	}
	if r.GetNodeOffline() {
		return "node offline, was " + state
	}
	return state
}

// Container names the release of an older container, which tells the two
// of a rolling slot apart.
func Container(project *tugv1.ProjectStatus, r *tugv1.ReplicaStatus) string {
	summary := fmt.Sprintf("%s on %s: %s", ReplicaName(r), r.GetNode(), ReplicaState(r))
	if r.GetRelease() != project.GetRelease().GetNumber() {
		summary += fmt.Sprintf(" (from release %d)", r.GetRelease())
	}
	return summary
}

// ContainerWithCause is Container, and also says why a container that should be ready is not.
func ContainerWithCause(project *tugv1.ProjectStatus, r *tugv1.ReplicaStatus) string {
	if cause := r.GetStatus().GetDiagnosis().GetMessage(); cause != "" && !client.IsLeaving(r) {
		return Container(project, r) + ": " + oneLine(cause)
	}
	return Container(project, r)
}

// diagnosisLines returns all of a diagnosis but its message.
func diagnosisLines(d *tugv1.Diagnosis) []string {
	var lines []string
	if d != nil && d.ExitCode != nil {
		lines = append(lines, fmt.Sprintf("Exit code: %d", d.GetExitCode()))
	}
	if d.GetOomKilled() {
		lines = append(lines, "OOM killed: it ran out of memory")
	}
	if len(d.GetLogLines()) > 0 {
		lines = append(lines, "Last log lines:")
	}
	for _, line := range d.GetLogLines() {
		lines = append(lines, "  | "+oneLine(line))
	}
	return lines
}

// Failure returns labelled lines, such as "Cause: ...".
func Failure(f *tugv1.Failure) []string {
	var lines []string
	add := func(label, text string) {
		if text == "" {
			return
		}
		for line := range strings.Lines(label + ": " + text) {
			lines = append(lines, oneLine(line))
		}
	}
	add("Service", f.GetService())
	add("Node", f.GetNode())
	add("Cause", f.GetDiagnosis().GetMessage())
	lines = append(lines, diagnosisLines(f.GetDiagnosis())...)
	for _, outcome := range f.GetOutcome() {
		add("Outcome", outcome)
	}
	return lines
}

// Pin says what data a pin records, and on which node.
func Pin(pin *tugv1.Pin) string {
	var what string
	switch volume.KindOf(pin) {
	case volume.Named:
		what = "volume " + pin.GetVolume()
		if pin.GetExternal() {
			what = "external " + what
		}
	case volume.Anonymous:
		what = fmt.Sprintf("volume %s (%s of %s)", pin.GetVolume(), pin.GetTarget(), ReplicaName(pin))
	case volume.HostPaths:
		what = "host paths of " + ReplicaName(pin)
	case volume.Directory:
		what = "path " + pin.GetPath()
	}
	return what + " on " + pin.GetNode()
}

func oneLine(text string) string {
	return strings.ReplaceAll(strings.TrimRight(text, "\r\n"), "\n", `\n`)
}

// Release returns a name such as "release 2 of shop".
func Release(release *tugv1.Release) string {
	return fmt.Sprintf("release %d of %s", release.GetNumber(), release.GetProject())
}

// StatusCommand returns the quoted command that shows a project, or with "" all of them.
func StatusCommand(project string) string {
	if project == "" {
		return "`tugctl status --all`"
	}
	return "`tugctl status -p " + project + "`"
}

// Adjustment names a release that scales, restarts, moves or restores, as in "scale web=3". It is empty for any other.
func Adjustment(r *tugv1.Release) string {
	if r.GetDataOnly() {
		return DataChanges(r.GetData())
	}
	if names := r.GetRestarted(); len(names) > 0 {
		return "restart " + english.List(names, ShortList)
	}
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(r.GetScaled())) {
		counts = append(counts, fmt.Sprintf("%s=%d", name, r.GetScaled()[name]))
	}
	if len(counts) == 0 {
		return ""
	}
	return "scale " + english.List(counts, ShortList)
}

// Certificate says whether a host has a certificate, and what is being done about it.
func Certificate(c *tugv1.CertificateStatus) string {
	text := c.GetHost() + ": no certificate"
	if c.GetExpiresAt() != nil {
		issuer := c.GetIssuer()
		if c.GetLocal() {
			issuer = "the cluster's local CA"
		}
		text = fmt.Sprintf("%s: valid until %s", c.GetHost(), LocalTime(c.GetExpiresAt()))
		if issuer != "" {
			text += ", from " + issuer
		}
	}
	switch {
	case c.GetOrdering():
		text += "; an order is under way"
		if c.GetWaitingFor() != "" {
			text += ", and waits for " + c.GetWaitingFor()
		}
	case c.GetRenewsAt() != nil:
		text += "; renews at " + LocalTime(c.GetRenewsAt())
	case c.GetRetryAt() != nil:
		text += "; the next order is at " + LocalTime(c.GetRetryAt())
	}
	if c.GetProblem() != "" {
		text += "; problem: " + c.GetProblem()
	}
	return text
}

// Event returns a line with the time, the kind, the project and what happened.
func Event(e *tugv1.Event) string {
	text := e.GetMessage()
	if author := e.GetAuthor(); author != "" {
		text = author + " " + text
	}
	if n := e.GetSkipped(); n > 0 {
		text += fmt.Sprintf(" (%d before it came too fast to keep)", n)
	}
	return fmt.Sprintf("%s  %-10s  %s  %s",
		e.GetTime().AsTime().Local().Format(time.RFC3339), Enum(e.GetKind()), cmp.Or(e.GetProject(), "-"), text)
}
