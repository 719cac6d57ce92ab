package placement

import (
	"hash/crc32"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// directory knows where each service's names should lead, from any node.
type directory struct {
	cluster *Cluster
	project string
	peers   map[string]map[string]*peer // by network and service
	listed  map[onNode][]*peer          // those that Docker's DNS gets wrong on a network and node
}

// peer is one service as its neighbours on one network see it.
type peer struct {
	service string
	ready   []target // by their nodes' addresses, on live nodes
	planned []target // by their nodes' addresses
	local   map[string]*presence
}

// presence is a service's part on one node.
type presence struct {
	placed  bool     // it runs here, or is about to
	unready bool     // Docker's DNS may answer with a container that takes no callers
	ready   []target // by their own addresses
}

// target is an address, and the names that lead to it.
type target struct {
	node, address string
	names         []string
}

// namesOn returns every name that a service has on a network.
func namesOn(project string, def *tugv1.Service, attachment *tugv1.Attachment) []string {
	var names []string
	for _, name := range append([]string{def.GetName()}, attachment.GetAliases()...) {
		if !slices.Contains(names, name) {
			names = append(names, name, name+"."+project+".tug")
		}
	}
	return names
}

func newDirectory(c *Cluster, pr *projection, isReady func(*tugv1.Container) bool) *directory {
	d := &directory{cluster: c, project: pr.state.GetName(), peers: map[string]map[string]*peer{}, listed: map[onNode][]*peer{}}

	// A run-once service has finished when all its containers are done.
	finished := map[string]bool{}
	for _, container := range pr.state.GetContainers() {
		name := container.GetReplica().GetService()
		soFar, seen := finished[name]
		finished[name] = (soFar || !seen) && container.GetPhase() == tugv1.Phase_PHASE_DONE && pr.runsOnce(container)
	}

	for _, container := range pr.state.GetContainers() {
		if !finished[container.GetReplica().GetService()] {
			d.addContainer(container, pr.definition(container), isReady(container))
		}
	}
	// A service is planned where the newest layout that has it says.
	plannedBy := map[string]*tugv1.Layout{}
	for _, layout := range []*tugv1.Layout{pr.state.GetWanted(), pr.state.GetSettled()} {
		for _, r := range layout.GetReplicas() {
			name := r.GetService()
			if by := plannedBy[name]; !finished[name] && (by == nil || by == layout) {
				plannedBy[name] = layout
				d.addPlanned(r, model.Service(pr.releases[layout.GetReleases()[name]], name))
			}
		}
	}
	for _, peers := range d.peers {
		for _, p := range peers {
			p.ready, p.planned = oncePerNode(p.ready), oncePerNode(p.planned)
		}
	}
	return d
}

// readiness returns a test of whether a container takes callers.
func readiness(reports map[string]*tugv1.Report) func(*tugv1.Container) bool {
	type reported struct {
		model.Key
		node string
	}
	ready := map[reported]bool{}
	for node, report := range reports {
		for _, status := range report.GetContainers() {
			if status.GetState() == tugv1.ContainerState_CONTAINER_STATE_READY {
				ready[reported{model.KeyOf(status.GetKey()), node}] = true
			}
		}
	}
	return func(container *tugv1.Container) bool {
		r, phase := container.GetReplica(), container.GetPhase()
		return (phase == tugv1.Phase_PHASE_STARTING || phase == tugv1.Phase_PHASE_RUNNING) && ready[reported{model.KeyOf(r), r.GetNode()}]
	}
}

// at returns a service on a network, and its part on a node.
func (d *directory) at(network, service, node string) (*peer, *presence) {
	if d.peers[network] == nil {
		d.peers[network] = map[string]*peer{}
	}
	p := d.peers[network][service]
	if p == nil {
		p = &peer{service: service, local: map[string]*presence{}}
		d.peers[network][service] = p
	}
	if p.local[node] == nil {
		p.local[node] = &presence{}
	}
	return p, p.local[node]
}

func (d *directory) addContainer(container *tugv1.Container, def *tugv1.Service, ready bool) {
	n, phase := d.cluster.node(container.GetReplica().GetNode()), container.GetPhase()
	for _, attachment := range def.GetContainer().GetNetworks() {
		p, here := d.at(attachment.GetNetwork(), def.GetName(), n.GetName())
		here.placed = here.placed || phase != tugv1.Phase_PHASE_STOPPING
		if !ready {
			here.unready = here.unready || phase != tugv1.Phase_PHASE_DONE
			continue
		}
		names := namesOn(d.project, def, attachment)
		here.ready = append(here.ready, target{n.GetName(), addressOn(container, attachment.GetNetwork()), names})
		if n.GetOnline() && n.address.IsValid() {
			p.ready = append(p.ready, target{n.GetName(), n.address.String(), names})
		}
	}
}

func (d *directory) addPlanned(r *tugv1.Replica, def *tugv1.Service) {
	n := d.cluster.node(r.GetNode())
	for _, attachment := range def.GetContainer().GetNetworks() {
		p, here := d.at(attachment.GetNetwork(), def.GetName(), n.GetName())
		here.placed = true
		if n.address.IsValid() {
			p.planned = append(p.planned, target{n.GetName(), n.address.String(), namesOn(d.project, def, attachment)})
		}
	}
}

// oncePerNode orders targets by node, and drops those that say nothing new.
func oncePerNode(targets []target) []target {
	slices.SortStableFunc(targets, func(a, b target) int { return strings.Compare(a.node, b.node) })
	return slices.CompactFunc(targets, func(a, b target) bool { return a.node == b.node && slices.Equal(a.names, b.names) })
}

// seenFrom returns where the peer's names lead on a node. It returns nothing
// where Docker's DNS has the answer. remote may include the node itself.
func (p *peer) seenFrom(node string) (local, remote []target) {
	here := p.local[node]
	if here == nil {
		here = &presence{}
	}
	switch {
	case len(here.ready) > 0 && !here.unready:
		return nil, nil
	case len(here.ready) > 0 || len(p.ready) > 0:
		return here.ready, p.ready
	case here.placed:
		return nil, nil
	}
	return nil, p.planned
}

// listedOn returns the peers that need hosts entries on a network and node.
func (d *directory) listedOn(network, node string) []*peer {
	key := onNode{network, node}
	listed, known := d.listed[key]
	if !known {
		for _, p := range d.peers[network] {
			if local, remote := p.seenFrom(node); len(local)+len(remote) > 0 {
				listed = append(listed, p)
			}
		}
		slices.SortFunc(listed, comparePeers)
		d.listed[key] = listed
	}
	return listed
}

func comparePeers(a, b *peer) int {
	return strings.Compare(a.service, b.service)
}

// extraHosts returns a container's hosts entries: the file's own, then the
// computed ones.
func (d *directory) extraHosts(r *tugv1.Replica, caller *tugv1.ContainerPlan) []*tugv1.HostEntry {
	entries := slices.Clone(caller.GetSpec().GetExtraHosts())
	if caller.GetDone() {
		return entries
	}
	reserved := map[string]bool{strings.ToLower(caller.GetSpec().GetHostname()): true}
	for _, e := range entries {
		reserved[strings.ToLower(e.GetName())] = true
	}
	var peers []*peer
	for _, endpoint := range caller.GetEndpoints() {
		peers = append(peers, d.listedOn(endpoint.GetNetwork(), r.GetNode())...)
		for _, name := range endpoint.GetAliases() {
			reserved[strings.ToLower(name)] = true
		}
	}
	slices.SortStableFunc(peers, comparePeers)

	// A resolver may use only a name's first line, so callers start at different ones.
	turn := uint64(crc32.ChecksumIEEE([]byte(r.GetService()))) + uint64(r.GetSlot())
	type line struct{ name, address string }
	written := map[line]bool{}
	write := func(targets []target, except string) {
		for i := range targets {
			t := targets[(turn+uint64(i))%uint64(len(targets))]
			for _, name := range t.names {
				if l := (line{name, t.address}); t.node != except && !written[l] && !reserved[strings.ToLower(name)] {
					written[l] = true
					entries = append(entries, &tugv1.HostEntry{Name: name, Address: t.address})
				}
			}
		}
	}
	for _, p := range peers {
		if p.service != r.GetService() {
			// Local replicas come first: they answer on every port.
			local, remote := p.seenFrom(r.GetNode())
			write(local, "")
			write(remote, r.GetNode())
		}
	}
	return entries
}
