package alerts

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tugctl/tug/controller/internal/reach"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// returnTime is added to the grace period of a node, so that no alert races an agent that is just connecting.
const returnTime = 10 * time.Second

// tenancy is what runs on a node.
type tenancy struct {
	projects []string
	replicas uint32
}

// tenancies counts the containers that have been replaced too, since a lost node cannot stop them.
func (c *Cluster) tenancies() map[string]tenancy {
	byNode := map[string]tenancy{}
	add := func(node, project string, replicas uint32) {
		t := byNode[node]
		if len(t.projects) == 0 || t.projects[len(t.projects)-1] != project {
			t.projects = append(t.projects, project)
		}
		t.replicas += replicas
		byNode[node] = t
	}
	for _, p := range c.Projects {
		if p.Removed {
			continue
		}
		for _, r := range p.Replicas {
			if r.Phase != tugv1.Phase_PHASE_DONE && r.Run == "" {
				add(r.Node, p.Name, 1)
			}
		}
		for _, node := range p.ingressNodes() {
			add(node, p.Name, 0)
		}
	}
	return byNode
}

func (c *Cluster) machineSymptoms() []symptom {
	tenants := c.tenancies()
	return slices.Concat(
		c.nodeSymptoms(tenants), c.diskSymptoms(tenants), c.controllerSymptoms(), c.ingressSymptoms(), c.networkSymptoms(),
	)
}

func (c *Cluster) nodeSymptoms(tenants map[string]tenancy) (all []symptom) {
	var offline, affected []string
	for _, n := range c.Nodes {
		s := symptom{
			key: key{kind: nodeDown, node: n.Name}, after: c.Grace + returnTime, quiet: settleTime,
			projects: tenants[n.Name].projects, replicas: tenants[n.Name].replicas,
			advice: "See that tugd and Docker run there, or run `tugctl node rm " + n.Name + "` if it is gone for good.",
			causes: []cause{{key: key{kind: outage}}, {key: key{kind: diskFilling, node: n.Name}, within: knockOnTime}},
		}
		switch {
		case model.LostAddress(n.Node):
			s.summary, s.advice = "the node "+n.Name+" has lost its address", "`tugctl doctor` has the fix."
		case n.Online && n.Seen, n.drainedAndOff():
			continue
		case n.Online:
			s.unsure = true
		case n.Lost:
			s.summary = "the node " + n.Name + " is lost"
		case model.Silent(n.Node):
			s.summary = "the agent of " + n.Name + " is silent, though other nodes reach the node"
		default:
			s.summary = "the node " + n.Name + " is offline"
		}
		if !n.Seen {
			s.after += returnTime
		}
		if !n.Online {
			offline, affected = append(offline, n.Name), append(affected, s.projects...)
		}
		all = append(all, s)
	}
	if c.Outage && len(offline) > 1 {
		all = append(all, symptom{
			key: key{kind: outage}, after: c.Grace + 2*returnTime, quiet: settleTime, projects: sorted(affected),
			summary: "most nodes are offline: " + list(offline), advice: "See that the nodes run, and reach a controller.",
		})
	}
	return all
}

// drainedAndOff reports whether an operator has taken the node out of use.
func (n Node) drainedAndOff() bool { return n.GetDraining() && !n.GetOnline() }

// MachineOf returns the name under which alerts know a controller's machine: that of its node, or else its own.
func (c *Cluster) MachineOf(record *tugv1.ControllerRecord) string {
	for _, address := range record.GetAddresses() {
		at, err := netip.ParseAddrPort(address)
		if err != nil {
			continue // Nodes have no host names.
		}
		for _, n := range c.Nodes {
			if host := at.Addr().String(); n.Address == host || slices.Contains(n.Addresses, host) {
				return n.Name
			}
		}
	}
	return record.GetName()
}

