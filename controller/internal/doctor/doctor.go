// Package doctor examines a cluster. Examine gathers evidence from the nodes,
// and Diagnose, which does no I/O, turns it into findings.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

const (
	// maxFindings bounds those of one check, and maxNames the names in one finding.
	maxFindings = 20
	maxNames    = 5
)

// Evidence is all that is known of a cluster.
type Evidence struct {
	Now time.Time
	// Version and Disk are the leader's.
	Version      string
	Disk         *tugv1.Disk
	Controllers  []*tugv1.Controller
	ExternalEtcd bool
	// Nodes are in name order.
	Nodes       []*Node
	Projects    []*tugv1.ProjectStatus
	Receivers   []*tugv1.AlertReceiverStatus
	SkipOverlay bool
}

// Node is a node, and what its checkup has shown.
type Node struct {
	*tugv1.Node

	// machine is nil if it did not answer.
	machine *tugv1.CheckupRequest
	// ahead is how far its clock is ahead of the leader's, give or take the uncertainty.
	ahead, uncertainty time.Duration

	// peers are the nodes with which it exchanges probes, and link is its MTU when it listened.
	peers []*Node
	link  uint32
	// dropsForwarded means that its firewall drops what passes between the overlay and its containers.
	dropsForwarded bool
	// probeProblem says why it dropped out of that exchange.
	probeProblem string
	arrived      map[string]uint32
}

// Diagnose returns at least one finding for each check.
func Diagnose(e *Evidence) (findings []*tugv1.Finding) {
	for _, check := range []struct {
		name string
		// run returns what to say if it has found nothing.
		run func(*Evidence, *report) string
	}{
		{"controllers", checkControllers}, {"nodes", checkNodes}, {"versions", checkVersions}, {"clocks", checkClocks},
		{"disk", checkDisks}, {"certificates", checkCertificates}, {"binds", checkBinds}, {"programs", checkPrograms},
		{"overlay", checkOverlay}, {"alerts", checkReceivers},
	} {
		r := &report{check: check.name, shared: map[string]*sharedFinding{}}
		if summary := check.run(e, r); len(r.findings) == 0 {
			r.add(tugv1.Severity_SEVERITY_OK, summary, "")
		}
		slices.SortStableFunc(r.findings, func(a, b *tugv1.Finding) int { return cmp.Compare(b.Severity, a.Severity) })
		if rest := r.findings[min(len(r.findings), maxFindings):]; len(rest) > 1 {
			r.findings = r.findings[:maxFindings]
			r.add(rest[0].Severity, fmt.Sprintf("and %d more", len(rest)),
				"deal with those above, and run `tugctl doctor` again")
		}
		findings = append(findings, r.findings...)
	}
	return findings
}

// report holds the findings of one check.
type report struct {
	check    string
	findings []*tugv1.Finding
	// shared holds the findings that addForNode has made, by their message without the nodes' names.
	shared map[string]*sharedFinding
}

type sharedFinding struct {
	*tugv1.Finding
	nodes []string
}

// addForNode reports a node's problem. Nodes with the same problem share one finding, which describe words for them.
func (r *report) addForNode(severity tugv1.Severity, node string, describe func(nodes string) (text, fix string)) {
	problem, _ := describe("")
	if r.shared[problem] == nil {
		r.add(severity, "", "")
		r.shared[problem] = &sharedFinding{Finding: r.findings[len(r.findings)-1]}
	}
	finding := r.shared[problem]
	finding.nodes = append(finding.nodes, node)
	finding.Message, finding.Mend = describe(list(finding.nodes))
}

func (r *report) add(severity tugv1.Severity, text, fix string) {
	r.findings = append(r.findings, &tugv1.Finding{Check: r.check, Severity: severity, Message: text, Mend: fix})
}

func (r *report) broken(text, fix string) { r.add(tugv1.Severity_SEVERITY_BROKEN, text, fix) }
func (r *report) warn(text, fix string)   { r.add(tugv1.Severity_SEVERITY_WARNING, text, fix) }
func (r *report) skip(text string)        { r.add(tugv1.Severity_SEVERITY_SKIPPED, text, "") }

func (e *Evidence) examined() []*Node {
	return slices.DeleteFunc(slices.Clone(e.Nodes), func(n *Node) bool { return n.machine == nil })
}

func list(names []string) string { return english.List(names, maxNames) }
