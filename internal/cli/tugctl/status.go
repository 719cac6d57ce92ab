package tugctl

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/cli"
)

func (a *app) statusCommand() *cobra.Command {
	var (
		flags       projectFlags
		all, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what a project runs, and what is wrong",
		Long: `Show a project's release, its services, routes and certificates, what it waits
for, why any replica is failing, and where its data is. With no Compose file and
no -p, show every project.`,
		Example: `  tugctl status
  tugctl status -p shop --json
  tugctl status --all`,
		Args:       cli.NoArgs,
		SuggestFor: []string{"ls"},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var name string
			if !all {
				if name, err = flags.lookUpName(cmd.Context()); err != nil {
					return err
				}
			} else if flags.name != "" || len(flags.files) > 0 {
				return cli.Usagef("--all shows every project, so it goes with neither -p nor -f")
			}
			return a.status(cmd.Context(), name, asJSON)
		},
	}
	flags.register(cmd)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "show every project")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print protobuf JSON")
	return cmd
}

// status shows every project if name is empty.
func (a *app) status(ctx context.Context, name string, asJSON bool) error {
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	if name != "" {
		project, err := c.project(ctx, name)
		if err != nil {
			return err
		}
		if asJSON {
			return a.out.json(project)
		}
		printStatus(a.out, project)
		return nil
	}

	list, err := call(ctx, c, c.ListProjects, &tugv1.ListProjectsRequest{})
	if err != nil {
		return err
	}
	if asJSON {
		return a.out.json(list)
	}
	if len(list.GetProjects()) == 0 {
		a.log.linef("No projects yet. Run `tugctl deploy` in a folder with a Compose file.")
	}
	for i, project := range list.GetProjects() {
		if i > 0 {
			a.out.write("\n")
		}
		printStatus(a.out, project)
	}
	if held := list.GetHeld(); len(held) > 0 {
		a.out.write("\n")
		a.out.linef("Left as the nodes run it since the restore, until a deploy or `tugctl controller confirm`:")
		for _, project := range held {
			a.out.linef("  %s: %s", project.GetProject(), project.GetReason())
		}
	}
	return nil
}

func printStatus(out *printer, project *tugv1.ProjectStatus) {
	section := func(title string, lines []string) {
		if len(lines) == 0 {
			return
		}
		out.write("\n")
		out.linef("  %s", title)
		for _, line := range lines {
			out.linef("    %s", line)
		}
	}
	out.linef("%s: %s", project.GetName(), releaseSummary(project))
	if rows := serviceRows(project.GetReplicas(), routedServices(project)); len(rows) > 0 {
		out.table("  ", append([][]string{{"SERVICE", "READY", "NODES", "PORTS"}}, rows...))
	}
	if rows := routeRows(project.GetRoutes()); len(rows) > 0 {
		out.write("\n")
		out.table("  ", append([][]string{{"ROUTE", "SERVICE", "IN ROTATION", "INGRESS"}}, rows...))
	}
	var certificates []string
	for _, certificate := range project.GetCertificates() {
		certificates = append(certificates, describeCertificate(certificate))
	}
	section("Certificates:", certificates)
	section("Waiting for:", project.GetWaitingFor())
	if !project.GetRemoved() {
		section("Why the release failed:", failureLines(project.GetRelease().GetFailure()))
	}
	for _, r := range project.GetReplicas() {
		section(containerSummary(project, r), troubleLines(r))
	}
	var data []string
	for _, pin := range project.GetPins() {
		data = append(data, describePin(pin))
	}
	section("Data kept:", data)
}

func releaseSummary(project *tugv1.ProjectStatus) string {
	if project.GetRemoved() {
		return "removed"
	}
	release := project.GetRelease()
	summary := fmt.Sprintf("release %d %s", release.GetNumber(), word(release.GetState()))
	if target := release.GetRollbackTo(); target != 0 {
		summary += fmt.Sprintf(", a rollback to release %d", target)
	}
	if when := ago(release.GetCreatedAt()); when != "" {
		summary += fmt.Sprintf(" (started %s by %s)", when, release.GetAuthor())
	}
	return summary
}

// serviceRows relies on the replicas being in order of service.
func serviceRows(replicas []*tugv1.ReplicaStatus, routed map[string]bool) [][]string {
	var rows [][]string
	for len(replicas) > 0 {
		n := 1
		for n < len(replicas) && replicas[n].GetService() == replicas[0].GetService() {
			n++
		}
		rows = append(rows, serviceRow(replicas[:n], routed))
		replicas = replicas[n:]
	}
	return rows
}

// serviceRow counts slots, since one can have an old and a new container.
func serviceRow(replicas []*tugv1.ReplicaStatus, routed map[string]bool) []string {
	slots, ready, done := map[uint32]bool{}, map[uint32]bool{}, map[uint32]bool{}
	var (
		nodes    []string
		ports    []*tugv1.Port
		draining int
	)
	for _, r := range replicas {
		nodes = append(nodes, r.GetNode())
		if r.GetPhase() == tugv1.Phase_PHASE_DRAINING {
			draining++
		}
		if isLeaving(r) {
			continue
		}
		slots[r.GetSlot()] = true
		if isDone(r) {
			done[r.GetSlot()] = true
		} else if isReady(r) {
			ready[r.GetSlot()] = true
		}
		ports = append(ports, shownPorts(r, routed)...)
	}
	count := fmt.Sprintf("%d/%d", len(ready), len(slots))
	if len(slots) == 0 {
		count = "stopping"
	} else if len(done) == len(slots) {
		count = "done"
	}
	if draining > 0 {
		count += fmt.Sprintf(", %d draining", draining)
	}
	slices.Sort(nodes)
	return []string{replicas[0].GetService(), count, strings.Join(slices.Compact(nodes), ", "), formatPorts(ports)}
}

// troubleLines returns nothing for a replica that is well, or that is meant to end.
func troubleLines(r *tugv1.ReplicaStatus) []string {
	if isDone(r) || isReady(r) || isLeaving(r) && !r.GetNodeOffline() {
		return nil
	}
	var lines []string
	if r.GetNodeOffline() {
		lines = append(lines, "The node's agent is not connected, so the container may still be running.")
	} else if r.GetStatus().GetState() == tugv1.ContainerState_CONTAINER_STATE_UNREADY {
		lines = append(lines, "It is running, but its health check has begun to fail.")
	}
	if crashes := r.GetStatus().GetCrashes(); crashes > 1 {
		lines = append(lines, fmt.Sprintf("It has failed %d times in a row.", crashes))
	}
	return append(lines, failureLines(&tugv1.Failure{Diagnosis: r.GetStatus().GetDiagnosis()})...)
}