// diskSymptoms has one symptom for each machine, since its agent and its controller often share a file system.
func (c *Cluster) diskSymptoms(tenants map[string]tenancy) (all []symptom) {
	disks := map[string][]*tugv1.FillingDisk{}
	for _, n := range c.Nodes {
		disks[n.Name] = n.FillingDisks
		if !n.Seen {
			all = append(all, symptom{key: key{kind: diskFilling, node: n.Name}, unsure: true})
		}
	}
	for _, ctl := range c.Controllers {
		machine := c.MachineOf(ctl.ControllerRecord)
		disks[machine] = slices.Concat(disks[machine], ctl.FillingDisks)
		if !ctl.Measured && (ctl.Down || c.node(machine).Node == nil) {
			all = append(all, symptom{key: key{kind: diskFilling, node: machine}, unsure: true})
		}
	}
	for machine, filling := range disks {
		if len(filling) > 0 {
			s := diskSymptom(machine, filling)
			s.projects = tenants[machine].projects
			all = append(all, s)
		}
	}
	return all
}

func diskSymptom(machine string, filling []*tugv1.FillingDisk) symptom {
	var texts []string
	for _, d := range filling {
		texts = append(texts, d.Summary)
	}
	return symptom{
		key: key{kind: diskFilling, node: machine}, quiet: settleTime,
		summary: "on " + machine + ", " + list(texts),
		advice:  "Free or add space there; `docker system df` and `tugctl stats` show what takes it.",
	}
}

func (c *Cluster) controllerSymptoms() (all []symptom) {
	for _, ctl := range c.Controllers {
		if !ctl.Down {
			continue
		}
		all = append(all, symptom{
			key: key{kind: controller, name: ctl.Name}, after: time.Minute, quiet: settleTime,
			summary: "the controller " + ctl.Name + " is down",
			advice:  "Start tugd there, or run `tugctl controller rm " + ctl.Name + "` if it is gone for good.",
			causes:  machineCauses([]string{c.MachineOf(ctl.ControllerRecord)}),
		})
	}
	return all
}

func (c *Cluster) ingressSymptoms() (all []symptom) {
	for _, n := range c.Nodes {
		unsure := !n.Online || !n.Seen
		if !n.Ingress || !unsure && n.IngressProblem == "" {
			continue
		}
		s := symptom{
			key: key{kind: ingress, node: n.Name}, unsure: unsure, after: settleTime, quiet: settleTime,
			summary: "the ingress of " + n.Name + " does not serve", advice: "`tugctl doctor` says why.",
			causes: machineCauses([]string{n.Name}, n.IngressProblem),
		}
		for _, p := range c.Projects {
			if slices.Contains(p.ingressNodes(), n.Name) {
				s.projects = append(s.projects, p.Name)
			}
		}
		all = append(all, s)
	}
	return all
}

// networkSymptoms has one symptom for all blocked paths, since one rule of a firewall blocks many.
func (c *Cluster) networkSymptoms() []symptom {
	s := symptom{
		key: key{kind: network}, after: settleTime, quiet: time.Minute,
		advice: "Open that port both ways, in the nodes' firewalls and the provider's.",
	}
	var paths []*tugv1.BlockedPath
	for _, p := range c.Projects {
		if len(p.BlockedPaths) > 0 {
			paths, s.projects = append(paths, p.BlockedPaths...), append(s.projects, p.Name)
		}
		for node := range p.Unheard {
			s.unsure = s.unsure || c.node(node).GetOnline()
		}
	}
	if len(paths) == 0 && !s.unsure {
		return nil
	}
	sentences := reach.Describe(paths)
	if more := len(sentences) - 2; more > 0 {
		sentences = append(sentences[:2], fmt.Sprintf("and %d more", more))
	}
	s.summary, s.unsure = strings.Join(sentences, "; "), len(paths) == 0
	for _, path := range paths {
		s.causes = append(s.causes, cause{key: key{kind: nodeDown, node: path.From}}, cause{key: key{kind: nodeDown, node: path.To}})
	}
	return []symptom{s}
}
