package placement

import (
	"cmp"
	"fmt"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// sharedName is a name that only one project in the cluster may hold.
type sharedName struct {
	kind nameKind
	name string
}

type nameKind int

const (
	volumeName nameKind = iota
	networkName
	hostName
	hostUnderWildcard // a host, filed under the wildcard that would cover it
)

// holder is a project, and what it holds under a shared name.
type holder struct {
	project, name string
}

// otherHolder returns the first holder of a name besides the given project.
func (c *Cluster) otherHolder(kind nameKind, name, project string) (first holder, found bool) {
	for h := range c.names[sharedName{kind, name}] {
		earlier := cmp.Or(strings.Compare(h.project, first.project), strings.Compare(h.name, first.name)) < 0
		if h.project != project && (!found || earlier) {
			first, found = h, true
		}
	}
	return first, found
}

// wildcardOver returns "*.example.com" for "www.example.com", and for itself.
func wildcardOver(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

func hostsOf(p *tugv1.Project) []string {
	var hosts []string
	for _, s := range p.GetServices() {
		for _, route := range s.GetRoutes() {
			hosts = append(hosts, route.GetHosts()...)
		}
	}
	return sortedSet(hosts)
}

// checkNames refuses the volumes, networks and hosts that another project owns.
func checkNames(c *Cluster, p *tugv1.Project) (problems []error) {
	for _, v := range p.GetVolumes() {
		if h, found := c.otherHolder(volumeName, v.GetName(), p.GetName()); found && !v.GetExternal() {
			problems = append(problems, fmt.Errorf(
				"volume %s: project %s owns the Docker volume %q; rename the volume, or declare it external to share it",
				v.GetKey(), h.project, v.GetName()))
		}
	}
	for _, n := range p.GetNetworks() {
		if h, found := c.otherHolder(networkName, n.GetName(), p.GetName()); found && !n.GetExternal() {
			problems = append(problems, fmt.Errorf(
				"network %s: project %s owns the Docker network %q; rename the network, or declare it external to join it",
				n.GetKey(), h.project, n.GetName()))
		}
	}
	for _, host := range hostsOf(p) {
		h, found := c.otherHolder(hostName, host, p.GetName())
		if wildcard := wildcardOver(host); !found && wildcard == host {
			h, found = c.otherHolder(hostUnderWildcard, wildcard, p.GetName())
		} else if !found {
			h, found = c.otherHolder(hostName, wildcard, p.GetName())
		}
		if found {
			problems = append(problems, fmt.Errorf(
				"host %s: project %s owns %s; remove it there first, or use another host", host, h.project, h.name))
		}
	}
	return problems
}

// checkNodes refuses names that are not a node's, and routes that no ingress would serve.
func checkNodes(c *Cluster, p *tugv1.Project) (problems []error) {
	var known string
	checkKnown := func(subject string, names []string) {
		for _, name := range sortedSet(names) {
			if c.nodes[name] != nil {
				continue
			}
			if known == "" {
				known = list(sortedKeys(c.nodes))
			}
			problems = append(problems, fmt.Errorf("%s: there is no node %q; the nodes are %s", subject, name, known))
		}
	}
	for _, s := range p.GetServices() {
		checkKnown(s.GetName(), s.GetPlacement().GetNodes())
		if len(s.GetRoutes()) > 0 && len(c.ingress) == 0 {
			problems = append(problems, fmt.Errorf(
				"%s: x-tug.ingress needs an ingress node, and the cluster has none; start an agent with --ingress", s.GetName()))
			continue
		}
		var serving []string
		for _, route := range s.GetRoutes() {
			serving = append(serving, route.GetNodes()...)
		}
		for _, name := range sortedSet(serving) {
			if !c.ingress[name] {
				problems = append(problems, fmt.Errorf(
					"%s: x-tug.ingress names %q, which is not an ingress node; the ingress nodes are %s",
					s.GetName(), name, list(sortedKeys(c.ingress))))
			}
		}
	}
	for _, v := range p.GetVolumes() {
		checkKnown("volume "+v.GetKey(), v.GetNodes())
	}
	return problems
}

// checkRolling refuses the host ports that an old and a new container would both need.
func checkRolling(p *tugv1.Project) (problems []error) {
	for _, s := range p.GetServices() {
		if !s.GetRollout().GetRolling() {
			continue
		}
		for _, e := range entriesOf(p, s) {
			if e.fixed() {
				problems = append(problems, fmt.Errorf(
					"%s: a rolling service cannot publish the fixed host port %d/%s, as its old and new containers would both need it; "+
						"drop the host port, reach it through x-tug.ingress, or use the recreate strategy",
					s.GetName(), e.GetPublished(), e.GetProtocol()))
			}
		}
	}
	return problems
}
